"""What a summary averages, and over which cells."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from ordcheck.diagnostics import quantiles, strata
from ordcheck.diagnostics.intervals import BOUNDS
from ordcheck.fit import Records
from ordcheck.formula.expr import Array
from ordcheck.integration.prediction import Prediction

KINDS = {"cumulative": "cutpoint", "category": "category", "quantile": None}


def at_or_below(n_categories: int) -> Array:
    """Return I(y <= k) as a table (category, cutpoint)."""
    return np.triu(np.ones((n_categories, n_categories - 1)))


@dataclass(frozen=True)
class Layout:
    """Cells, each with a column per cutpoint or category, or one for the quantile residual."""

    kind: str
    categories: Array
    dims: tuple[str, ...]
    coords: dict[str, Any]
    cells: Callable[[Prediction], Array]
    """Returns cell numbers that broadcast to (draw, column, record); -1 is no cell."""
    blend: Array | None = None
    """(cell, cell): weights that smooth the cells."""
    refit: Callable[..., Array] | None = None
    """Returns the cells' sums of smoothed outcomes, given predictions, counts and responses."""

    @classmethod
    def fixed(cls, records: Records, parts: Sequence[strata.Stratum], kind: str) -> Layout:
        """Return the layout of strata, which are the same at every draw."""
        cells = strata.cell_numbers(parts, len(records))[None, None].astype(np.int32)
        coords = {name: values for part in parts for name, values in part.coords.items()}
        dims = tuple(part.name for part in parts)
        return cls(kind, np.asarray(records.categories), dims, coords, lambda _: cells)

    @property
    def shape(self) -> tuple[int, ...]:
        """The lengths of the cells' dims."""
        return tuple(len(self.coords[dim]) for dim in self.dims)

    @property
    def n_cells(self) -> int:
        """The number of cells."""
        return int(np.prod(self.shape))

    @property
    def outcomes(self) -> Array:
        """(category, column): what a response counts for; a quantile residual is not so fixed."""
        size = len(self.categories)
        if self.kind == "quantile":
            return np.zeros((size, 1))
        return at_or_below(size) if self.kind == "cumulative" else np.eye(size)

    @property
    def by_prediction(self) -> bool:
        """Whether the cells are bins of predictions, which change from draw to draw."""
        return "bin" in self.dims

    @property
    def blending(self) -> Any:
        """The sparse matrix that blends the cells of all columns."""
        blend = sparse.eye_array(self.n_cells) if self.blend is None else self.blend
        return sparse.kron(sparse.eye_array(self.n_columns), blend, format="csr")

    @property
    def n_columns(self) -> int:
        """The number of columns."""
        return self.outcomes.shape[1]

    def predicted(self, prediction: Prediction) -> Array:
        """Return the expected outcomes, (draw, record, column)."""
        if self.kind == "quantile":
            return np.zeros((*prediction.cumulative.shape[:2], 1))
        return prediction.cumulative if self.kind == "cumulative" else prediction.categories

    def residuals(self, prediction: Prediction, y: Array | int) -> Array:
        """Return the residuals of some responses, (draw, record, column)."""
        if self.kind != "quantile":
            return self.outcomes[y] - self.predicted(prediction)
        other = Prediction(np.asarray(y), prediction.cumulative, prediction.exact_logs)
        return quantiles.expected_normal_score(other)[..., None]

    def label(
        self, values: Array, before: tuple[str, ...] = (), after: tuple[str, ...] = ()
    ) -> xr.Variable:
        """Name the axes of an array (*before, column and cell, *after)."""
        column, lead = KINDS[self.kind], values.shape[: len(before)]
        full = values.reshape(*lead, self.n_columns, *self.shape, *values.shape[len(before) + 1 :])
        array = xr.Variable((*before, column or "_", *self.dims, *after), full)
        return array.transpose(*before, *self.dims, ...) if column else array.squeeze("_")

    @property
    def all_coords(self) -> dict[str, Any]:
        """The coordinates of the cells, the columns and the bounds."""
        column = KINDS[self.kind]
        own = {column: self.categories[: self.n_columns]} if column else {}
        return self.coords | own | {"ci_bound": BOUNDS}
