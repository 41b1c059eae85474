"""Probabilities too small for the kernels, redone in logs."""

import numpy as np
from scipy import special

from ordcheck.formula.expr import Array
from ordcheck.formula.links import LINKS
from ordcheck.integration import rules
from ordcheck.integration.tiles import Values

SHIFTS = rules.lattice([0.1], 38.0)
"""Nodes for the sum of the additive effects, as far out as a weight can be held."""


@np.errstate(all="ignore")
def log_categories(link_name: str | None, values: Values) -> Array:
    """Return the log probabilities at the nodes, (draw, subject, visit, category, node)."""
    if link_name is None:
        return np.log(values.at_nodes.clip(0))
    link = LINKS[link_name]
    shifts = SHIFTS if values.variance.any() else rules.Rule(np.zeros((1, 1)), np.ones(1))
    shift = np.sqrt(values.variance)[..., None, None, None] * shifts.nodes[0]
    x = (values.cutpoints[..., None] - values.at_nodes)[..., None] - shift
    end = np.full_like(x[..., :1, :, :], np.inf)
    lower, upper = np.concatenate([-end, x], axis=3), np.concatenate([x, end], axis=3)
    large = np.where(lower > 0, link.log_sf(lower), link.log_cdf(upper))
    small = np.where(lower > 0, link.log_sf(upper), link.log_cdf(lower))
    logs = np.where(small < large, large + np.log(-np.expm1(small - large)), -np.inf)
    return special.logsumexp(logs + np.log(shifts.weights), axis=-1)


@np.errstate(divide="ignore")
def log_mean(logs: Array, weights: Array, log_likelihood: Array | float = 0.0) -> Array:
    """Average log probabilities (..., category, node) under weights (..., node), updated."""
    log_weights = special.log_softmax(np.log(weights) + log_likelihood, axis=-1)
    return special.logsumexp(logs + log_weights[..., None, :], axis=-1)
