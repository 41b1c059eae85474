"""The types that many modules share."""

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
