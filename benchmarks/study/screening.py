"""Measure how often `screen` reports a column that has no effect, and finds one that has."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import ordcheck as oc

from .designs import DESIGNS
from .fits import fitted
from .runs import ALPHA, FIRST_SEED
from .tables import markdown, share_with_error

SCREENED = ["base", "few_subjects", "no_time", "lagged", "irregular_dropout", "omitted_covariate"]
TRUE_COEFFICIENT = 0.6  # of the omitted covariate


def irrelevant_columns(subject, rng):
    """Return columns of the kinds that a trial has, none of which bears on the response."""
    n_subjects, n_records = subject.max() + 1, len(subject)
    of_subjects = {
        "weight": rng.normal(75, 12, n_subjects),
        "marker": rng.lognormal(0, 1, n_subjects),
        "smoker": rng.random(n_subjects) < 0.15,
        "site": rng.choice(list("abcde"), n_subjects),
        "patchy": np.where(rng.random(n_subjects) < 0.3, np.nan, rng.normal(size=n_subjects)),
    }
    of_records = {"pulse": rng.normal(70, 8, n_records), "rescue": rng.random(n_records) < 0.1}
    return {name: x[subject] for name, x in of_subjects.items()} | of_records


def screen_one(name, cache, seed):
    fit = fitted(name, seed, cache)
    records = fit.records
    columns = irrelevant_columns(records.subject, DESIGNS[name].trial.rng(seed, "columns"))
    fit = replace(fit, records=replace(records, table=records.table.assign(**columns)))
    result = oc.screen(fit, progressbar=False)
    found = result[result.pvalue < ALPHA]
    outcome = {"False alarms": found.variable.isin(columns).any()}
    if name == "omitted_covariate":
        age = result[result.variable == "age"].iloc[0]
        outcome["Found"] = "age" in set(found.variable)
        outcome["Within 2 SE"] = abs(age.estimate - TRUE_COEFFICIENT) < 2 * age.se
    return outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", default=SCREENED, choices=DESIGNS, metavar="NAME")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--cache", type=Path, metavar="DIR")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    seeds, rows = range(options.first_seed, options.first_seed + options.count), []
    with ProcessPoolExecutor(options.workers) as pool:
        for name in options.designs:
            outcomes = pd.DataFrame(pool.map(partial(screen_one, name, options.cache), seeds))
            rows.append({"Design": name, **{x: share_with_error(outcomes[x]) for x in outcomes}})
    print(markdown(rows))


if __name__ == "__main__":
    main()
