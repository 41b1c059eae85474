"""An effect's distribution, as a transformation of independent latent variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.transforms import _default_transform
from scipy import special

from ordcheck.formula import algebra, expr
from ordcheck.formula.expr import ZERO, Array, Expr, apply
from ordcheck.formula.program import Program
from ordcheck.readers.graph.interpreter import Interpreter
from ordcheck.readers.graph.tensor import Tensor

NewLatent = Callable[..., Expr]
"""Returns a new standard normal, or a new class if given the classes' probabilities."""

_MAX_CORRELATED = 16


class UnknownLawError(Exception):
    """The effect has no distribution that can be integrated; the message says why."""


def _uniform(z: Array) -> Array:
    return special.ndtr(np.clip(z, -7.5, 7.5))


def _normal(probability: Array) -> Array:
    return special.ndtri(np.clip(probability, 1e-300, 1 - 1e-16))


def _student_quantile(z: Array, nu: Array) -> Array:
    return -np.sign(z) * special.stdtrit(nu, special.ndtr(-np.abs(z)))


def _student_scale(z: Array, nu: Array) -> Array:
    return np.sqrt(nu / special.chdtri(nu, _uniform(z)))


def _skew_quantile(z: Array, alpha: Array) -> Array:
    from scipy.stats import skewnorm

    return skewnorm.ppf(_uniform(z), alpha)


def _skew_cdf(x: Array, alpha: Array) -> Array:
    return special.ndtr(x) - 2 * special.owens_t(x, alpha)


@dataclass(frozen=True, eq=False)
class _Bisection:
    """Inverts a log distribution function."""

    log_cdf: Program

    def __call__(self, probability: Array, *inputs: Array) -> Array:
        position, target = np.zeros(()), np.log(probability)
        for step in 16 * 0.5 ** np.arange(44):
            (reached,) = self.log_cdf.run([np.sinh(position), *inputs])
            position = position + np.where(reached >= target, -step, step)
        return np.sinh(position)


