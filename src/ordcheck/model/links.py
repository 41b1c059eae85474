"""The cumulative links, each the distribution of a latent error.

This is their definition. `kernels/links.py` repeats each distribution function in a form that Numba
can compile, and is tested against it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from ordcheck._typing import Array


@dataclass(frozen=True)
class Link:
    """A link's distribution function, its tails in logs, and its moments."""

    cdf: Callable[[Array], Array]
    log_cdf: Callable[[Array], Array]
    log_sf: Callable[[Array], Array]
    characteristic: Callable[[Array], Array]
    mean: float
    variance: float


def _cloglog_cdf(x: Array) -> Array:
    return -np.expm1(-np.exp(x))


def _logistic_characteristic(w: Array) -> Array:
    return np.exp(2 * special.loggamma(1 + 1j * w).real)


LINKS = {
    "logit": Link(
        special.expit,
        special.log_expit,
        lambda x: special.log_expit(-x),
        _logistic_characteristic,
        0.0,
        np.pi**2 / 3,
    ),
    "probit": Link(
        special.ndtr,
        special.log_ndtr,
        lambda x: special.log_ndtr(-x),
        lambda w: np.exp(-(w**2) / 2),
        0.0,
        1.0,
    ),
    "cloglog": Link(
        _cloglog_cdf,
        lambda x: np.where(x < -40, x, np.log(_cloglog_cdf(x))),
        lambda x: -np.exp(x),
        lambda w: np.exp(special.loggamma(1 + 1j * w)),
        -np.euler_gamma,
        np.pi**2 / 6,
    ),
}
