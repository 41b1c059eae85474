"""Quadrature rules for independent standard normal variables, in ladders of growing accuracy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np
from scipy import special

from ordcheck.formula.expr import Array

MAX_NODES = 2**18
_HERMITE_SIZES = (2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 19)


@dataclass(frozen=True)
class Rule:
    """Nodes (variable, node) and their weights."""

    nodes: Array
    weights: Array

    def __len__(self) -> int:
        return len(self.weights)

    def times(self, other: Rule) -> Rule:
        """Return the product rule, in which the other's nodes change fastest."""
        nodes = [np.repeat(self.nodes, len(other), axis=1), np.tile(other.nodes, len(self))]
        return Rule(np.concatenate(nodes), np.outer(self.weights, other.weights).ravel())

    def without(self, share: float) -> Rule:
        """Drop the lightest nodes, up to a share of the total weight."""
        ordered = np.sort(self.weights)
        keep = self.weights >= ordered[np.searchsorted(ordered.cumsum(), share)] * (1 - 1e-9)
        return _normalised(self.nodes[:, keep], self.weights[keep])


POINT = Rule(np.empty((0, 1)), np.ones(1))


def _normalised(nodes: Array, weights: Array) -> Rule:
    return Rule(np.ascontiguousarray(nodes), weights / weights.sum())


def product(rules: Sequence[Rule]) -> Rule:
    """Return the product of rules."""
    return reduce(Rule.times, rules, POINT)


def enumeration(size: int) -> Rule:
    """Return one node for each class; the model supplies their probabilities."""
    return Rule(np.arange(size, dtype=float)[None], np.ones(size))


def lattice(spacings: Sequence[float], radius: float) -> Rule:
    """Return the trapezoid rule within a ball, which excels at sharp but smooth integrands."""
    nodes = POINT.nodes
    for spacing in spacings:
        line = spacing * np.arange(-(radius // spacing), radius // spacing + 1)
        nodes = np.vstack([np.repeat(nodes, len(line), axis=1), np.tile(line, nodes.shape[1])])
        nodes = nodes[:, (nodes**2).sum(axis=0) <= radius**2]
    return _normalised(nodes, np.exp(-(nodes**2).sum(axis=0) / 2))


def lattice_size(spacings: Sequence[float], radius: float) -> float:
    """Return about how many nodes `lattice` would have."""
    half = len(spacings) / 2
    return (np.pi * radius**2) ** half / special.gamma(half + 1) / np.prod(spacings)


@cache
def line(rung: int) -> Rule:
    """Return a rule for one variable: Gauss-Hermite at first, then ever finer trapezoids."""
    if rung < len(_HERMITE_SIZES):
        nodes, weights = special.roots_hermitenorm(_HERMITE_SIZES[rung])
        return _normalised(nodes[None], weights)
    beyond = rung - len(_HERMITE_SIZES)
    return lattice([0.5 / 1.35**beyond], min(5.2 + 0.3 * beyond, 7.4))


@cache
def sobol(dimension: int, log_size: int, width: float = 1.0) -> Rule:
    """Return Sobol points from a normal of some width, weighted to a standard one.

    They come in opposite pairs and are rescaled, which makes the first three moments exact.
    """
    from scipy.stats import qmc

    points = qmc.Sobol(dimension, rng=np.random.default_rng(log_size)).random_base2(log_size - 1)
    half = width * special.ndtri(points.T + 2.0**-31)
    nodes = np.hstack([half, -half])
    weights = special.softmax((width**-2 - 1) * (nodes**2).sum(axis=0) / 2)
    factor = np.linalg.cholesky((nodes * weights) @ nodes.T)
    return _normalised(np.linalg.solve(factor, nodes), weights)
