"""PyTensor's scalar operations as expressions; every value is a float, truth included."""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from importlib import import_module
from typing import Any

import numpy as np
from scipy import special

from ordcheck._typing import Array
from ordcheck.model.expressions import Expr, apply, is_call

_ON_TRUTH_VALUES = {
    "AND": np.logical_and,
    "OR": np.logical_or,
    "XOR": np.logical_xor,
    "Invert": np.logical_not,
    "Add": np.logical_or,
}


def as_number(truth: Array) -> Array:
    """Return 1.0 for true and 0.0 for false."""
    return np.asarray(truth != 0, dtype=float)


def _log1mexp(x: Array) -> Array:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _on_integers(function: Callable[..., Array], *arrays: Array) -> Array:
    return function(*(np.asarray(x).astype(np.int64) for x in arrays)).astype(float)


_FUNCTIONS: dict[str, Any] = {
    "Add": np.add,
    "Mul": np.multiply,
    "Sigmoid": special.expit,
    "Log1mexp": _log1mexp,
    "Clip": np.clip,
    "Pow": np.power,
    "Sqr": np.square,
    "Erfcinv": special.erfcinv,
    "BetaIncInv": special.betaincinv,
    "AND": partial(_on_integers, np.bitwise_and),
    "OR": partial(_on_integers, np.bitwise_or),
    "XOR": partial(_on_integers, np.bitwise_xor),
    "Invert": partial(_on_integers, np.invert),
}


def scalar_expression(op: Any, args: Sequence[Expr], dtype: str) -> Expr:
    """Return a scalar operation of expressions, given the dtype of its result."""
    name = type(op).__name__
    if name in ("Identity", "Second") or (name == "Cast" and dtype.startswith("float")):
        return args[-1]
    if name == "Cast":
        return apply(as_number if dtype == "bool" else np.trunc, args[0])
    if name == "Switch":
        condition = args[0].args[0] if is_call(args[0], as_number) else args[0]
        return apply(np.where, condition, *args[1:])
    if name == "Softplus":
        return apply(np.logaddexp, 0, args[0])
    function = (dtype == "bool" and _ON_TRUTH_VALUES.get(name)) or _function(op)
    if getattr(function, "nin", 0) == 2:
        result = reduce(lambda left, right: apply(function, left, right), args)
    else:
        result = apply(function, *args)
    return apply(as_number, result) if dtype == "bool" else result


@cache
def _function(op: Any) -> Any:
    if type(op).__name__ in _FUNCTIONS:
        return _FUNCTIONS[type(op).__name__]
    if specification := getattr(op, "nfunc_spec", None):
        module, _, name = specification[0].rpartition(".")
        return getattr(import_module(module or "numpy"), name)
    return np.vectorize(op.impl, otypes=[float])
