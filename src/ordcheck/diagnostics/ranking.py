"""Binning and isotonic regression by predicted probability, within each draw and cutpoint."""

import numpy as np

from ordcheck.diagnostics import cell_kernels
from ordcheck.formula.expr import Array
from ordcheck.integration.compiled import dense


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


def isotonic_fits(cumulative: Array, members: Array | slice, *responses: Array) -> list[Array]:
    """Return the isotonic regression of I(y <= k) on F_k, (draw, cutpoint, record), for each y."""
    rows, fits = _rows(cumulative, members), []
    # Sorting the bits of a non-negative float with its position is faster than an argsort.
    keys = np.abs(rows).view(np.int32).astype(np.int64) << 32 | np.arange(rows.shape[1])
    keys.sort()
    order = keys & 0xFFFFFFFF
    for y in responses:
        below = np.broadcast_to(y[..., None] <= np.arange(cumulative.shape[2]), cumulative.shape)
        fit = np.empty(rows.shape)
        cell_kernels.isotonic_rows(rows, order, _rows(below, members, bool), fit)
        fits.append(fit.reshape(len(cumulative), -1, rows.shape[1]))
    return fits
