"""Measure the bands and the conditional residuals on correct models with an intercept SD of 2."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd

import ordcheck as oc

from .fits import fitted
from .runs import FIRST_SEED, inside
from .tables import markdown, share_with_error

LEVELS = ["conditional", "marginal", "sequential"]


def measure(design, cache, seed):
    fit = fitted(design, seed, cache=cache)
    options = {"random_seed": seed, "progressbar": False}
    summaries = {
        "Residuals by time and arm": oc.residual_summary(
            fit, ["t", "arm"], level=LEVELS, **options
        ),
        "Calibration": oc.calibration(fit, level=LEVELS, **options),
        "Isotonic calibration": oc.calibration(fit, level=LEVELS, method="isotonic", **options),
    }
    residuals = oc.quantile_residuals(fit, level="conditional", **options)
    slope = oc.calibration_metrics(fit, level="conditional", progressbar=False).slope
    covered = pd.DataFrame({name: inside(summary) for name, summary in summaries.items()}).T
    return covered, residuals.std("obs").mean().item(), slope.mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--design", default="large_sd")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--cache", type=Path, metavar="DIR")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    with ProcessPoolExecutor(options.workers) as pool:
        task = partial(measure, options.design, options.cache)
        seeds = range(options.first_seed, options.first_seed + options.count)
        covered, sds, slopes = zip(*pool.map(task, seeds), strict=True)
    shares = pd.concat(covered).groupby(level=0, sort=False).agg(share_with_error)
    print(markdown(shares.rename_axis("Summary").reset_index()))
    print(f"\nConditional, per draw: residual SD {pd.Series(sds).mean():.3f}, ", end="")
    print(f"calibration slope {pd.Series(slopes).mean():.3f}")


if __name__ == "__main__":
    main()
