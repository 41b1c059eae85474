"""The compiled loop that moves a rule to the mean and covariance of weighted nodes."""

import math

import numpy as np

from ordcheck._typing import Array
from ordcheck.kernels.compiling import broadcast, helper, kernel

_WIDENING = 1.1  # a posterior's tails are longer than those of a normal with its variance
_LEAST_SCALE_RATIO = 0.15  # nodes cannot measure a spread far below their own spacing


@helper
def _centre(nodes: Array, weights: Array, mean: Array, centred: Array) -> None:
    for i in range(len(nodes)):
        total = 0.0
        for q in range(len(weights)):
            total += weights[q] * nodes[i, q]
        mean[i] = total
        for q in range(len(weights)):
            centred[i, q] = nodes[i, q] - total


@helper
def _cholesky(centred: Array, weights: Array, least: Array, factor: Array) -> None:
    """Factor the widened covariance, with `least` as a lower bound on the diagonal."""
    for i in range(len(centred)):
        for j in range(i + 1):
            left = 0.0
            for q in range(len(weights)):
                left += weights[q] * centred[i, q] * centred[j, q]
            left *= _WIDENING**2
            for k in range(j):
                left -= factor[i, k] * factor[j, k]
            factor[i, j] = math.sqrt(max(left, least[i] ** 2)) if i == j else left / factor[j, j]


@helper
def _weight_beyond(
    centred: Array, weights: Array, factor: Array, radius: float, squares: Array
) -> float:
    """Return the weight at more than a Mahalanobis distance; `centred` is whitened in place."""
    squares[:] = 0.0
    for i in range(len(centred)):
        for j in range(i):
            entry = factor[i, j]
            for q in range(len(weights)):
                centred[i, q] -= entry * centred[j, q]
        inverse = 1 / factor[i, i]
        for q in range(len(weights)):
            centred[i, q] *= inverse
            squares[q] += centred[i, q] ** 2
    beyond = 0.0
    for q in range(len(weights)):
        beyond += weights[q] if squares[q] > radius**2 else 0.0
    return beyond


@kernel
def move(
    base: Array,
    base_log_volumes: Array,
    radius: float,
    nodes: Array,
    weights: Array,
    scales: Array,
    moved: Array,
    left_behind: Array,
) -> None:
    """Put the nodes `base` where `nodes` have their `weights`, for each draw and subject.

    `nodes` broadcasts to `moved`, (draw, subject, effect, node). `weights` is replaced by the moved
    nodes' log weights under the prior, and `scales` by the diagonal of the new Cholesky factor.
    """
    size, n_nodes = base.shape
    mean, factor = np.empty(size), np.empty((size, size))
    least, centred, squares = np.empty(size), np.empty((size, n_nodes)), np.empty(n_nodes)
    for d in range(len(weights)):
        for s in range(weights.shape[1]):
            own, total = weights[d, s], 0.0
            for q in range(n_nodes):
                total += own[q]
            for q in range(n_nodes):
                own[q] *= 1 / total
            for i in range(size):
                least[i] = _LEAST_SCALE_RATIO * scales[d, s, i]
            _centre(
                nodes[broadcast(d, len(nodes)), broadcast(s, nodes.shape[1])], own, mean, centred
            )
            _cholesky(centred, own, least, factor)
            left_behind[d, s] = _weight_beyond(centred, own, factor, radius, squares)

            log_determinant = 0.0
            for i in range(size):
                scales[d, s, i] = factor[i, i]
                log_determinant += math.log(factor[i, i])
            for q in range(n_nodes):
                own[q] = base_log_volumes[q] + log_determinant
            for i in range(size):
                new = moved[d, s, i]
                new[:] = mean[i]
                for j in range(i + 1):
                    entry = factor[i, j]
                    for q in range(n_nodes):
                        new[q] += entry * base[j, q]
                for q in range(n_nodes):
                    own[q] -= new[q] ** 2 / 2
