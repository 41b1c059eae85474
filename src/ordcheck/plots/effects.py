"""The plot of the subjects' effects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from ordcheck._typing import Array, Container, as_names
from ordcheck.diagnostics.analysis import Options
from ordcheck.diagnostics.ecdf import envelope
from ordcheck.diagnostics.effects import effect_residuals
from ordcheck.diagnostics.stored import IN_MODEL, upgraded_effects
from ordcheck.diagnostics.strata import MAX_LEVELS
from ordcheck.errors import OrdcheckError, listing
from ordcheck.fit import Fit
from ordcheck.plots import marks
from ordcheck.plots.axis import Axis
from ordcheck.plots.grid import Grid
from ordcheck.plots.inputs import given, result_of, stacked_draws
from ordcheck.plots.style import LOOKS, ink
from ordcheck.plots.text import LITERAL, percent
from ordcheck.stats.intervals import interval, probability

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LOOK = LOOKS["conditional"]
_MOST_RANKS = 200  # more points would not show in a Q-Q curve
_REPLICATES = 10_000  # fixes a 95% envelope's coverage to about 0.2 points
_GOLDEN = (5**0.5 - 1) / 2


def plot_effects(
    fit: Fit | Container | xr.DataArray | xr.Dataset,
    by: str | Sequence[str] | None = None,
    *,
    ci_prob: float | None = None,
    envelope_prob: float = 0.95,
    ax: Any = None,
    **options: Unpack[Options],
) -> Array:
    """Plot each effect's normal Q-Q curves across draws, and its values by subject covariates.

    If the model is right, one draw's effects are independent standard normals whatever the
    shrinkage, and the envelope holds their whole curve. The subjects' posterior means, which are
    shown against the covariates, are shrunk towards zero.

    Parameters
    ----------
    fit : Fit, InferenceData, DataTree or xarray.DataArray
        A fit, or the result of `effect_residuals`.
    by : str or sequence of str, optional
        Columns that are constant within each subject. By default those that the model uses;
        ``[]`` for none.
    ci_prob : float, optional
        The probability of each subject's credible interval, in the covariates' panels.
    envelope_prob : float
        The probability of the Q-Q envelope.
    ax
        As for `plot_calibration`.
    **options
        See `Options`.

    Returns
    -------
    numpy.ndarray of matplotlib.axes.Axes
        A row for each effect. The first column is the Q-Q plot, and the others the covariates.
    """
    envelope_prob = probability("envelope_prob", envelope_prob)
    if isinstance(fit, xr.Dataset) and "effect_residual" in fit:  # as `load_dataset` returns it
        fit = fit.set_coords(list(fit.keys() - {"effect_residual"}))["effect_residual"]
    result = upgraded_effects(result_of(fit, effect_residuals, "effect", given(**options)))
    if "draw" not in result.coords:
        raise OrdcheckError(
            "These effects have no draws. Their posterior means are shrunk, and would fall outside "
            "the envelope of a correct model; pass the result of effect_residuals() as it is."
        )
    result = result if "effect" in result.dims else result.expand_dims("effect")
    axes = _covariate_axes(result, by)
    if ci_prob is not None and not axes:
        raise OrdcheckError("ci_prob has no effect without covariates: name some in by=.")
    ci_prob = probability("ci_prob", ci_prob) if axes else 0.0
    below = max((axis.room["below"] for axis in axes), default=0)
    rows = result["effect"].to_numpy().tolist()
    grid = Grid.of(ax, rows, [""] * (1 + len(axes)), width=3.0, height=2.5, below=below)
    for i, (first, *others) in enumerate(grid.axes):
        draws = stacked_draws(result.isel(effect=i))
        present = ~np.isnan(draws).any(axis=0)
        _draw_qq(first, draws[:, present], envelope_prob)
        for one, axis in zip(others, axes, strict=True):
            _draw_against(one, axis, draws, ci_prob)
            axis.dress(one, grid.panel_width)
            one.set_xlabel(grid.fitted(axis.label), **LITERAL)
    grid.share(y="standardised effect")
    return grid.finish()


def _covariate_axes(result: xr.DataArray, by: str | Sequence[str] | None) -> list[Axis]:
    known = [str(k) for k, v in result.coords.items() if v.dims == ("subject",) and k != "subject"]
    used = [name for name in known if result[name].attrs[IN_MODEL]]
    names = used if by is None else as_names(by)
    if unknown := [name for name in names if name not in known]:
        raise OrdcheckError(
            f"by names {listing(unknown)}, but the columns that are constant within each subject "
            f"are: {listing(known, 20)}."
        )
    columns = {name: result[name].to_numpy() for name in names}
    return [
        (Axis.of if len(pd.unique(values)) > MAX_LEVELS else Axis.of_labels)(name, values)
        for name, values in columns.items()
    ]


def normal_envelope(size: int, ranks: Array, prob: float) -> Array:
    """Return the band that holds all of some order statistics (from 1) of a normal sample."""
    # Uniform order statistics are ratios of sums of gamma spacings. The seed is fixed, as the
    # band is a constant of its arguments.
    spacings = np.diff(ranks, prepend=0, append=size + 1)
    sums = (
        np.random.default_rng(0).gamma(spacings, size=(_REPLICATES, len(spacings))).cumsum(axis=1)
    )
    return envelope(ndtri(sums[:, :-1] / sums[:, -1:]), prob)


def _draw_qq(ax: Axes, draws: Array, prob: float) -> None:
    size = draws.shape[1]
    ranks = np.arange(1, size + 1)
    normal = ndtri((ranks - 0.375) / (size + 0.25))
    if size > _MOST_RANKS:
        kept = np.unique(normal.searchsorted(np.linspace(normal[0], normal[-1], _MOST_RANKS)))
        ranks, normal = ranks[kept], normal[kept]
    ordered = np.sort(draws, axis=1)[:, ranks - 1]
    marks.diagonal(ax)
    what = f"{percent(prob)} simultaneous envelope of a draw"
    marks.band(ax, normal, normal_envelope(size, ranks, prob), _LOOK, what)
    marks.some_draws(ax, normal, ordered, _LOOK)
    marks.curve(ax, normal, ordered.mean(axis=0), _LOOK, "mean of the sorted draws", linewidth=2)
    ax.set_xlabel("standard normal quantile")


def _draw_against(ax: Axes, axis: Axis, draws: Array, prob: float) -> None:
    x, means = axis.x, draws.mean(axis=0)
    if axis.ticks:
        groups = pd.Series(means).groupby(x).mean()
        style = {"colors": ink(), "zorder": 3, "label": "group mean", "gid": "groups"}
        ax.hlines(groups, groups.index - 0.38, groups.index + 0.38, **style)
        x = x + 0.6 * (np.arange(len(x)) * _GOLDEN % 1 - 0.5)  # spreads a group's subjects evenly
    marks.zero_line(ax)
    marks.whiskers(ax, x, interval(draws, prob), _LOOK, prob, alpha=0.25)
    marks.points(ax, x, means, _LOOK, "subject's posterior mean", joined=False)
