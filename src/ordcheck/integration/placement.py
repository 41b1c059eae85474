"""Nodes for the levels that condition: a ladder of rules, moved to each subject's effects."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from ordcheck.formula.expr import Array
from ordcheck.integration import rules

_FIRST_RADIUS = 4.4
_LATTICES = {1: (0.7, 1.4, 1.25), 2: (0.9, 1.28, 1.08), 3: (1.2, 1.2, 1.06), 4: (1.3, 1.17, 1.05)}
"""By dimension: the first spacing, and how much finer and wider each rung is than the last."""
_WIDENING = 1.1  # a posterior's tails are longer than those of a normal with its variance


@dataclass(frozen=True)
class Nodes:
    """A rule over all slots, in which an occasion's own effects change fastest."""

    rule: rules.Rule
    occasion_weights: Array
    movable: list[int]
    """The subject's normal variables."""

    def prior(self) -> tuple[list[Array], Array]:
        """Return nodes that all subjects share, and their weights."""
        return list(self.rule.nodes[:, None, None, None]), self.rule.weights[None, None]

    def near(self, nodes: list[Array], weights: Array) -> tuple[list[Array], Array]:
        """Return the rule moved and scaled to the moments of weighted nodes, per draw and subject.

        The new weights still stand for the prior.
        """
        weights = weights / weights.sum(axis=-1, keepdims=True)
        z = np.concatenate([nodes[i] for i in self.movable], axis=2)
        mean = z @ weights[..., None]
        covariance = (z * weights[:, :, None]) @ z.swapaxes(-1, -2) - mean @ mean.swapaxes(-1, -2)
        factor = _WIDENING * np.linalg.cholesky(covariance + 1e-4 * np.eye(len(self.movable)))
        base = self.rule.nodes[self.movable]
        moved = factor @ base
        moved += mean
        volume = np.diagonal(factor, axis1=-2, axis2=-1).prod(axis=-1)[..., None]
        excess = (base**2).sum(axis=0) - np.einsum("dsiq,dsiq->dsq", moved, moved)
        nodes, prior = self.prior()
        for row, slot in enumerate(self.movable):
            nodes[slot] = moved[:, :, row, None]
        return nodes, prior * volume * np.exp(excess / 2)

    def stages(self, n_visits: int) -> list[int]:
        """Return the numbers of records after which the nodes are moved, and last `n_visits`."""
        end = {0: n_visits, 1: 16, 2: 10}.get(len(self.movable), 3)
        ends = []
        while 1.25 * end < n_visits:
            ends.append(end)
            end = max(2 * end, 9)
        return [*ends, n_visits]


@cache
def ladder(classes: tuple[int, ...], per_occasion: tuple[bool, ...], rung: int) -> Nodes | None:
    """Return the nodes at a rung, or `None` above the top."""
    discrete = [i for i, size in enumerate(classes) if size]
    inner = [i for i, varies in enumerate(per_occasion) if varies]
    movable = [i for i in range(len(classes)) if i not in discrete + inner]
    outer_rule, inner_rule = _normal_rule(len(movable), rung), _normal_rule(len(inner), rung)
    if not outer_rule or not inner_rule or len(outer_rule) * len(inner_rule) > rules.MAX_NODES:
        return None
    enumerations = [rules.enumeration(classes[i]) for i in discrete]
    rule = rules.product([*enumerations, outer_rule, inner_rule])
    nodes = rule.nodes[np.argsort(discrete + movable + inner)]
    return Nodes(rules.Rule(nodes, rule.weights), inner_rule.weights, movable)


def _normal_rule(dimension: int, rung: int) -> rules.Rule | None:
    if not dimension:
        return rules.POINT
    if dimension not in _LATTICES:
        size = 9 + rung
        return rules.sobol(dimension, size, 1.1) if 2**size <= rules.MAX_NODES else None
    first, finer, wider = _LATTICES[dimension]
    spacings, radius = [first / finer**rung] * dimension, min(_FIRST_RADIUS * wider**rung, 20)
    fits = rules.lattice_size(spacings, radius) <= rules.MAX_NODES
    return rules.lattice(spacings, radius) if fits else None
