"""What the compiled kernels share."""

import numba
import numpy as np
from numpy.typing import ArrayLike

from ordcheck.formula.expr import Array

# Sums may be reordered, which lets loops use SIMD; infinities and NaN keep their meaning.
_FLAGS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
kernel = numba.njit(nogil=True, cache=True, no_cfunc_wrapper=True, **_FLAGS)
helper = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_FLAGS)
scalar = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **_FLAGS)


@scalar
def exp(x: float) -> float:
    """Return exp(x) by arithmetic alone, which, unlike the C library's, runs on SIMD lanes."""
    x = min(max(x, -700.0), 700.0) * (1 / 1024)
    y = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    for _ in range(10):
        y *= y
    return y


def dense(values: ArrayLike, shape: tuple[int, ...] | None = None, dtype: type = float) -> Array:
    """Return a contiguous, writable array, so that each kernel is compiled for one type only."""
    array = np.asarray(values)
    if shape is not None and array.shape != shape:
        array = np.broadcast_to(array, shape)
    return np.require(array, dtype, ["C", "W"])
