"""Following a formula that is plain arithmetic, so that it need not run through xarray."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.lib.mixins import NDArrayOperatorsMixin

from ordcheck.model import expressions as expr
from ordcheck.model.expressions import Expr


@dataclass(frozen=True, eq=False)
class Term(NDArrayOperatorsMixin):
    """A real number per draw and record, which remembers the arithmetic done to it."""

    node: Expr

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        plain = all(isinstance(x, Term | int | float | np.number) for x in operands)
        real = "d" * ufunc.nin + "->d" in ufunc.types and ufunc.signature is None
        if method != "__call__" or keywords or not plain or not real:
            return NotImplemented
        return Term(expr.apply(ufunc, *(getattr(x, "node", x) for x in operands)))

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("not plain arithmetic")

    __bool__ = __array__


@dataclass(frozen=True)
class Terms:
    """A variable with dims of its own, from which one element can be selected."""

    nodes: xr.DataArray

    def sel(self, *args: Any, **keywords: Any) -> Term | Terms:
        """Select by label."""
        return as_terms(self.nodes.sel(*args, **keywords))

    def isel(self, *args: Any, **keywords: Any) -> Term | Terms:
        """Select by position."""
        return as_terms(self.nodes.isel(*args, **keywords))


def as_terms(nodes: xr.DataArray) -> Term | Terms:
    """Wrap an array of expressions."""
    return Terms(nodes) if nodes.ndim else Term(nodes.item())


def follow(formula: Callable[[], Any]) -> Expr | None:
    """Return the expression that a formula makes of terms, unless it asks more of them."""
    try:
        result = formula()
    except (TypeError, AttributeError, ValueError, LookupError):
        return None
    return result.node if isinstance(result, Term) else None
