"""Marginal probabilities in plain NumPy: the baselines, and a far finer reference."""

import itertools

import numpy as np
from scipy import special, stats

BLOCK = 2**16  # evaluations at a time, which keeps the temporaries in cache
CHECKED_DRAWS, CHECKED_RECORDS = 3, 250


def gauss_hermite():
    nodes, weights = special.roots_hermitenorm(20)
    return nodes[None], weights / weights.sum()


def sobol(n_effects):
    points = stats.qmc.Sobol(n_effects, rng=0).random(1024)
    return special.ndtri(points.T).copy(), np.full(len(points), 1 / len(points))


def fine_grid(n_effects):
    """Return the trapezoid rule, which converges geometrically for these integrands."""
    axis = np.linspace(-7, 7, 401 if n_effects == 1 else 36)
    nodes = np.array(list(itertools.product(axis, repeat=n_effects))).T.copy()
    weights = np.exp(-(nodes**2).sum(axis=0) / 2)
    return nodes, weights / weights.sum()


def marginal_probabilities(design, table, chain, rule):
    """Return (draw, record, cutpoint) for one chain, under a rule's nodes and weights."""
    nodes, weights = rule
    draws = {name: values.to_numpy() for name, values in chain.items()}
    columns = {name: column.to_numpy()[:, None] for name, column in table.items()}
    result = np.empty((chain.sizes["draw"], len(table), chain.sizes["cut"]))
    size = max(BLOCK // len(weights), 1)
    for draw, cutpoints in enumerate(draws["cutpoints"]):
        values = {name: draws[name][draw] for name in design.parameters}
        for name, z in zip(design.effects, nodes, strict=True):
            values[name] = draws[f"sd_{name}"][draw] * z
        for start in range(0, len(table), size):
            rows = slice(start, start + size)
            eta = design.eta(values | {name: column[rows] for name, column in columns.items()})
            work = np.empty_like(eta)
            for k, cutpoint in enumerate(cutpoints):
                np.subtract(cutpoint, eta, out=work)
                design.cdf(work, out=work)
                # Products this small gain nothing from BLAS, and its threads can stall them.
                result[draw, rows, k] = np.einsum("rn,n->r", work, weights)
    return result


def checked_draws(posterior):
    return posterior.isel(chain=0, draw=slice(CHECKED_DRAWS))


def largest_error(probabilities, design, table, posterior):
    """Compare the start of the first chain, (draw, record, cutpoint), with the reference."""
    rule = fine_grid(len(design.effects))
    exact = marginal_probabilities(design, table[:CHECKED_RECORDS], checked_draws(posterior), rule)
    return float(np.abs(probabilities[:CHECKED_DRAWS, :CHECKED_RECORDS] - exact).max())
