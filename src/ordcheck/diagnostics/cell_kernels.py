"""The compiled loops that put records into cells."""

import numpy as np

from ordcheck.formula.expr import Array
from ordcheck.integration.compiled import kernel


@kernel
def add_up(cells: Array, outcomes: Array, y: Array, predicted: Array, out: Array) -> None:
    """Add counts, outcomes and predictions to `out[draw, column, cell]`.

    `cells` is (draw, column, record) or broadcasts to it; `outcomes[y, column]` is what a
    category counts for, and `y` holds one or more sets of responses, (set, draw, record).
    """
    for d in range(len(predicted)):
        for k in range(predicted.shape[2]):
            own = cells[min(d, len(cells) - 1), min(k, cells.shape[1] - 1)]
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
def isotonic_rows(values: Array, order: Array, outcomes: Array, out: Array) -> None:
    """Regress each row's outcomes on its values by pooling adjacent violators, and ties first."""
    size = values.shape[1]
    totals, ends = np.empty(size), np.zeros(size + 1, np.int64)
    for row in range(len(values)):
        blocks = i = 0
        while i < size:
            total, tied = 0.0, values[row, order[row, i]]
            while i < size and values[row, order[row, i]] == tied:
                total += outcomes[row, order[row, i]]
                i += 1
            while blocks and totals[blocks - 1] * (i - ends[blocks]) >= total * (
                ends[blocks] - ends[blocks - 1]
            ):
                blocks -= 1
                total += totals[blocks]
            totals[blocks], ends[blocks + 1] = total, i
            blocks += 1
        for block in range(blocks):
            for i in range(ends[block], ends[block + 1]):
                out[row, order[row, i]] = totals[block] / (ends[block + 1] - ends[block])
