"""ArviZ 1.3's checks on the study's posteriors, computed without `ordcheck`.

The p-values are those that `plot_ppc_pit` and `plot_loo_pit` show by default.
"""

import warnings
from types import SimpleNamespace

import numpy as np
import xarray as xr
from arviz_plots.plots.utils_ppc import get_ppc_pit
from arviz_stats import loo_pit
from scipy.special import expit

from .fits import to_datatree

SAMPLE_DIMS = ["chain", "draw"]


def peer_pvalues(model, table, draws, rng):
    """Return the p-value of each of ArviZ's uniformity tests, by name."""
    conditional = cumulative_probabilities(model, table, draws)
    marginal = cumulative_probabilities(model, table, with_new_effects(model, draws, rng))
    tree = to_datatree(draws, table)
    tree["observed_data"] = xr.Dataset({"y": ("obs", table.y.to_numpy())})
    tree["posterior_predictive"] = per_record(replicate(conditional, rng))
    tree["log_likelihood"] = per_record(log_likelihood(conditional, table.y.to_numpy()))
    observed = tree["observed_data"].dataset
    with warnings.catch_warnings():
        # ArviZ warns about its own deprecated calls, and when it fits a tail to tied values.
        warnings.filterwarnings("ignore", module="arviz_stats")
        pits = {
            "PIT, conditional": predictive_pit(tree["posterior_predictive"].dataset, observed),
            "PIT, marginal": predictive_pit(per_record(replicate(marginal, rng)), observed),
            "LOO-PIT": loo_pit(tree, pareto_pit=True)["y"],
        }
    return {name: float(pit.azstats.uniformity_test(dim="obs")[0]) for name, pit in pits.items()}


def predictive_pit(replicates, observed):
    return get_ppc_pit(replicates, observed, SAMPLE_DIMS, "pot_c")["ecdf_pit"]["y"]


def per_record(values):
    return xr.Dataset({"y": ((*SAMPLE_DIMS, "obs"), values)})


def with_new_effects(model, draws, rng):
    return draws | {
        effect: draws[sd][..., None] * rng.normal(size=draws[effect].shape)
        for effect, sd in model.random_effects.items()
    }


def cumulative_probabilities(model, table, draws):
    """Return P(y <= k) with axes chain, draw, record and cutpoint."""
    subject = np.unique(table.subject, return_inverse=True)[1]
    columns = {name: table[name].to_numpy() for name in table}
    scalars = {name: values[..., None] for name, values in draws.items() if values.ndim == 2}
    effects = {name: draws[name][..., subject] for name in model.random_effects}
    eta = model.predictor(SimpleNamespace(**columns, **scalars, **effects))
    return expit(draws["cutpoints"][:, :, None] - eta[..., None])


def replicate(cumulative, rng):
    return (rng.random((*cumulative.shape[:-1], 1)) > cumulative).sum(axis=-1)


def log_likelihood(cumulative, y):
    probabilities = np.diff(cumulative, prepend=0.0, append=1.0)
    return np.log(probabilities[:, :, np.arange(len(y)), y])
