"""Finding the cells of a summary that a report flags."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from ordcheck.checks.verdict import Verdict
from ordcheck.errors import OrdcheckError
from ordcheck.plots.text import cell_ends


def require_report(report: Any, optional: bool = False) -> None:
    """Refuse anything but the result of `check`."""
    if not isinstance(report, Verdict) and not (optional and report is None):
        raise OrdcheckError(f"report must be the result of check(), not {type(report).__name__}.")


def flagged_cells(means: xr.Dataset, report: Verdict) -> xr.DataArray:
    """Return where, among a summary's posterior means, the report's findings lie."""
    records, cells = report.fit.records, xr.zeros_like(means["sparse"])
    if records.response != means.attrs["response"]:
        raise OrdcheckError(
            f"The report is about {records.response!r}, and the plot about "
            f"{means.attrs['response']!r}."
        )
    for row in report.table[report.table["flagged"]].itertuples():
        if row.kind == "calibration":
            places = (
                [_nearest_bin(means, row.region["predicted"][0])] if "bin" in cells.dims else []
            )
        elif "bin" not in cells.dims and set(row.region) <= set(cells.dims):
            places = [_overlap(means, name, *ends) for name, ends in row.region.items()]
        else:
            places = []
        if places:
            found = _at_cutpoint(means, list(records.categories), row.cutpoint)
            for place in places:
                found = found & place
            cells = cells | found
    return cells & (means["n_records"] > 0)


def _nearest_bin(means: xr.Dataset, predicted: float) -> xr.DataArray:
    distance = abs(means["predicted"] - predicted)
    return distance == distance.min("bin")


def _overlap(means: xr.Dataset, dim: str, low: Any, high: Any) -> xr.DataArray:
    lower, upper = cell_ends(means, dim)
    if lower.dtype.kind not in "iufmM":
        return xr.DataArray(lower.astype(str) == str(low), dims=dim)
    inside = (lower <= high) & (upper >= low)
    if not inside.any() and means.attrs.get("smooth"):  # a smooth curve's points have no ends
        inside = np.arange(len(lower)) == np.abs(lower - low).argmin()
    return xr.DataArray(inside, dims=dim)


def _at_cutpoint(means: xr.Dataset, categories: list[Any], cutpoint: Any) -> xr.DataArray:
    """Select a cutpoint, or the two categories that it divides."""
    k = categories.index(cutpoint)
    for dim, count in ("cutpoint", 1), ("category", 2):
        if dim in means.dims:
            return means[dim].isin(categories[k : k + count])
    return xr.DataArray(True)
