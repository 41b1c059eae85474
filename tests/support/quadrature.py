"""The integrated levels by brute force: Bayes' rule on one dense, fixed grid."""

import numpy as np
from scipy import special, stats

from support.truth import per_draw


def dense_grid(dimension):
    """Return standard normal nodes (dimension, node, 1) and their weights."""
    if dimension > 3:
        uniforms = stats.qmc.Sobol(dimension, seed=1).random_base2(17)
        nodes, spread = special.ndtri(uniforms.T), 1.2
        weights = np.exp((1 - spread**2) * (nodes**2).sum(axis=0) / 2)
        return spread * nodes[..., None], weights / weights.sum()
    size, radius = {1: (2401, 12), 2: (121, 7), 3: (35, 6)}[dimension]
    return product_grid(*[np.linspace(-radius, radius, size)] * dimension)


def product_grid(*axes):
    """Return the product of evenly spaced axes, as `dense_grid` does."""
    nodes = np.reshape(np.meshgrid(*axes, indexing="ij"), (len(axes), -1))
    weights = np.exp(-(nodes**2).sum(axis=0) / 2)
    return nodes[..., None], weights / weights.sum()


def one_subject(cdf, weights, y, t):
    """Return every integrated quantity, given P(Y <= k) as (node, record, cutpoint)."""
    pmf = np.diff(cdf, prepend=0, append=1)[:, np.arange(len(y)), y]
    logs, prior = np.log(pmf.clip(1e-300)), np.log(weights)[:, None]
    known = {
        "marginal": 0 * logs,
        "sequential": logs @ (t[:, None] < t).astype(float),
        "held_out": logs.sum(axis=1, keepdims=True) - logs,
    }
    return {
        level: np.einsum("qi,qik->ik", special.softmax(prior + given, axis=0), cdf)
        for level, given in known.items()
    } | {"log_likelihood": special.logsumexp(prior[:, 0] + logs.sum(axis=1))}


def dense_levels(idata, table, cdf, grid):
    """Return the levels as (chain, draw, record, cutpoint), and log-likelihoods by sorted subject.

    `cdf(p, z, rows)` gives P(Y <= k) from one draw, standard normal nodes and a subject's rows.
    """
    (nodes, weights), table = grid, table.reset_index(drop=True)
    groups = [rows for _, rows in table.groupby("patient")]
    order = np.argsort(np.concatenate([rows.index for rows in groups]))

    def at_draw(p):
        parts = [
            one_subject(cdf(p, nodes, _Columns(rows)), weights, *map(np.array, (rows.y, rows.t)))
            for rows in groups
        ]
        result = {key: [part[key] for part in parts] for key in parts[0]}
        return {
            key: np.array(x) if key == "log_likelihood" else np.concatenate(x)[order]
            for key, x in result.items()
        }

    draws = per_draw(idata, at_draw)
    return {key: np.array([[d[key] for d in chain] for chain in draws]) for key in draws[0, 0]}


class _Columns:
    def __init__(self, table):
        self.__dict__.update({name: column.to_numpy() for name, column in table.items()})
