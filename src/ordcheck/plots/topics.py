"""Choosing the plots that show a report's findings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ordcheck._typing import Seed
from ordcheck.checks.variables import tested_bins
from ordcheck.checks.verdict import Verdict, describe_causes, name_test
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
from ordcheck.plots.text import cell_ends
from ordcheck.plots.transitions import plot_transitions

_MOST_TOPICS = 4  # a page without findings shows the four usual plots
_MOST_CUTPOINTS = 5  # as many as fit across the page
_MOST_GROUPS = 4  # rows of panels
_BAND = 0.95  # like the other plots' bands
_FAINT = (
    "Drawn effects mostly repeat their assumed distribution, so the test sees more than this plot."
)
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
    """Return the causes in order, and then other plots while there are few."""
    table, topics = report.table[report.table["decides"]], []
    described = describe_causes(report)
    for cause, (title, *lines) in zip(report.causes.itertuples(), described, strict=True):
        is_lead = (table["check"] == cause.check) & (table["variable"] == cause.variable)
        topics.append(Topic(next(table[is_lead].itertuples()), title, lines))
    shown = {topic.plot for topic in topics}
    others = [x for x in _each_plot(table, report.fit.records.time) if x.plot not in shown]
    return [*topics, *others][:_MOST_TOPICS]


def _each_plot(table: pd.DataFrame, time: str | None) -> list[Topic]:
    """Return each plot with its strongest test: those flagged, the usual ones, and the rest."""
    strongest: dict[tuple[str, tuple[str, ...]], Topic] = {}
    for row in table[(table["df"] > 0) & (table["kind"] != "prior")].itertuples():
        topic = Topic(row, "", [f"{row.finding} Test: {name_test(row)}."])
        strongest.setdefault(topic.plot, replace(topic, title=_title(topic)))
    usual = [("residuals", (time,)), ("calibration", ()), ("dependence", ()), ("effects", ())]
    place = {plot: i for i, plot in enumerate(usual)}
    return sorted(
        strongest.values(), key=lambda x: (not x.row.flagged, place.get(x.plot, len(usual)))
    )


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
        result = serial_dependence(fit, ci_prob=_BAND, **keywords)
        return Picture(partial(plot_dependence, result), one_row)
    if kind == "transitions":
        result = serial_dependence(fit, by=fit.records.time, max_lag=1, ci_prob=_BAND, **keywords)
        return Picture(partial(plot_transitions, result), one_row)
    if kind == "effects":
        effects = effect_residuals(fit, **options).sel(effect=[row.variable])
        by = [name for name in fit.covariates if name in effects.coords][:2]
        height = _MARGINS + 1.2 * _PANEL_HEIGHT
        return Picture(partial(plot_effects, effects, by), height, _FAINT * row.flagged)
    # Only this finding is marked, since others may be about other cells.
    own = replace(report, table=report.table.loc[[row.Index]])
    if kind == "calibration":
        result, remark = _few_cutpoints(calibration(fit, **keywords), row)
        return Picture(partial(plot_calibration, result, report=own), one_row, remark)
    return _residuals(own, variables, row, keywords) if kind == "residuals" else None


def _residuals(
    report: Verdict, variables: Sequence[str], row: Any, keywords: dict[str, Any]
) -> Picture:
    """Compute the residuals in a finding's own cells, and keep a few groups with its own."""
    fit, (along, *groups) = report.fit, variables
    bins = {name: n for name in variables if (n := tested_bins(fit.records, name))}
    result, remark = _few_cutpoints(residual_summary(fit, variables, bins=bins, **keywords), row)
    for name in groups:
        is_own = cell_ends(result, name)[0].astype(str) == str(row.region[name][0])
        result = result.isel({name: _with_others([is_own.argmax()], len(is_own), _MOST_GROUPS)})
    rows = prod(result.sizes[name] for name in groups) if result.sizes["cutpoint"] > 1 else 1
    below = Axis.of(along, result[along].to_numpy()).room["below"]
    height = _MARGINS + rows * _PANEL_HEIGHT + below
    return Picture(partial(plot_residuals, result, report=report), height, remark)


def _few_cutpoints(result: xr.Dataset, row: Any) -> tuple[xr.Dataset, str]:
    """Keep a finding's cutpoints and as many more as fit across the page; say if some do not."""
    labels = result["cutpoint"].to_numpy().tolist()
    named = [labels.index(x) for x in (row.cutpoint, row.other_cutpoint) if x in labels]
    kept = _with_others(named, len(labels), _MOST_CUTPOINTS)
    remark = f"Showing {len(kept)} of {len(labels)} cutpoints." * (len(kept) < len(labels))
    return result.isel(cutpoint=kept), remark


def _with_others(named: list[Any], size: int, count: int) -> list[int]:
    """Add positions to some, each as far as can be from those so far, up to a count."""
    kept = list(named) or [size // 2]
    while len(kept) < min(count, size):
        kept.append(np.abs(np.arange(size)[:, None] - kept).min(axis=1).argmax())
    return sorted(kept)
