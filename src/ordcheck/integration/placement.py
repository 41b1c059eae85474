"""Moving a rule's nodes to where a subject's records say that its effects are."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ordcheck.formula.expr import Array
from ordcheck.integration.ladder import Ladder, SubjectRule

_WIDENING = 1.1  # a posterior's tails are longer than those of a normal with its variance
_LEAST_VARIANCE_KEPT = 0.02  # nodes cannot measure a spread far below their own spacing


def stages(ladder: Ladder, n_visits: int) -> list[int]:
    """Return the numbers of records after which the nodes are moved, and last `n_visits`.

    Each move costs another pass over the earlier records, which pays sooner in more dimensions.
    One effect that may have several modes is never moved: a fixed grid is affordable, and cannot
    lose one.
    """
    dimension = len(ladder.per_subject)
    if dimension == 0 or (dimension == 1 and not ladder.is_linear):
        return [n_visits]
    end, ends = {1: 16, 2: 10}.get(dimension, 3), []
    while 1.25 * end < n_visits:
        ends.append(end)
        end = max(2 * end, 9)
    return [*ends, n_visits]


@dataclass(frozen=True)
class Placement:
    """A rule's nodes for each draw and subject, with weights that still stand for the prior."""

    ladder: Ladder
    rule: SubjectRule
    nodes: list[Array]
    log_weights: Array
    factor: Array
    """(draw, subject, effect, effect): what the rule's own nodes were multiplied by."""
    left_behind: Array | float = 0.0
    """The share of the weight that the last move left outside of the nodes."""

    @classmethod
    def at_prior(cls, ladder: Ladder, rule: SubjectRule) -> Placement:
        """Return the rule as it is."""
        return cls(ladder, rule, *rule.rule.shared(), np.eye(len(ladder.per_subject)))

    def moved(self, weights: Array) -> Placement:
        """Return the rule at the mean and covariance of these nodes under some weights."""
        movable, own = list(self.ladder.per_subject), self.rule.rule
        weights = np.nan_to_num(weights / weights.sum(axis=-1, keepdims=True))
        z = np.concatenate([self.nodes[i] for i in movable], axis=2)
        mean = z @ weights[..., None]
        covariance = (z * weights[:, :, None]) @ z.mT - mean @ mean.mT
        covariance += _LEAST_VARIANCE_KEPT * self.factor @ self.factor.mT
        factor = _WIDENING * np.linalg.cholesky(covariance)

        base = own.nodes[movable]
        moved = factor @ base
        moved += mean
        log_volume = np.log(np.diagonal(factor, axis1=-2, axis2=-1)).sum(axis=-1, keepdims=True)
        log_density_ratio = ((base**2).sum(axis=0) - _squared_lengths(moved)) / 2
        nodes, log_weights = own.shared()
        for row, latent in enumerate(movable):
            nodes[latent] = moved[:, :, row, None]

        left_behind: Array | float = 0.0
        if not self.ladder.is_linear and np.isfinite(self.rule.radius):
            # A second mode can lie beyond the new rim, with no weight on the rim to show it.
            distances = _squared_lengths(np.linalg.inv(factor) @ (z - mean))
            left_behind = np.einsum("dsq,dsq->ds", weights, distances > self.rule.radius**2)
        log_weights = log_weights + log_volume + log_density_ratio
        return Placement(self.ladder, self.rule, nodes, log_weights, factor, left_behind)


def _squared_lengths(vectors: Array) -> Array:
    return np.einsum("dsiq,dsiq->dsq", vectors, vectors)
