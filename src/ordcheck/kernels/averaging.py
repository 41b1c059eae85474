"""The compiled loops that average cumulative probabilities over the copies of a rule.

Arrays are (draw, subject, position, ...), and the small ones broadcast from axes of length one.
Copy c of the rule has the nodes `bounds[c]` to `bounds[c + 1]`. Each loop writes the copies' mean
to `out[draws[d], rows[d, s, v]]`, and keeps their largest sum of squared deviations in `scatter`.
"""

import math

import numba
import numpy as np

from ordcheck._typing import Array
from ordcheck.kernels.compiling import broadcast, helper, kernel
from ordcheck.kernels.links import NO_LINK, apply_link

TABLE_ROWS, HALF_WIDTH, STEPS_PER_SD = 129, 24, 128
"""The grid of the smoothed link's table: fine enough to interpolate within 2e-5, in 6 MB."""


@helper
def pool(copies: Array) -> tuple[float, float]:
    """Return the mean of the copies' values, and their sum of squared deviations."""
    mean = squares = 0.0
    for c in range(len(copies)):
        mean += copies[c]
    mean /= len(copies)
    for c in range(len(copies)):
        squares += (copies[c] - mean) ** 2
    return mean, squares


@kernel
def average_exact(
    link: int,
    cutpoints: Array,
    values: Array,
    weights: Array,
    bounds: Array,
    draws: Array,
    rows: Array,
    out: Array,
    scatter: Array,
) -> None:
    """Average the link itself; or, without a link, the sums of the category probabilities."""
    n_draws, n_subjects, n_positions, _, n_nodes = values.shape
    size = n_subjects * n_positions * n_nodes
    shifted, below, above = np.empty(size), np.zeros(size), np.empty(size)
    copies = np.empty(len(bounds) - 1)
    for d in range(n_draws):
        weights_d, rows_d = broadcast(d, len(weights)), broadcast(d, len(rows))
        for k in range(out.shape[2]):
            for s in range(n_subjects):
                cuts_s = broadcast(s, cutpoints.shape[1])
                for v in range(n_positions):
                    first = (s * n_positions + v) * n_nodes
                    if link == NO_LINK:
                        for q in range(n_nodes):
                            lower = below[first + q] if k else 0.0
                            below[first + q] = lower + values[d, s, v, k, q]
                    else:
                        cutpoint = cutpoints[d, cuts_s, broadcast(v, cutpoints.shape[2]), k]
                        for q in range(n_nodes):
                            shifted[first + q] = values[d, s, v, 0, q] - cutpoint
            if link != NO_LINK:
                apply_link(link, 0.0, shifted, below, above)
            for s in range(n_subjects):
                weights_s = broadcast(s, weights.shape[1])
                for v in range(n_positions):
                    first = (s * n_positions + v) * n_nodes
                    if n_nodes == 1:
                        out[draws[d], rows[rows_d, s, v], k] = min(below[first], 1.0)
                        continue
                    for c in range(len(copies)):
                        total = 0.0
                        for q in range(numba.uint64(bounds[c]), numba.uint64(bounds[c + 1])):
                            total += (
                                weights[weights_d, weights_s, q] * below[numba.uint64(first) + q]
                            )
                        copies[c] = total
                    mean, squares = pool(copies)
                    out[draws[d], rows[rows_d, s, v], k] = min(mean, 1.0)
                    scatter[d, s] = max(scatter[d, s], squares)


@kernel
def average_smoothed(
    table: Array,
    link_mean: float,
    link_variance: float,
    variance: Array,
    cutpoints: Array,
    values: Array,
    weights: Array,
    bounds: Array,
    draws: Array,
    rows: Array,
    out: Array,
    scatter: Array,
) -> None:
    """Average the tabulated link, which is itself averaged over a shift with some variance."""
    n_draws, n_subjects, n_positions, _, n_nodes = values.shape
    copies, last = np.empty(len(bounds) - 1), table.shape[1] - 1.001
    for d in range(n_draws):
        weights_d, rows_d = broadcast(d, len(weights)), broadcast(d, len(rows))
        for s in range(n_subjects):
            weights_s, cuts_s = broadcast(s, weights.shape[1]), broadcast(s, cutpoints.shape[1])
            variance_s = broadcast(s, variance.shape[1])
            for v in range(n_positions):
                cuts_v, row = broadcast(v, cutpoints.shape[2]), rows[rows_d, s, v]
                extra = variance[d, variance_s, broadcast(v, variance.shape[2])]
                scale = 1 / math.sqrt(link_variance + extra)
                share = math.sqrt(link_variance) * scale * (TABLE_ROWS - 1)
                i = numba.uint64(min(int(share), TABLE_ROWS - 2))
                up, scale = share - i, scale * STEPS_PER_SD
                for k in range(out.shape[2]):
                    origin = (cutpoints[d, cuts_s, cuts_v, k] - link_mean) * scale
                    origin += HALF_WIDTH * STEPS_PER_SD
                    if n_nodes == 1:
                        x = min(max(origin - values[d, s, v, 0, 0] * scale, 0.0), last)
                        out[draws[d], row, k] = _interpolate(table, i, up, x)
                        continue
                    for c in range(len(copies)):
                        total = 0.0
                        for q in range(numba.uint64(bounds[c]), numba.uint64(bounds[c + 1])):
                            x = min(max(origin - values[d, s, v, 0, q] * scale, 0.0), last)
                            total += weights[weights_d, weights_s, q] * _interpolate(
                                table, i, up, x
                            )
                        copies[c] = total
                    mean, squares = pool(copies)
                    out[draws[d], row, k] = min(mean, 1.0)
                    scatter[d, s] = max(scatter[d, s], squares)


@helper
def _interpolate(table: Array, i: int, up: float, x: float) -> float:
    """Return the table at row i + up and column x."""
    j, one = numba.uint64(numba.int32(x)), numba.uint64(1)
    left = table[i, j] + up * (table[i + one, j] - table[i, j])
    right = table[i, j + one] + up * (table[i + one, j + one] - table[i, j + one])
    return left + (x - numba.int32(x)) * (right - left)
