"""True errors of random models' integrals: ``PYTHONPATH=tests python -m benchmarks.accuracy``."""

import argparse
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from support.random_models import RandomModel, computed

import ordcheck as oc


def errors(seed):
    """Return each quantity's largest error as a share of the tolerance, or NaN if refused."""
    model = RandomModel.of(seed, draws=(24, 6, 2), most_visits=(120, 12, 5))
    fit, truth, shares = model.fit(), model.truth(), {}
    for quantity in truth:
        try:
            actual, tolerance = computed(fit, quantity)[0], model.default_tolerance(quantity)
        except oc.OrdcheckError:
            shares[quantity] = np.nan
            continue
        if np.abs(actual - truth[quantity]).max() > tolerance / 2:  # the reference may be at fault
            truth = model.truth(fineness=2)
        shares[quantity] = np.abs(actual - truth[quantity]).max() / tolerance
    return model, shares


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--first", type=int, default=1000, help="the first seed")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    seeds, found = range(options.first, options.first + options.count), defaultdict(list)
    with ProcessPoolExecutor(options.workers) as pool:
        for seed, (model, shares) in zip(seeds, pool.map(errors, seeds), strict=True):
            for quantity, share in shares.items():
                found[quantity].append((share, "jump" in model.shape))
                if share > 1:
                    print(
                        f"seed {seed} ({model}): {quantity} at {share:.2f} of the tolerance",
                        flush=True,
                    )
    print("| | Median | Largest | Refused, with a jump | Refused, without |\n|---|---|---|---|---|")
    for quantity, pairs in found.items():
        share, jumps = (np.array(x) for x in zip(*pairs, strict=True))
        refused = " | ".join(f"{np.isnan(share[x]).sum()} of {x.sum()}" for x in (jumps, ~jumps))
        print(f"| {quantity} | {np.nanmedian(share):.2f} | {np.nanmax(share):.2f} | {refused} |")
