"""Dealing a summary's cells into panels: what the calibration, residual and VPC plots share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ordcheck._typing import Array
from ordcheck.checks.verdict import Verdict
from ordcheck.diagnostics import strata
from ordcheck.fit import Fit
from ordcheck.plots import marks
from ordcheck.plots.axis import Axis
from ordcheck.plots.flags import flagged_cells
from ordcheck.plots.grid import Grid, require_few_panels
from ordcheck.plots.inputs import each_level, posterior_mean
from ordcheck.plots.style import LOOKS, Look, distorted_levels, ink, look_of
from ordcheck.plots.text import cell_labels, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS, _OURS = ("cutpoint", "category"), ("level", "cutpoint", "category", "bin")
_MOST_SIDE_BY_SIDE = 24  # with more panels than this, the levels share them
_BOX = 0.6  # the width of a category's bands, as a share of the step between categories
_ROUNDING = 1e-9  # where the response is certain, the band has no width


def require_few_groups(fit: Fit, names: Sequence[str], bins: Any, kind: str, skip: int = 0) -> None:
    """Refuse too many panels before computing them; the first `skip` names make none."""
    by_name = {k: v for k, v in bins.items() if k != "bin"} if isinstance(bins, dict) else bins
    groups = strata.stratify(fit.records, names, by_name)[skip:]
    size = len(fit.records.categories)
    columns = {"cumulative": size - 1, "category": size}.get(kind, 1)
    require_few_panels(columns * prod(map(len, groups)))


def cell_means(result: xr.Dataset, report: Verdict | None) -> xr.Dataset:
    """Average a summary over its draws, and say which cells are ``outside`` and ``flagged``."""
    means = result.assign(posterior_mean(result[["observed", "predicted", "residual"]]))
    means = means.drop_vars(["chain", "draw"], errors="ignore")
    for name, values in result.coords.items():  # what was selected by a scalar still names panels
        is_end = str(name).endswith(("_lower", "_upper"))
        if not values.ndim and name in means.coords and not is_end:
            means = means.expand_dims(name, axis=-1)
    lower, upper = (means["simultaneous_band"].isel(ci_bound=i, drop=True) for i in (0, 1))
    outside = (means["residual"] < lower - _ROUNDING) | (means["residual"] > upper + _ROUNDING)
    outside &= ~means["level"].isin(distorted_levels(means))
    flagged = flagged_cells(means, report) if report else xr.zeros_like(outside)
    return means.assign(outside=outside, flagged=flagged).assign_attrs(
        flagged_by=f"flagged by the report ({report.level} level)" if report else ""
    )


def stratum_dims(means: xr.Dataset) -> list[str]:
    """Return the dims that came from ``by``, in its order."""
    return [str(dim) for dim in means["residual"].dims if dim not in _OURS]


def residual_label(means: xr.Dataset) -> str:
    """Say what a summary's residuals are."""
    quantile = means.attrs["kind"] == "quantile"
    return "mean quantile residual" if quantile else "observed \N{MINUS SIGN} predicted"


@dataclass(frozen=True)
class Series:
    """One level's cells in one panel."""

    ax: Axes
    cells: xr.Dataset
    look: Look
    x: Array
    box: float
    """The width of a cell's band if x holds labels, else 0."""

    def __getitem__(self, name: str) -> Array:
        return self.cells[name].to_numpy()

    def annotate(self, y: Array, look: Look) -> None:
        """Mark which of the drawn values are sparse, outside the band, or flagged."""
        prob = percent(self.cells.attrs["envelope_prob"])
        marks.hollow(self.ax, self.x, y, self["sparse"] & np.isfinite(y), look)
        marks.rings(self.ax, self.x, y, self["outside"], f"outside the {prob} simultaneous band")
        marks.pointers(self.ax, self.x, self["flagged"], self.cells.attrs["flagged_by"])


