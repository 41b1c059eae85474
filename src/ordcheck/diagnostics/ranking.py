"""Binning and isotonic regression by predicted probability, within each draw and cutpoint."""

import numpy as np

from ordcheck.diagnostics import cell_kernels
from ordcheck.formula.expr import Array
from ordcheck.integration.kernels.compiling import dense


def _rows(values: Array, members: Array | slice, dtype: type = np.float32) -> Array:
    """Return (draw, record, cutpoint) as rows of records.

    Single precision sorts faster, and makes ties of predictions that differ only by rounding.
    """
    chosen = dense(values[:, members].swapaxes(1, 2), dtype=dtype)
    return chosen.reshape(-1, chosen.shape[2])


def prediction_bins(cumulative: Array, members: Array | slice, bins: int | Array) -> Array:
    """Return the bin of some records' predictions, (draw, cutpoint, record)."""
    rows = _rows(cumulative, members)
    if isinstance(bins, np.ndarray):
        thresholds = dense(bins[1:-1], (len(rows), len(bins) - 2), np.float32)
    else:
        thresholds = np.full((len(rows), bins - 1), np.inf, np.float32)
        cell_kernels.bin_thresholds(np.sort(rows), thresholds)
    found = np.zeros(rows.shape, np.int32)
    cell_kernels.count_passed(rows, thresholds, found)
    return found.reshape(len(cumulative), -1, rows.shape[1])


def isotonic_fits(
    cumulative: Array, members: Array | slice, counts: Array, *responses: Array
) -> list[tuple[Array, Array]]:
    """Regress I(y <= k) on F_k isotonically, for one or two sets of responses.

    For each, returns the fit's sums over successive bins that hold `counts` (draw, cutpoint, bin)
    records, and its squared error (draw, cutpoint).
    """
    # A probability's bits sort as it does, and leave room for two outcomes to travel with it.
    keys = _rows(cumulative, members).view(np.uint32) << 2
    cutpoints = np.arange(cumulative.shape[2])[:, None]
    for bit, y in enumerate(responses):
        below = (y[..., None, members] <= cutpoints).view(np.uint8)
        keys.reshape(*counts.shape[:2], -1)[...] |= below << bit
    keys.sort()
    ends, fits = dense(counts.cumsum(axis=2).reshape(len(keys), -1), dtype=int), []
    for bit in range(len(responses)):
        sums, loss = np.empty(ends.shape), np.empty(len(keys))
        cell_kernels.isotonic_sums(keys, bit, ends, sums, loss)
        fits.append(
            (np.diff(sums, prepend=0).reshape(counts.shape), loss.reshape(counts.shape[:2]))
        )
    return fits
