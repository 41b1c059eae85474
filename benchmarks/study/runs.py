"""The work on one data set, in a module that worker processes can import."""

import ordcheck as oc

from .fits import fitted, sampled

ALPHA = 0.05
FIRST_SEED = 1000  # smaller seeds are for tuning, and are never reported
PEER_DATA_SETS = 100


def run_data_set(design, options, seed):
    if options.sample_only:
        sampled(design.trial, seed, options.cache)
        return {}
    outcome = check_outcome(design, seed, options.cache)
    if design.peers and not options.no_peers and seed < FIRST_SEED + PEER_DATA_SETS:
        outcome |= peer_outcomes(design.trial, seed, options.cache)
    return outcome


def check_outcome(design, seed, cache):
    report = oc.check(fitted(design, seed, cache), by=design.by, alpha=ALPHA, progressbar=False)
    return {"flagged": not report.passed, "top_kind": report.table["kind"].iloc[0]}


def peer_outcomes(trial, seed, cache):
    from .peers import peer_pvalues  # needs ArviZ 1.3, unlike the rest of the study

    pvalues = peer_pvalues(trial.model, *sampled(trial, seed, cache), trial.rng(seed, "peers"))
    return {f"ArviZ {name}": pvalue < ALPHA for name, pvalue in pvalues.items()}
