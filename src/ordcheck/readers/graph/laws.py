"""An effect's distribution, as a transformation of independent latent variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.transforms import _default_transform

from ordcheck.formula import algebra, expr
from ordcheck.formula.expr import ZERO, Array, Expr, apply
from ordcheck.formula.program import Program
from ordcheck.readers.graph import quantile_functions as qf
from ordcheck.readers.graph.interpreter import RANDOM_DRAW, Interpreter
from ordcheck.readers.graph.quantile_functions import STANDARD_FORMS
from ordcheck.readers.graph.tensor import Tensor

NewLatent = Callable[..., Expr]
"""Returns a new standard normal, or a new class if given the classes' probabilities."""

INDEPENDENT = "give each subject's effects an independent distribution"
ANOTHER_FAMILY = "give it another distribution"
_MAX_CORRELATED = 16


class UnknownLawError(Exception):
    """The effect has no distribution that can be integrated. Takes the cause and a way out."""


class Law:
    """The distribution of a variable, in blocks of `width` elements that are independent."""

    def __init__(self, rv: Any, shape: tuple[int, ...], read: Interpreter) -> None:
        self._rv, self._shape, self._read = rv, shape, read
        self._family = type(rv.owner.op).__name__.removesuffix("RV")
        self.is_multivariate = self._family in ("MvNormal", "MvStudentT")
        self._is_mixture = self._family.endswith("Mixture")
        self.has_classes = self._is_mixture or self._family in ("Bernoulli", "Categorical")
        self.width = shape[-1] if self.is_multivariate else 1
        if getattr(rv.owner.op, "ndim_supp", 0) and not self.is_multivariate:
            raise UnknownLawError(
                f"has a {self._family} distribution, which ties its elements together", INDEPENDENT
            )
        if rv.dtype.startswith("int") and not self.has_classes:
            raise UnknownLawError(f"has a discrete {self._family} distribution", ANOTHER_FAMILY)
        if self.width > _MAX_CORRELATED:
            raise UnknownLawError(
                f"ties {self.width} elements together, in one {self._family}", INDEPENDENT
            )

    @classmethod
    def of(cls, model: Any, name: str, read: Interpreter) -> Law:
        """Return the law of a model's free variable, unless a transform reshapes it."""
        rv = model[name]
        transform, default = model.rvs_to_transforms[rv], _default_transform(rv.owner.op, rv)
        bounds = (getattr(t, "args_fn", None) for t in (transform, default))
        same_bounds = len({getattr(f, "__code__", None) for f in bounds}) == 1
        if transform is not None and not (type(transform) is type(default) and same_bounds):
            raise UnknownLawError(
                f"is reshaped by the transform {transform.name!r}",
                "state that constraint by the effect's own distribution",
            )
        return cls(rv, read(rv).shape, read)

    def values(self, block: Array, new: NewLatent) -> list[Expr]:
        """Return the elements of one block per record, made from new latent variables."""
        if self.is_multivariate:
            mean, factor = self._gaussian(block)
            z = [new() for _ in mean]
            if self._family == "MvStudentT":
                scale = apply(qf.student_scale, new(), self._parameter(0, block))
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
        shared, parts = new(), self._parameters()[1:]
        if len(parts) == 1:
            laws = [(Law(parts[0], shape, self._read), block * size + c) for c in range(size)]
        else:
            laws = [(Law(part, self._shape, self._read), block) for part in parts]
        return [expr.choose(chosen, dict(enumerate(law._quantile(i, shared) for law, i in laws)))]

    def scores(self, block: Array, values: Sequence[Expr]) -> list[Expr]:
        """Return a block's elements on the standard normal scale; none if they are classes."""
        if self.is_multivariate:
            z = algebra.whiten(*self._gaussian(block), values)
            if self._family == "MvNormal":
                return z
            return [
                apply(qf.normal, apply(qf.student_cdf, x, self._parameter(0, block))) for x in z
            ]
        if self.has_classes and not self._is_mixture:
            return []
        if self._family in ("Normal", "LogNormal", *STANDARD_FORMS):
            location, scale, *shape = self._location_scale(block)
            x = apply(np.log, values[0]) if self._family == "LogNormal" else values[0]
            x = (x - location) / scale
            return [
                apply(qf.normal, apply(STANDARD_FORMS[self._family][1], x, *shape)) if shape else x
            ]
        if self._family == "Censored":  # no value at a bound is any one normal's
            return []
        log_cdf = self._log_cdf(block, values[0])
        return [] if log_cdf is None else [apply(qf.normal, apply(np.exp, log_cdf))]

    def _parameters(self) -> list[Any]:
        node = self._rv.owner
        if self._is_mixture:
            return [v for v in node.inputs if hasattr(v, "dtype")]
        return list(node.op.dist_params(node))

    def _parameter(self, number: int, block: Array) -> Expr:
        batch = self._shape[:-1] if self.is_multivariate else self._shape
        return self._read(self._parameters()[number]).spread(batch, block)

    def _location_scale(self, index: Array) -> list[Expr]:
        """Return the location, the scale, and the parameters of the standardised distribution."""
        given = [self._parameter(i, index) for i in range(len(self._parameters()))]
        if self._family == "StudentT":
            return [*given[1:], given[0]]
        if self._family == "TruncatedNormal":
            return [*given[:2], *((bound - given[0]) / given[1] for bound in given[2:])]
        return given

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
        if self._family in ("Normal", "LogNormal", *STANDARD_FORMS):
            location, scale, *shape = self._location_scale(index)
            x = location + scale * (
                apply(STANDARD_FORMS[self._family][0], z, *shape) if shape else z
            )
            return apply(np.exp, x) if self._family == "LogNormal" else x
        if self._family == "DiracDelta":
            return self._parameter(0, index)
        if self._family == "Censored":
            return self._censored(index, z)
        if "Flat" not in self._family:
            probability, unknown = apply(qf.uniform, z), expr.latent(-1)
            if (quantile := self._through(pm.icdf, index, probability)) is not None:
                return quantile
            if (log_cdf := self._log_cdf(index, unknown)) is not None:
                inputs = algebra.latent_free_inputs([log_cdf])
                inverse = qf.Bisection(Program([log_cdf], [unknown, *inputs]))
                return apply(inverse, probability, *inputs)
        raise UnknownLawError(
            f"has a {self._family} distribution, with no known quantiles", ANOTHER_FAMILY
        )

    def _censored(self, index: Array, z: Expr) -> Expr:
        inner, *bounds = self._rv.owner.inputs[:3]
        lower, upper = (self._read(bound).spread(self._shape, index) for bound in bounds)
        return apply(np.clip, Law(inner, self._shape, self._read)._quantile(index, z), lower, upper)

    def _log_cdf(self, index: Array, x: Expr) -> Expr | None:
        if self._family == "Wald":  # PyMC 5 has this one wrong
            mean, shape, shift = (self._parameter(i, index) for i in range(3))
            return apply(qf.wald_log_cdf, x - shift, mean, shape)
        return self._through(pm.logcdf, index, x)

    @staticmethod
    def detached(rv: Any, read: Interpreter) -> tuple[Any, dict[Any, Any]]:
        """Return a variable with placeholders for its estimated parameters, and those by original.

        PyMC's rewrites copy the variables in the parameters, and a copy would be drawn afresh.
        """
        swaps: dict[Any, Any] = {}

        def rebuilt(variable: Any) -> Any:
            inputs = [replaced(given) for given in variable.owner.inputs]
            return variable.owner.clone_with_new_inputs(inputs).outputs[variable.index]

        def replaced(given: Any) -> Any:
            variables = read(given).variables
            if RANDOM_DRAW in variables:  # a generator, or a mixture's component
                return rebuilt(given) if given.owner else given
            return swaps.setdefault(given, given.type()) if variables else given

        return rebuilt(rv), swaps

    def _through(self, function: Callable[..., Any], index: Array, argument: Expr) -> Expr | None:
        """Return PyMC's own `icdf` or `logcdf` at an argument, if PyMC has it."""
        (rv, swaps), placeholder = self.detached(self._rv, self._read), self._rv.type()
        try:
            graph = function(rv, placeholder, warn_rvs=False)
        except NotImplementedError:
            return None
        stand_in = Tensor(np.full(self._shape, 0.5), lambda _: argument, frozenset([""]))
        bound = {new: self._read(old) for old, new in swaps.items()}
        result = self._read.binding(bound | {placeholder: stand_in, rv: stand_in})(graph).at(index)
        leaves = (getattr(node, "source", None) for node in expr.walk([result]))
        return (
            None
            if any({"", RANDOM_DRAW} & set(getattr(s, "variables", ())) for s in leaves)
            else result
        )
