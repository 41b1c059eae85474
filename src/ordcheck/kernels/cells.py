"""The compiled loops that put records into cells."""

import numpy as np

from ordcheck._typing import Array
from ordcheck.kernels.compiling import broadcast, kernel


@kernel
def add_up(cells: Array, outcomes: Array, y: Array, predicted: Array, out: Array) -> None:
    """Add counts, outcomes and predictions to `out[draw, column, cell]`.

    `cells` is (draw, column, record) or broadcasts to it; `outcomes[y, column]` is what a
    category counts for, and `y` holds one or more sets of responses, (set, draw, record).
    """
    for d in range(len(predicted)):
        for k in range(predicted.shape[2]):
            own = cells[broadcast(d, len(cells)), broadcast(k, cells.shape[1])]
            for i in range(len(own)):
                cell = own[i]
                if cell >= 0:
                    out[d, k, cell, 0] += 1
                    out[d, k, cell, 1] += predicted[d, i, k]
                    out[d, k, cell, 2] += outcomes[y[0, d, i], k]
                    out[d, k, cell, 3] += outcomes[y[len(y) - 1, d, i], k]


@kernel
def count_passed(values: Array, thresholds: Array, out: Array) -> None:
    """Count, for each value in (row, item), the thresholds of its row that it has reached."""
    for row in range(len(values)):
        for threshold in thresholds[row]:
            for i in range(values.shape[1]):
                out[row, i] += values[row, i] >= threshold


@kernel
def bin_thresholds(ordered: Array, out: Array) -> None:
    """Find where sorted rows start new bins of similar counts, never inside a run of ties.

    A run goes to the bin that holds its middle, and empty bins are skipped.
    """
    size, bins = ordered.shape[1], out.shape[1] + 1
    for row in range(len(ordered)):
        values, found, previous = ordered[row], 0, 0
        for b in range(1, bins):
            start = end = min((2 * b * size + bins - 1) // (2 * bins), size - 1)
            while start > 0 and values[start - 1] == values[end]:
                start -= 1
            while end < size and values[end] == values[start]:
                end += 1
            cut = start if (start + end) * bins >= 2 * b * size else end
            if previous < cut < size:
                out[row, found], previous = values[cut], cut
                found += 1


@kernel
def isotonic_sums(keys: Array, bit: int, ends: Array, sums: Array, loss: Array) -> None:
    """Regress one bit of sorted keys on the rest of them, isotonically, with ties pooled.

    Writes the fit's sum before each of `ends`, and its squared error. The fit is the slope of the
    lower hull of the cumulative sum, found by sweeps that need no branch on the data.
    """
    size = keys.shape[1]
    x, y = np.zeros(size + 2, np.int64), np.zeros(size + 2, np.int64)
    for row in range(len(keys)):
        n, total = 1, 0
        for i in range(size):
            total += (keys[row, i] >> bit) & 1
            x[n], y[n] = i + 1, total
            n += (i == size - 1) | (keys[row, i] >> 2 != keys[row, min(i + 1, size - 1)] >> 2)
        before = n + 1
        while n < before:
            before, n, x0, y0 = n, 1, 0, 0
            for i in range(1, before - 1):
                x1, y1 = x[i], y[i]
                x[n], y[n] = x1, y1
                n += (y1 - y0) * (x[i + 1] - x1) < (y[i + 1] - y1) * (x1 - x0)
                x0, y0 = x1, y1
            x[n], y[n] = size, total
            n += 1
        loss[row], end = 0.0, 0
        for i in range(1, n):
            rise = y[i] - y[i - 1]
            slope = rise / (x[i] - x[i - 1])
            loss[row] += rise * (1 - slope)
            while end < ends.shape[1] and ends[row, end] <= x[i]:
                sums[row, end] = y[i - 1] + slope * (ends[row, end] - x[i - 1])
                end += 1
