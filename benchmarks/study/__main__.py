"""Check simulated trials and print the share flagged, as a Markdown table."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd

from .designs import DESIGNS, REPORTED, TUNING
from .runs import FIRST_SEED, run_data_set
from .tables import markdown, share_with_error

GROUPS = {"reported": REPORTED, "tuning": TUNING, "all": DESIGNS}


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.study", description=__doc__)
    parser.add_argument(
        "--designs",
        nargs="+",
        default=["reported"],
        choices=[*GROUPS, *DESIGNS],
        metavar="NAME",
        help="groups or single designs (default: reported): %(choices)s",
    )
    parser.add_argument("--count", type=positive, help="data sets per design (default: 100-400)")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED, help="tune below 1,000")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keep and reuse posteriors here")
    parser.add_argument("--workers", type=positive, default=1, help="number of processes")
    parser.add_argument("--sample-only", action="store_true", help="only fill the cache")
    parser.add_argument("--verdicts", action="store_true", help="skip the bands and ArviZ's checks")
    options = parser.parse_args()
    if options.sample_only and options.cache is None:
        parser.error("--sample-only needs --cache")
    return options


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def summarize(name, design, outcomes):
    row = {
        "Design": name,
        "Model": "wrong" if design.cause else "correct",
        "Data sets": str(len(outcomes)),
        "Flagged": share_with_error(outcomes.flagged),
    }
    if design.cause and outcomes.flagged.any():
        found = outcomes[outcomes.flagged]
        row["Right cause first"] = share_with_error(found["first"].str.contains(design.cause))
        row["Without a rival"] = share_with_error(found["first"] == design.cause)
        row["One cause"] = share_with_error(found.n_causes == 1)
    further = outcomes.filter(regex="ArviZ|Band")
    return row | {name: share_with_error(further[name].dropna()) for name in further}


def main():
    options = parse_options()
    names = dict.fromkeys(name for asked in options.designs for name in GROUPS.get(asked, [asked]))
    rows = []
    with ProcessPoolExecutor(options.workers) as pool:
        for name in names:
            design = DESIGNS[name]
            seeds = range(options.first_seed, options.first_seed + (options.count or design.count))
            print(f"{name}: {len(seeds)} data sets", file=sys.stderr)
            outcomes = pd.DataFrame(pool.map(partial(run_data_set, design, options), seeds))
            if not options.sample_only:
                rows.append(summarize(name, design, outcomes))
    if rows:
        print(markdown(rows))


if __name__ == "__main__":
    main()
