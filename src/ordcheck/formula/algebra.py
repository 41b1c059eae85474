"""Finding the linear structure of an expression."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from ordcheck.formula.expr import (
    ONE,
    ZERO,
    Call,
    Expr,
    apply,
    is_call,
    latent,
    substitute,
    total,
    walk,
)

Function = TypeVar("Function", bound=Callable[..., Any])
_CORNERS = (np.maximum, np.minimum, np.fmax, np.fmin, np.absolute, np.fabs, np.clip)
_STEP_FUNCTIONS = {
    *(np.floor, np.ceil, np.trunc, np.rint, np.floor_divide, np.remainder, np.fmod),
    *(np.sign, np.signbit, np.copysign, np.heaviside, np.logical_not, np.arctan2),
}


def split(root: Expr, varies: Callable[[Expr], bool]) -> tuple[Expr, Expr, set[Expr]]:
    """Write an expression as a fixed part plus a part that is linear in some varying atoms.

    `varies` must hold for every node above one for which it holds. Returns the two parts and
    the atoms: the varying nodes that are not linear in their arguments.
    """
    parts: dict[Expr, tuple[Expr, Expr, frozenset[Expr]]] = {}
    for node in walk([root]):
        linear = _linear_arguments(node, varies)
        if not varies(node):
            parts[node] = node, ZERO, frozenset()
        elif not linear:
            parts[node] = ZERO, node, frozenset([node])
        else:
            assert isinstance(node, Call)
            fixed, varying = (
                apply(
                    node.function,
                    *(parts[a][:2][side] if i in linear else a for i, a in enumerate(node.args)),
                )
                for side in (0, 1)
            )
            atoms = frozenset[Expr]().union(*(parts[node.args[i]][2] for i in linear))
            parts[node] = fixed, varying, atoms
    fixed, varying, atoms = parts[root]
    return fixed, varying, set(atoms)


def _linear_arguments(node: Expr, varies: Callable[[Expr], bool]) -> Sequence[int]:
    """Return the positions of the arguments in which a call is linear, the others being fixed."""
    varying = [i for i, arg in enumerate(node.args) if varies(arg)]
    if is_call(node, np.add, np.subtract, np.negative):
        return range(len(node.args))
    if is_call(node, np.multiply) and len(varying) == 1:
        return varying
    if is_call(node, np.divide) and varying == [0]:
        return varying
    if is_call(node, np.where) and 0 not in varying:
        return (1, 2)
    return ()


def _peel(root: Expr, slot: int) -> tuple[Expr, Expr] | None:
    """Write `root = rest + coefficient * latent(slot)`, if no latent is in the coefficient."""
    variable = latent(slot)
    rest, part, atoms = split(root, lambda node: slot in node.latents)
    (coefficient,) = substitute([part], {variable: ONE})
    return (rest, coefficient) if atoms <= {variable} and not coefficient.latents else None


def peel_all(root: Expr, slots: Iterable[int]) -> tuple[Expr, dict[int, Expr]]:
    """Peel off every slot that enters linearly: return the rest, and their coefficients."""
    coefficients = {}
    for slot in slots:
        if parts := _peel(root, slot):
            root, coefficients[slot] = parts
    return root, coefficients


def continuous(function: Function) -> Function:
    """Mark a function of ours as free of jumps."""
    function.is_continuous = True  # type: ignore[attr-defined]
    return function


def may_jump(roots: Sequence[Expr], slots: frozenset[int]) -> bool:
    """Tell whether expressions are not known to be continuous in some latent variables."""

    def is_continuous(call: Call) -> bool:
        if call.function is np.where:
            return not call.args[0].latents & slots
        if isinstance(call.function, np.ufunc):
            return call.function not in _STEP_FUNCTIONS and "dd->?" not in call.function.types
        return call.function is np.clip or hasattr(call.function, "is_continuous")

    calls = (node for node in walk(roots) if isinstance(node, Call) and node.latents & slots)
    return not all(map(is_continuous, calls))


def may_bend(roots: Sequence[Expr], slots: frozenset[int]) -> bool:
    """Tell whether expressions have a corner in some latent variables, as a maximum does."""
    return any(is_call(node, *_CORNERS) and node.latents & slots for node in walk(roots))


def latent_free_inputs(roots: Sequence[Expr]) -> list[Expr]:
    """Return the largest parts of the roots that depend on no latent variable."""
    below = [arg for node in walk(roots) if node.latents for arg in node.args]
    return [node for node in dict.fromkeys([*below, *roots]) if not node.latents]


def cholesky(matrix: Sequence[Sequence[Expr]]) -> list[list[Expr]]:
    """Return the lower Cholesky factor of a covariance matrix."""
    factor = [[ZERO] * len(matrix) for _ in matrix]
    for i, row in enumerate(factor):
        for j in range(i + 1):
            left = matrix[i][j] - total(row[k] * factor[j][k] for k in range(j))
            row[j] = apply(np.sqrt, left) if i == j else left / factor[j][j]
    return factor


def correlate(
    mean: Sequence[Expr], factor: Sequence[Sequence[Expr]], z: Sequence[Expr]
) -> list[Expr]:
    """Return mean + factor @ z."""
    return [m + total(map(Expr.__mul__, row, z)) for m, row in zip(mean, factor, strict=True)]


def whiten(mean: Sequence[Expr], factor: Sequence[Sequence[Expr]], x: Sequence[Expr]) -> list[Expr]:
    """Return the z that `correlate` turns into x."""
    z: list[Expr] = []
    for i, row in enumerate(factor):
        z.append((x[i] - mean[i] - total(map(Expr.__mul__, row, z))) / row[i])
    return z
