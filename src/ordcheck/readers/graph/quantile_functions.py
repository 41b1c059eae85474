"""Distributions as functions of a standard normal, and back, accurate in the tails."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from ordcheck.formula.algebra import continuous
from ordcheck.formula.expr import Array
from ordcheck.formula.program import Program


@continuous
def uniform(z: Array) -> Array:
    """Return a standard normal's probability, short of 0 and 1."""
    return special.ndtr(np.clip(z, -7.5, 7.5))


def normal(probability: Array) -> Array:
    """Return a probability's normal quantile, short of infinity."""
    return special.ndtri(np.clip(probability, 1e-300, 1 - 1e-16))


@continuous
def student(z: Array, nu: Array) -> Array:
    """Return the Student-t value with the same probability as a standard normal one."""
    return -np.sign(z) * special.stdtrit(nu, special.ndtr(-np.abs(z)))


def student_cdf(x: Array, nu: Array) -> Array:
    """Return the Student-t distribution function."""
    return special.stdtr(nu, x)


@continuous
def student_scale(z: Array, nu: Array) -> Array:
    """Return the random scale that makes a multivariate normal a Student-t."""
    return np.sqrt(nu / special.chdtri(nu, uniform(z)))


@continuous
def _skew(z: Array, alpha: Array) -> Array:
    from scipy.stats import skewnorm

    return skewnorm.ppf(uniform(z), alpha)


def _skew_cdf(x: Array, alpha: Array) -> Array:
    return special.ndtr(x) - 2 * special.owens_t(x, alpha)


@continuous
def _truncated(z: Array, lower: Array, upper: Array) -> Array:
    side = np.where(lower > 0, -1, 1)  # work in the tail where probabilities keep their digits
    ends = special.ndtr(side * lower), special.ndtr(side * upper)
    return side * normal(ends[0] * uniform(-z) + ends[1] * uniform(z))


def _truncated_cdf(x: Array, lower: Array, upper: Array) -> Array:
    side = np.where(lower > 0, -1, 1)
    start = special.ndtr(side * lower)
    return (special.ndtr(side * x) - start) / (special.ndtr(side * upper) - start)


STANDARD_FORMS: dict[str, tuple[Callable[..., Array], Callable[..., Array]]] = {
    "StudentT": (student, student_cdf),
    "SkewNormal": (_skew, _skew_cdf),
    "TruncatedNormal": (_truncated, _truncated_cdf),
}
"""For families with a location and a scale: the value at a normal's, and the distribution."""


@continuous
@dataclass(frozen=True, eq=False)
class Bisection:
    """Inverts a log distribution function."""

    log_cdf: Program

    def __call__(self, probability: Array, *inputs: Array) -> Array:
        """Return the quantile, given the values of the program's other inputs."""
        position, target = np.zeros(()), np.log(probability)
        for step in 16 * 0.5 ** np.arange(44):
            (reached,) = self.log_cdf.run([np.sinh(position), *inputs])
            position = position + np.where(reached >= target, -step, step)
        return np.sinh(position)
