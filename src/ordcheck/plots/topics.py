"""Choosing the plots that show a report's findings."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ordcheck._typing import Seed
from ordcheck.checks.variables import tested_bins
from ordcheck.checks.verdict import Verdict
from ordcheck.diagnostics.analysis import Options
from ordcheck.diagnostics.calibration import calibration
from ordcheck.diagnostics.dependence import serial_dependence
from ordcheck.diagnostics.effects import effect_residuals
from ordcheck.diagnostics.residual_summary import residual_summary
from ordcheck.plots.axis import Axis
from ordcheck.plots.calibration import plot_calibration
from ordcheck.plots.dependence import plot_dependence
from ordcheck.plots.effects import plot_effects
from ordcheck.plots.residuals import plot_residuals

_LEAST_TOPICS = 4  # a page without findings still shows the four usual plots
_MOST_CUTPOINTS = 5  # as many as fit across the page
_PANEL_HEIGHT, _MARGINS = 1.55, 1.25  # inches


@dataclass(frozen=True)
class Topic:
    """The tests that one plot illustrates, strongest first."""

    name: str
    variables: tuple[str, ...]
    rows: pd.DataFrame

    @property
    def flagged(self) -> bool:
        """Whether any of the tests found misfit."""
        return bool(self.rows["flagged"].any())

    @property
    def shown(self) -> pd.DataFrame:
        """The flagged tests, or else the strongest."""
        return self.rows[self.rows["flagged"]] if self.flagged else self.rows[:1]


@dataclass(frozen=True)
class Picture:
    """A plot that is computed, and waits for a place on the page."""

    draw: Callable[..., Any]
    height: float
    remark: str = ""


def topics_of(report: Verdict) -> list[Topic]:
    """Return all that was flagged, strongest first, and then the usual plots while few."""
    table = report.table
    table = table[table["decides"] & ((table["df"] > 0) | table["flagged"])]
    members: dict[tuple[str, tuple[str, ...]], list[Any]] = {}
    for row in table.sort_values("pvalue", kind="stable").itertuples():
        by_variable = row.kind in ("time", "covariate", "proportional odds")
        key = ("residuals", tuple(row.region)) if by_variable else (row.kind, ())
        members.setdefault(key, []).append(row.Index)
    found = [Topic(*key, table.loc[rows]) for key, rows in members.items()]
    time = report.fit.records.time
    usual = [("residuals", (time,)), ("calibration", ()), ("dependence", ()), ("effects", ())]
    place = {key: i for i, key in enumerate(usual)}
    flagged = [topic for topic in found if topic.flagged]
    others = sorted(
        (topic for topic in found if not topic.flagged),
        key=lambda topic: place.get((topic.name, topic.variables), len(usual)),
    )
    return flagged + others[: max(_LEAST_TOPICS - len(flagged), 0)]


def picture_of(report: Verdict, topic: Topic, seed: Seed, options: Options) -> Picture | None:
    """Compute the plot of a topic, if it has one."""
    fit, one_row = report.fit, _PANEL_HEIGHT + _MARGINS
    keywords: dict[str, Any] = {"level": report.level, "random_seed": seed, **options}
    if topic.name == "dependence":
        return Picture(partial(plot_dependence, serial_dependence(fit, **keywords)), one_row)
    if topic.name == "effects":
        effects = effect_residuals(fit, **options).sel(effect=topic.shown["variable"].tolist())
        height = _MARGINS + 1.2 * _PANEL_HEIGHT * effects.sizes["effect"]
        by = [name for name in fit.covariates if name in effects.coords][:2]
        return Picture(partial(plot_effects, effects, by), height)
    if topic.name == "calibration":
        result, remark = _near_findings(calibration(fit, **keywords), topic)
        return Picture(partial(plot_calibration, result, report=report), one_row, remark)
    if topic.name != "residuals":
        return None
    along, *groups = topic.variables
    bins = {name: n for name in topic.variables if (n := tested_bins(fit.records, name))}
    result, remark = _near_findings(
        residual_summary(fit, topic.variables, bins=bins, **keywords), topic
    )
    rows = prod(result.sizes[name] for name in groups) if result.sizes["cutpoint"] > 1 else 1
    below = Axis.of(along, result[along].to_numpy()).room["below"]
    height = _MARGINS + rows * _PANEL_HEIGHT + below
    return Picture(partial(plot_residuals, result, report=report), height, remark)


def _near_findings(result: xr.Dataset, topic: Topic) -> tuple[xr.Dataset, str]:
    """Keep the cutpoints that fit across the page, and say so if some do not."""
    labels = result["cutpoint"].to_numpy().tolist()
    if len(labels) <= _MOST_CUTPOINTS:
        return result, ""
    named = [labels.index(cutpoint) for cutpoint in topic.shown["cutpoint"][:_MOST_CUTPOINTS]]
    distance = np.abs(np.arange(len(labels))[:, None] - named).min(axis=1)
    kept = np.sort(distance.argsort(kind="stable")[:_MOST_CUTPOINTS])
    return result.isel(cutpoint=kept), f"Showing {len(kept)} of {len(labels)} cutpoints."
