"""Choosing the plots that show a report's findings."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from ordcheck._typing import Seed
from ordcheck.checks.variables import tested_bins
from ordcheck.checks.verdict import Verdict, name_test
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
from ordcheck.plots.transitions import plot_transitions

_MOST_TOPICS = 4  # a page without findings shows the four usual plots
_MOST_CUTPOINTS = 5  # as many as fit across the page
_PANEL_HEIGHT, _MARGINS = 1.55, 1.25  # inches


@dataclass(frozen=True)
class Topic:
    """A test that one plot illustrates, with the lines that go above it."""

    row: Any
    title: str
    lines: list[str]

    @property
    def plot(self) -> tuple[str, tuple[str, ...]]:
        """The kind of plot, and its variables."""
        if self.row.region and self.row.kind != "calibration":
            return "residuals", tuple(self.row.region)
        return {"link": "calibration", "prior": "calibration"}.get(self.row.kind, self.row.kind), ()


@dataclass(frozen=True)
class Picture:
    """A plot that is computed, and waits for a place on the page."""

    draw: Callable[..., Any]
    height: float
    remark: str = ""


def topics_of(report: Verdict) -> list[Topic]:
    """Return the causes in order, and then the usual plots while there are few."""
    table, topics = report.table[report.table["decides"]], []
    for cause, (title, *lines) in zip(report.causes.itertuples(), report.findings(), strict=True):
        is_lead = (table["check"] == cause.check) & (table["variable"] == cause.variable)
        topics.append(Topic(next(table[is_lead].itertuples()), title, lines))

    time = report.fit.records.time
    usual = [("residuals", (time,)), ("calibration", ()), ("dependence", ()), ("effects", ())]
    strongest: dict[tuple[str, tuple[str, ...]], Topic] = {}
    for row in table[(table["df"] > 0) & (table["kind"] != "prior")].itertuples():
        topic = Topic(row, "", [f"{row.finding} [{name_test(row)}]"])
        strongest.setdefault(topic.plot, topic)
    shown = {topic.plot for topic in topics}
    for plot in dict.fromkeys([*usual, *strongest]):
        if plot in strongest and plot not in shown and len(topics) < _MOST_TOPICS:
            topics.append(replace(strongest[plot], title=_title(strongest[plot])))
    return topics


def _title(topic: Topic) -> str:
    kind, variables = topic.plot
    name = {"dependence": "serial dependence"}.get(kind, kind)
    by = f" by {' and '.join(variables)}" * bool(variables)
    return f"{'Also flagged' if topic.row.flagged else 'Not flagged'}: {name}{by}"


def picture_of(report: Verdict, topic: Topic, seed: Seed, options: Options) -> Picture | None:
    """Compute the plot of a topic, if it has one."""
    fit, one_row = report.fit, _PANEL_HEIGHT + _MARGINS
    keywords: dict[str, Any] = {"level": report.level, "random_seed": seed, **options}
    (kind, variables), row = topic.plot, topic.row
    if kind == "dependence":
        return Picture(partial(plot_dependence, serial_dependence(fit, **keywords)), one_row)
    if kind == "transitions":
        result = serial_dependence(fit, by=fit.records.time, max_lag=1, **keywords)
        return Picture(partial(plot_transitions, result), one_row)
    if kind == "effects":
        effects = effect_residuals(fit, **options).sel(effect=[row.variable])
        by = [name for name in fit.covariates if name in effects.coords][:2]
        return Picture(partial(plot_effects, effects, by), _MARGINS + 1.2 * _PANEL_HEIGHT)
    # Only this finding is marked, since others may be about other cells.
    own = replace(report, table=report.table.loc[[row.Index]])
    if kind == "calibration":
        result, remark = _near(calibration(fit, **keywords), row.cutpoint)
        return Picture(partial(plot_calibration, result, report=own), one_row, remark)
    if kind != "residuals":
        return None
    along, *groups = variables
    bins = {name: n for name in variables if (n := tested_bins(fit.records, name))}
    result, remark = _near(residual_summary(fit, variables, bins=bins, **keywords), row.cutpoint)
    rows = prod(result.sizes[name] for name in groups) if result.sizes["cutpoint"] > 1 else 1
    below = Axis.of(along, result[along].to_numpy()).room["below"]
    height = _MARGINS + rows * _PANEL_HEIGHT + below
    return Picture(partial(plot_residuals, result, report=own), height, remark)


def _near(result: xr.Dataset, cutpoint: Any) -> tuple[xr.Dataset, str]:
    """Keep the cutpoints around one that fit across the page, and say so if some do not."""
    labels = result["cutpoint"].to_numpy().tolist()
    if len(labels) <= _MOST_CUTPOINTS:
        return result, ""
    middle = labels.index(cutpoint) if cutpoint in labels else len(labels) // 2
    kept = np.sort(np.abs(np.arange(len(labels)) - middle).argsort(kind="stable")[:_MOST_CUTPOINTS])
    return result.isel(cutpoint=kept), f"Showing {len(kept)} of {len(labels)} cutpoints."
