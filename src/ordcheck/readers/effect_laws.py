"""The distributions of effects that `from_arviz` can be told about."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ordcheck.errors import OrdcheckError
from ordcheck.formula.algebra import cholesky
from ordcheck.formula.expr import ZERO, Array, Expr

Quantity = str | float | Callable[[Any], Any]
Reader = Callable[[Quantity], Array]
Gaussian = tuple[list[Expr], list[list[Expr]]]


@dataclass(frozen=True)
class Normal:
    """Independent normal effects, for ``random_effects`` in `from_arviz`.

    Parameters
    ----------
    sd, mean : str, float or callable
        The name of a posterior variable, a number, or a formula ``lambda v: ...`` of posterior
        variables and columns that are constant within a subject.
    """

    sd: Quantity
    mean: Quantity = 0.0

    def gaussian(self, read: Reader, size: int) -> Gaussian:
        """Return the means and the Cholesky factor as expressions, for the reader."""
        sd = _shaped(read, self.sd, "sd", size)
        factor = [[sd[i] if i == j else ZERO for j in range(size)] for i in range(size)]
        return _shaped(read, self.mean, "mean", size), factor


@dataclass(frozen=True, kw_only=True)
class MvNormal:
    """Correlated normal effects, for ``random_effects`` in `from_arviz`.

    Give ``chol``, or ``cov``, or both ``sd`` and ``corr``; each as for `Normal`.

    Parameters
    ----------
    chol : optional
        The lower Cholesky factor of the covariance: a matrix, or packed as PyMC stores it.
    cov : optional
        The covariance matrix.
    sd, corr : optional
        The standard deviations, and the correlation matrix (for two effects, or the correlation).
    mean : optional
        The means, zero by default.
    """

    chol: Quantity | None = None
    cov: Quantity | None = None
    sd: Quantity | None = None
    corr: Quantity | None = None
    mean: Quantity = 0.0

    def gaussian(self, read: Reader, size: int) -> Gaussian:
        """Return the means and the Cholesky factor as expressions, for the reader."""
        mean = _shaped(read, self.mean, "mean", size)
        match self.chol, self.cov, self.sd, self.corr:
            case chol, None, None, None if chol is not None:
                factor = _matrix(read(chol), "chol", size)
                return mean, cholesky((factor @ factor.T).tolist())
            case None, cov, None, None if cov is not None:
                return mean, cholesky(_matrix(read(cov), "cov", size).tolist())
            case None, None, sd, corr if sd is not None and corr is not None:
                scales = np.array(_shaped(read, sd, "sd", size))
                matrix = _matrix(read(corr), "corr", size) * np.outer(scales, scales)
                return mean, cholesky(matrix.tolist())
        raise OrdcheckError("MvNormal needs exactly one of chol=, cov=, or sd= with corr=.")


def _shaped(read: Reader, quantity: Quantity, role: str, size: int) -> list[Expr]:
    values = read(quantity)
    if values.shape not in ((), (size,)):
        raise OrdcheckError(
            f"The {role} of an effect has shape {values.shape}, but there are {size} components. "
            "Select by record in a formula, as in lambda v: v.sd.sel(arm=v.arm)."
        )
    return list(np.broadcast_to(values, size))


def _matrix(values: Array, role: str, size: int) -> Array:
    if values.shape == (size, size):
        return values
    matrix = np.full((size, size), ZERO)
    if role == "chol" and values.shape == (size * (size + 1) // 2,):
        matrix[np.tril_indices(size)] = values
        return matrix
    if role == "corr" and size == 2 and values.size == 1:
        return np.array([[ZERO + 1, values.item()], [values.item(), ZERO + 1]])
    raise OrdcheckError(f"The {role} of {size} effects has shape {values.shape}.")
