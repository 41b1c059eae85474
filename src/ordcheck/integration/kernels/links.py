"""The links in plain arithmetic, which, unlike the C library's functions, runs on SIMD lanes."""

import numpy as np
from scipy import special

from ordcheck.formula.expr import Array
from ordcheck.integration.kernels.compiling import helper

NO_LINK, LOGIT, PROBIT, CLOGLOG = range(4)
LINK_CODES = {None: NO_LINK, "logit": LOGIT, "probit": PROBIT, "cloglog": CLOGLOG}

_NEAREST = 0.08  # the value of t beyond which a normal tail underflows


def _fit_normal_tail() -> Array:
    """Return Phi(-x) exp(x^2 / 2) / t as a polynomial in t = 4 / (4 + x), less one half."""
    series = np.polynomial.Chebyshev.interpolate(
        lambda u: special.erfcx((4 / (u + 0.5) - 4) / np.sqrt(2)) / (2 * u + 1),
        17,
        domain=[_NEAREST - 0.5, 0.5],
    )
    return series.convert(kind=np.polynomial.Polynomial).coef[::-1].copy()


_NORMAL_TAIL = _fit_normal_tail()


@helper
def exp(x: float) -> float:
    """Return exp(x), for x clipped to 700 in size."""
    x = min(max(x, -700.0), 700.0) * (1 / 1024)
    y = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    for _ in range(10):
        y *= y
    return y


@helper
def logistic_tails(x: float) -> tuple[float, float]:
    """Return 1 / (1 + exp(-x)) and its complement, each with its digits in the tails."""
    odds_against = exp(-x)
    below = 1 / (1 + odds_against)
    return below, odds_against * below


@helper
def normal_tails(x: float) -> tuple[float, float]:
    """Return Phi(x) and 1 - Phi(x), within 1e-13 and with their digits in the tails."""
    t = 4 / (4 + abs(x))
    u, series = t - 0.5, 0.0
    for i in range(0, 18, 3):  # short enough for the compiler to unroll
        series = (series * u + _NORMAL_TAIL[i]) * u + _NORMAL_TAIL[i + 1]
        series = series * u + _NORMAL_TAIL[i + 2]
    tail = series * t * exp(-x * x / 2)
    return (tail, 1 - tail) if x < 0 else (1 - tail, tail)


@helper
def cloglog_tails(x: float) -> tuple[float, float]:
    """Return 1 - exp(-exp(x)) and its complement, as accurately."""
    t = exp(x)
    above = exp(-t)
    return (t * (1 - t / 2) if t < 1e-4 else 1 - above), above


@helper
def apply_link(link: int, cutpoint: float, predictor: Array, below: Array, above: Array) -> None:
    """Write link(cutpoint - predictor) and its complement; the predictor is finite."""
    if link == LOGIT:
        for i in range(len(predictor)):
            below[i], above[i] = logistic_tails(cutpoint - predictor[i])
    elif link == PROBIT:
        for i in range(len(predictor)):
            below[i], above[i] = normal_tails(cutpoint - predictor[i])
    else:
        for i in range(len(predictor)):
            below[i], above[i] = cloglog_tails(cutpoint - predictor[i])