class Law:
    """The distribution of a variable, in blocks of `width` elements that are independent."""

    def __init__(self, rv: Any, shape: tuple[int, ...], read: Interpreter) -> None:
        self._rv, self._shape, self._read = rv, shape, read
        self._family = type(rv.owner.op).__name__.removesuffix("RV")
        self._is_multivariate = self._family in ("MvNormal", "MvStudentT")
        self._is_mixture = self._family.endswith("Mixture")
        self.has_classes = self._is_mixture or self._family in ("Bernoulli", "Categorical")
        self.width = shape[-1] if self._is_multivariate else 1
        if getattr(rv.owner.op, "ndim_supp", 0) and not self._is_multivariate:
            raise UnknownLawError(
                f"has a {self._family} distribution, which ties its elements together"
            )
        if rv.dtype.startswith("int") and not self.has_classes:
            raise UnknownLawError(f"has a discrete {self._family} distribution")
        if self.width > _MAX_CORRELATED:
            raise UnknownLawError(f"ties {self.width} elements together, in one {self._family}")

    @classmethod
    def of(cls, model: Any, name: str, read: Interpreter) -> Law:
        """Return the law of a model's free variable, unless a transform reshapes it."""
        rv = model[name]
        transform, default = model.rvs_to_transforms[rv], _default_transform(rv.owner.op, rv)
        same_bounds = getattr(transform, "args_fn", 0) is getattr(default, "args_fn", 0)
        if transform is not None and not (type(transform) is type(default) and same_bounds):
            raise UnknownLawError(f"is reshaped by the transform {transform.name!r}")
        return cls(rv, read(rv).shape, read)

    def values(self, block: Array, new: NewLatent) -> list[Expr]:
        """Return the elements of one block per record, made from new latent variables."""
        if self._is_multivariate:
            mean, factor = self._gaussian(block)
            z = [new() for _ in mean]
            if self._family == "MvStudentT":
                scale = apply(_student_scale, new(), self._parameter(0, block))
                z = [x * scale for x in z]
            return algebra.correlate(mean, factor, z)
        if not self.has_classes:
            return [self._quantile(block, new())]
        if self._family == "Bernoulli":
            p = self._parameter(0, block)
            return [new([-p + 1, p])]
        weights = self._parameters()[0]
        size = self._read(weights).shape[-1]
        shape = (*self._shape, size)
        chosen = new([self._read(weights).spread(shape, block * size + c) for c in range(size)])
        if not self._is_mixture:
            return [chosen]
        z, parts = new(), self._parameters()[1:]
        if len(parts) == 1:
            laws = [(Law(parts[0], shape, self._read), block * size + c) for c in range(size)]
        else:
            laws = [(Law(part, self._shape, self._read), block) for part in parts]
        return [expr.choose(chosen, dict(enumerate(law._quantile(i, z) for law, i in laws)))]

    def scores(self, block: Array, values: Sequence[Expr]) -> list[Expr]:
        """Return a block's elements on the standard normal scale; none if they are classes."""
        if self._is_multivariate:
            z = algebra.whiten(*self._gaussian(block), values)
            if self._family == "MvNormal":
                return z
            return [apply(_normal, apply(special.stdtr, self._parameter(0, block), x)) for x in z]
        if self.has_classes and not self._is_mixture:
            return []
        if self._family in ("Normal", "LogNormal", "SkewNormal"):
            x = apply(np.log, values[0]) if self._family == "LogNormal" else values[0]
            z0 = (x - self._parameter(0, block)) / self._parameter(1, block)
            if self._family != "SkewNormal":
                return [z0]
            return [apply(_normal, apply(_skew_cdf, z0, self._parameter(2, block)))]
        log_cdf = self._through(pm.logcdf, block, values[0])
        return [] if log_cdf is None else [apply(_normal, apply(np.exp, log_cdf))]

    def _parameters(self) -> list[Any]:
        node = self._rv.owner
        if self._is_mixture:
            return [v for v in node.inputs if hasattr(v, "dtype")]
        return list(node.op.dist_params(node))

    def _parameter(self, number: int, block: Array) -> Expr:
        batch = self._shape[:-1] if self._is_multivariate else self._shape
        return self._read(self._parameters()[number]).spread(batch, block)

    def _gaussian(self, block: Array) -> tuple[list[Expr], list[list[Expr]]]:
        mean, covariance = map(self._read, self._parameters()[-2:])
        elements = [block * self.width + i for i in range(self.width)]
        shape = (*self._shape, self.width)
        matrix = [
            [
                covariance.spread(shape, e * self.width + j) if j <= i else ZERO
                for j in range(self.width)
            ]
            for i, e in enumerate(elements)
        ]
        return [mean.spread(self._shape, e) for e in elements], algebra.cholesky(matrix)

    def _quantile(self, index: Array, z: Expr) -> Expr:
        def parameter(number: int) -> Expr:
            return self._parameter(number, index)

        if self._family in ("Normal", "LogNormal"):
            x = parameter(0) + parameter(1) * z
            return x if self._family == "Normal" else apply(np.exp, x)
        if self._family == "StudentT":
            return parameter(1) + parameter(2) * apply(_student_quantile, z, parameter(0))
        if self._family == "SkewNormal":
            return parameter(0) + parameter(1) * apply(_skew_quantile, z, parameter(2))
        if self._family == "DiracDelta":
            return parameter(0)
        if "Flat" not in self._family:
            probability, unknown = apply(_uniform, z), expr.latent(-1)
            if (quantile := self._through(pm.icdf, index, probability)) is not None:
                return quantile
            if (log_cdf := self._through(pm.logcdf, index, unknown)) is not None:
                inputs = algebra.latent_free_inputs([log_cdf])
                inverse = _Bisection(Program([log_cdf], [unknown, *inputs]))
                return apply(inverse, probability, *inputs)
        raise UnknownLawError(f"has a {self._family} distribution, with no known quantiles")

    def _through(self, function: Callable[..., Any], index: Array, argument: Expr) -> Expr | None:
        """Return PyMC's own `icdf` or `logcdf` at an argument, if PyMC has it."""
        placeholder = self._rv.type()
        try:
            graph = function(self._rv, placeholder, warn_rvs=False)
        except NotImplementedError:
            return None
        stand_in = Tensor(np.full(self._shape, 0.5), lambda _: argument, frozenset([""]))
        result = self._read.binding({placeholder: stand_in, self._rv: stand_in})(graph).at(index)
        leaves = (getattr(node, "source", None) for node in expr.walk([result]))
        return None if any("" in getattr(s, "variables", ()) for s in leaves) else result
