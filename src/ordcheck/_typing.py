"""The types that many modules share, and the reading of `Names`."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import xarray as xr
from numpy.typing import NDArray

Array = NDArray[Any]
Seed = int | np.random.Generator | None
Names = str | Sequence[str] | None
"""One name, several, or the default."""


class InferenceData(Protocol):
    """The container of ArviZ 0.x."""

    def groups(self) -> list[str]:
        """Return the names of the groups."""

    def __getitem__(self, name: str) -> xr.Dataset: ...


Container = InferenceData | xr.DataTree
"""What a sampler returns."""


def as_names(names: Names) -> list[str]:
    """Return one name, several or none as a list without repeats."""
    if names is None:
        return []
    return list(dict.fromkeys([names] if isinstance(names, str) else names))