@dataclass(frozen=True)
class Facets:
    """A summary's posterior means, and the panels that they go in."""

    means: xr.Dataset
    axis: Axis | None
    """The variable along x, unless that is the prediction."""
    grid: Grid
    picks: list[dict[str, int]]
    """The cells of each panel."""

    @classmethod
    def of(
        cls, means: xr.Dataset, along: str, overlay: bool | None, ax: Any, subtitle: str = ""
    ) -> Facets:
        """Give cutpoints or categories the columns, and groups and levels the rows."""
        groups = [dim for dim in stratum_dims(means) if dim != along]
        across = [dim for dim in _COLUMNS if dim in means.dims]
        count = prod(means.sizes[dim] for dim in [*groups, *across, "level"])
        overlay = count > _MOST_SIDE_BY_SIDE if overlay is None else overlay
        require_few_panels(count // means.sizes["level"] if overlay else count)
        down = groups + ["level"] * (not overlay and means.sizes["level"] > 1)
        if down and all(means.sizes[dim] == 1 for dim in across):
            across, down = across + (groups or down), down[len(groups) :] if groups else []
        rows, columns = combinations(means, down), combinations(means, across, subtitle)
        axis = None if along == "bin" else Axis.of(along, means[along].to_numpy())
        room = axis.room if axis else {}
        grid = Grid.of(ax, [title for title, _ in rows], [title for title, _ in columns], **room)
        return cls(means, axis, grid, [a | b for (_, a), (_, b) in product(rows, columns)])

    def __iter__(self) -> Iterator[Series]:
        for ax, pick in zip(self.grid.axes.flat, self.picks, strict=True):
            levels = each_level(self.means.isel(pick))
            for i, (name, cells) in enumerate(levels.items()):
                if self.axis is None:
                    cells = cells.dropna("bin", subset=["predicted"]).sortby("predicted")
                    x, box = cells["predicted"].to_numpy(), 0.0
                else:
                    box = _BOX / len(levels) * bool(self.axis.ticks)
                    x = self.axis.x + box * (i - (len(levels) - 1) / 2)
                look = look_of(name, self.means)
                if len(levels) > 1 and not box:  # full fills would mix into a third level's colour
                    look = replace(look, fill=0.06)
                yield Series(ax, cells, look, x, box)

    def finish(self, y: str, limits: tuple[float, float], note: str = "") -> Array:
        """Set the axes and the legend, and return the panels."""
        for ax in self.grid.axes.flat:
            ax.set_ylim(limits)
            if self.axis:
                self.axis.dress(ax, self.grid.panel_width)
        self.grid.share(self.axis.label if self.axis else None, y)
        return self.grid.finish(note)


def combinations(
    means: xr.Dataset, dims: list[str], subtitle: str = ""
) -> list[tuple[str, dict[str, int]]]:
    """Return a title and the positions of each combination of some dims' cells."""
    labels = [
        [LOOKS[name].name for name in means[dim].to_numpy()]
        if dim == "level"
        else cell_labels(means, dim)
        for dim in dims
    ]
    return [
        (
            "\n".join(filter(None, [*map(list.__getitem__, labels, at), subtitle])),
            dict(zip(dims, at, strict=True)),
        )
        for at in np.ndindex(*map(len, labels))
    ]


def draw_residuals(facets: Facets, credible: bool, lifted: bool = False) -> None:
    """Draw mean residuals in their simultaneous band; `lifted` adds the prediction to both."""
    attrs, most = facets.means.attrs, float(facets.means["n_records"].max())
    what = "isotonic fit" if attrs.get("method") == "isotonic" else "posterior mean"
    band = f"{percent(attrs['envelope_prob'])} simultaneous band"
    for ax in facets.grid.axes.flat:
        (marks.diagonal if lifted else marks.zero_line)(ax)
    for s in facets:
        base = s["predicted"][:, None] * lifted
        y = base[:, 0] + s["residual"]
        marks.band(s.ax, s.x, base + s["simultaneous_band"], s.look, band, s.box)
        if attrs.get("smooth"):
            marks.curve(s.ax, s.x, y, s.look, f"smoothed {what}", gid="values")
        else:
            marks.points(s.ax, s.x, y, s.look, what, joined=not s.box)
        if credible:
            marks.whiskers(s.ax, s.x, base + s["credible"], s.look, attrs["ci_prob"])
        s.annotate(y, s.look)
        marks.support(s.ax, s.x, s["n_records"], most, ink() if facets.axis else s.look.colour)


def residual_limits(means: xr.Dataset, credible: bool) -> tuple[float, float]:
    """Return a range that holds every residual, and the bands of all but the sparse cells."""
    solid = means if means["sparse"].all() else means.where(~means["sparse"])
    parts = [means["residual"], solid["simultaneous_band"], *[solid["credible"]] * credible]
    reach = max(float(abs(part).fillna(0).max()) for part in parts) or 1.0
    return -reach * (1.1 + 2.5 * marks.SUPPORT_HEIGHT), reach * 1.2
