"""The calibration intercept and slope, by Newton's method in compiled code."""

import math

import numpy as np

from ordcheck._typing import Array
from ordcheck.kernels.compiling import dense, helper, kernel
from ordcheck.kernels.links import logistic_tails


def logistic_recalibration(cumulative: Array, below: Array) -> tuple[Array, Array]:
    """Regress outcomes (cutpoint, record) on the logits of predictions (draw, record, cutpoint).

    Returns the intercept at a slope of one, and the slope of the full regression.
    """
    p = dense(cumulative.swapaxes(1, 2)).clip(1e-12, 1 - 1e-12)
    out = np.empty((2, *p.shape[:2]))
    _recalibrate(np.log(p / (1 - p)), dense(below), out)
    return out[0], out[1]


@helper
def _newton(x: Array, y: Array, intercept: float, free_slope: bool) -> float:
    """Return the slope if it is free and else the intercept, or NaN if it is not determined."""
    slope = 1.0
    for _ in range(60):
        g0 = g1 = h00 = h01 = h11 = 0.0
        for i in range(len(x)):
            p, _ = logistic_tails(intercept + slope * x[i])
            weight = p * (1 - p)
            g0, g1 = g0 + y[i] - p, g1 + (y[i] - p) * x[i]
            h00, h01, h11 = h00 + weight, h01 + weight * x[i], h11 + weight * x[i] * x[i]
        determinant = h00 * h11 - h01 * h01
        if free_slope and not determinant > 1e-10 * h00 * h11:
            break
        rise = (h00 * g1 - h01 * g0) / determinant if free_slope else 0.0
        shift = (g0 - h01 * rise) / h00
        size = abs(shift) + abs(rise)
        damping = 1 / max(1.0, size / 2, 2 * abs(rise))
        intercept, slope = intercept + damping * shift, slope + damping * rise
        if size < 1e-4:
            return slope if free_slope else intercept
    return math.nan


@kernel
def _recalibrate(logits: Array, outcomes: Array, out: Array) -> None:
    for d in range(logits.shape[0]):
        for k in range(logits.shape[1]):
            start = 0.0
            for step in range(2):
                out[step, d, k] = start = _newton(logits[d, k], outcomes[k], start, step == 1)
