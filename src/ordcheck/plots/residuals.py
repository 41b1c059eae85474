"""Residuals, and observed against predicted proportions, by time or covariate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import xarray as xr

from ordcheck._typing import Array, Container, Names, Seed, as_names
from ordcheck.checks.verdict import Verdict
from ordcheck.diagnostics.analysis import Analysis, Options
from ordcheck.diagnostics.residual_summary import residual_summary
from ordcheck.diagnostics.strata import Bins
from ordcheck.errors import OrdcheckError, require_choice
from ordcheck.fit import Fit
from ordcheck.plots import facets, marks
from ordcheck.plots.flags import require_report
from ordcheck.plots.inputs import given, is_result, read_fit, result_of
from ordcheck.plots.style import caveat, font_size, ink
from ordcheck.plots.text import characters, percent


def plot_residuals(
    fit: Fit | Container | xr.Dataset,
    by: str | Sequence[str] | None = None,
    *,
    level: Names = None,
    kind: str | None = None,
    bins: Bins = None,
    smooth: bool | float | None = None,
    ci_prob: float | None = None,
    envelope_prob: float | None = None,
    random_seed: Seed = None,
    report: Verdict | None = None,
    overlay: bool | None = None,
    credible: bool = False,
    ax: Any = None,
    **options: Unpack[Options],
) -> Array:
    """Plot mean residuals by time or covariate, in their simultaneous band.

    A positive cumulative residual means more records at or below the cutpoint than predicted.
    The marks are those of `plot_calibration`.

    Parameters
    ----------
    fit : Fit, InferenceData, DataTree or xarray.Dataset
        A fit, or the result of `residual_summary`.
    by : str or sequence of str, optional
        The first column goes along x, and the others make panels. By default the fit's time.
    level, kind, bins, smooth, ci_prob, envelope_prob, random_seed, **options
        As for `residual_summary`.
    report, overlay, credible, ax
        As for `plot_calibration`.

    Returns
    -------
    numpy.ndarray of matplotlib.axes.Axes
        Laid out as by `plot_calibration`.
    """
    require_report(report, optional=True)
    keywords = given(by=by, level=level, kind=kind, bins=bins, smooth=smooth, ci_prob=ci_prob)
    keywords |= given(envelope_prob=envelope_prob, random_seed=random_seed, **options)
    if not is_result(fit):
        fit = read_fit(fit, keywords)
        keywords["by"] = as_names(by) or as_names(fit.records.time)
        keywords.setdefault("level", report and report.level)
    means, along = _means(fit, keywords, report)
    panels, credible = facets.Facets.of(means, along, overlay, ax), credible or bool(ci_prob)
    facets.draw_residuals(panels, credible)
    return panels.finish(facets.residual_label(means), facets.residual_limits(means, credible))


def plot_vpc(
    fit: Fit | Container | xr.Dataset,
    by: str | Sequence[str] | None = None,
    *,
    x: str | None = None,
    level: Names = None,
    kind: str | None = None,
    bins: Bins = None,
    smooth: bool | float | None = None,
    ci_prob: float | None = None,
    envelope_prob: float | None = None,
    random_seed: Seed = None,
    report: Verdict | None = None,
    ax: Any = None,
    **options: Unpack[Options],
) -> Array:
    """Plot a visual predictive check: observed proportions over time, in predictive bands.

    The shading is ``predicted`` plus ``band``. It holds cell by cell, so a correct model leaves
    some points outside it; only those outside the simultaneous band are ringed. If subjects leave
    early, each panel has the numbers still on study, and the legend the chance of leaving.

    Parameters
    ----------
    fit : Fit, InferenceData, DataTree or xarray.Dataset
        A fit, or the result of `residual_summary`, whose first variable goes along x.
    by : str or sequence of str, optional
        Columns whose groups make panels. If the fit has no time, the first goes along x.
    x : str, optional
        A column to go along x in place of the time, such as the dose.
    level : str or sequence of str, optional
        By default marginal, or on study where leaving depends on the responses. If neither can be
        had, another level is drawn, and the titles say so.
    kind : {"category", "cumulative"}, optional
        The proportion in each category (the default), or at or below each cutpoint.
    bins, smooth, ci_prob, envelope_prob, random_seed, **options
        As for `residual_summary`.
    report : Report, optional
        Points at what `check` flagged: at a cutpoint, or at the categories on both sides of it.
    ax
        As for `plot_calibration`.

    Returns
    -------
    numpy.ndarray of matplotlib.axes.Axes
        Laid out as by `plot_calibration`.
    """
    require_report(report, optional=True)
    keywords = given(by=by, level=level, kind=kind, bins=bins, smooth=smooth, ci_prob=ci_prob)
    keywords |= given(x=x, envelope_prob=envelope_prob, random_seed=random_seed, **options)
    if not is_result(fit):
        fit = read_fit(fit, keywords)
        require_choice("kind", keywords.setdefault("kind", "category"), ("category", "cumulative"))
        keywords["by"] = as_names([*as_names(keywords.pop("x", fit.records.time)), *as_names(by)])
        keywords["level"] = (
            Analysis.of(fit, {}).grouped_by(keywords["by"]).level_names(level, ["marginal"])
        )
    means, along = _means(fit, keywords, report)
    if means.attrs["kind"] == "quantile":
        raise OrdcheckError("Quantile residuals are not proportions: use plot_residuals.")
    levels = means["level"].to_numpy()  # several are named beside their rows
    panels = facets.Facets.of(
        means, along, False, ax, caveat(levels[0]) if len(levels) == 1 else ""
    )
    has_numbers = "n_on_study" in means
    for series in panels:
        _draw_proportions(series)
        if has_numbers:
            counts = series["n_on_study"]
            room = characters(panels.grid.panel_width, 0.72 * font_size()) // (
                len(str(counts.max())) + 2
            )
            marks.numbers(series.ax, series.x, counts, room, "subjects on study, at the foot")
    highest = (means["predicted"] + means["band"]).clip(max=1), means["observed"]
    top = max(float(values.max()) for values in highest) or 1.0
    dropout = means.attrs.get("dropout")
    limits = -(0.17 if has_numbers else 0.04) * top, 1.12 * top
    return panels.finish("proportion of records", limits, f"Dropout: {dropout}" if dropout else "")


def _means(fit: Any, keywords: dict[str, Any], report: Verdict | None) -> tuple[xr.Dataset, str]:
    """Return a summary's posterior means, and the variable that goes along x."""
    if not is_result(fit):
        if not keywords["by"]:
            raise OrdcheckError(
                "Nothing goes along x: name a column in by=, or pass time= to the reader."
            )
        kind = keywords.get("kind", "cumulative")
        facets.require_few_groups(fit, keywords["by"], keywords.get("bins"), kind, skip=1)
    means = facets.cell_means(result_of(fit, residual_summary, "residual", keywords), report)
    if "bin" in means.dims or not facets.stratum_dims(means):
        raise OrdcheckError(
            "This plot draws the result of residual_summary() by at least one variable. For that "
            "of calibration(), use plot_calibration."
        )
    return means, facets.stratum_dims(means)[0]


def _draw_proportions(s: facets.Series) -> None:
    what = f"{percent(s.cells.attrs['ci_prob'])} predictive band, pointwise"
    ends = (s["predicted"][:, None] + s["band"]).clip(0, 1)
    marks.band(s.ax, s.x, ends, s.look, what, s.box)
    marks.curve(s.ax, s.x, s["predicted"], s.look, "predicted", **(marks.DASHES if s.box else {}))
    marks.observations(s.ax, s.x, s["observed"], joined=not s.box)
    s.annotate(s["observed"], replace(s.look, colour=ink(), marker="o"))
