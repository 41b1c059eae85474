"""Calibration curves, and residuals by time or covariate."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import xarray as xr

from ordcheck.diagnostics import ranking, strata
from ordcheck.diagnostics.cells import Settings, require_few_cells, summarise
from ordcheck.diagnostics.intervals import probability
from ordcheck.diagnostics.layout import KINDS, Layout
from ordcheck.diagnostics.run import Level, Options, Run, require_count
from ordcheck.errors import OrdcheckError, require_choice
from ordcheck.fit import Records
from ordcheck.formula.expr import Array
from ordcheck.integration.prediction import Prediction
from ordcheck.integration.randomness import Randomness, Seed

_SMOOTH_POINTS, _SMOOTH_WIDTH = 30, 0.1


def _settings(
    run: Run, by: Any, ci_prob: float | None, envelope_prob: float, seed: Seed
) -> Settings:
    """Check a summary's shared arguments."""
    probabilities = probability("ci_prob", ci_prob), probability("envelope_prob", envelope_prob)
    return Settings(*probabilities, Randomness.of(run.fit, seed, strata.as_names(by)))


def calibration(
    fit: Any,
    *,
    level: Level = None,
    bins: strata.Bins = 10,
    by: str | Sequence[str] | None = None,
    method: str = "bins",
    ci_prob: float | None = None,
    envelope_prob: float = 0.95,
    random_seed: Seed = None,
    **options: Unpack[Options],
) -> xr.Dataset:
    """Compare observed frequencies with predicted P(Y <= k), per cutpoint and per draw.

    Records are binned within each draw: pooling the draws first would bend the conditional curve
    of a correct model.

    Parameters
    ----------
    fit : Fit, InferenceData or DataTree
    level : str or sequence of str, optional
        By default conditional and marginal; sequential stands in for one that is refused.
    bins : int, sequence or mapping
        The number of bins of similar counts (ties are never split), or edges from 0 to 1. A
        mapping gives that under ``"bin"``, and bins for the variables in `by` under their names.
    by : str or sequence of str, optional
        Columns whose strata are calibrated separately.
    method : {"bins", "isotonic"}
        With ``"isotonic"``, ``observed`` is the isotonic regression of the outcomes on the
        predictions, averaged within each bin.
    ci_prob : float, optional
        The probability of ``credible`` and ``band``; by default ArviZ's ``stats.ci_prob``.
    envelope_prob : float
        The probability of ``simultaneous_band``.
    random_seed : int or numpy.random.Generator, optional
    **options
        See `Options`.

    Returns
    -------
    xarray.Dataset
        As from `residual_summary`, with a further dim ``bin``. Counts are means over draws.
    """
    require_choice("method", method, ("bins", "isotonic"))
    run = Run.of(fit, options)
    by_name: dict[str, Any] = dict(bins) if isinstance(bins, Mapping) else {"bin": bins}
    rule = _prediction_bins(by_name.pop("bin", 10))
    parts = strata.stratify(run.fit.records, by, by_name)
    layout = _calibration_layout(run.fit.records, parts, rule, isotonic=method == "isotonic")
    settings = _settings(run, by, ci_prob, envelope_prob, random_seed)
    result = run.over_levels(level, partial(summarise, run, layout, settings))
    if isinstance(rule, int):  # ties leave fewer bins
        counts = result["n_records"]
        result = result.isel(bin=counts.sum([dim for dim in counts.dims if dim != "bin"]) > 0)
    return result.transpose(..., "cutpoint", "bin", "ci_bound").assign_attrs(method=method)


def _calibration_layout(
    records: Records, parts: Sequence[strata.Stratum], rule: int | Array, *, isotonic: bool
) -> Layout:
    """Cut each stratum further, by each draw's predictions."""
    n_bins = rule if isinstance(rule, int) else len(rule) - 1
    stratum = strata.cell_numbers(parts, len(records))
    groups: dict[int, Array | slice] = {
        int(s): np.flatnonzero(stratum == s) if parts else slice(None)
        for s in np.unique(stratum[stratum >= 0])
    }

    def cells(prediction: Prediction) -> Array:
        cumulative = prediction.cumulative
        if not parts:
            return ranking.prediction_bins(cumulative, slice(None), rule)
        out = np.full(cumulative.swapaxes(1, 2).shape, -1, np.int32)
        for s, members in groups.items():
            out[..., members] = s * n_bins + ranking.prediction_bins(cumulative, members, rule)
        return out

    def refit(prediction: Prediction, counts: Array, *responses: Array) -> Array:
        out = np.zeros((len(responses), *counts.shape))
        for s, members in groups.items():
            own = slice(s * n_bins, (s + 1) * n_bins)
            fits = ranking.isotonic_fits(
                prediction.cumulative, members, counts[..., own], *responses
            )
            out[..., own] = [sums for sums, _ in fits]
        return out

    outer = Layout.fixed(records, parts, "cumulative")
    dims, coords = (*outer.dims, "bin"), outer.coords | {"bin": np.arange(n_bins)}
    return replace(outer, dims=dims, coords=coords, cells=cells, refit=refit if isotonic else None)


def _prediction_bins(bins: Any) -> int | Array:
    if not np.ndim(bins):
        require_count("bins", bins)
        return int(bins)
    edges = strata.checked_edges("the predictions", np.asarray(bins, dtype=float))
    if edges[0] > 0 or edges[-1] < 1:
        raise OrdcheckError("The bin edges of the predictions must run from 0 to 1.")
    return edges


def residual_summary(
    fit: Any,
    by: str | Sequence[str],
    *,
    level: Level = None,
    kind: str = "cumulative",
    bins: strata.Bins = None,
    smooth: bool | float = False,
    ci_prob: float | None = None,
    envelope_prob: float = 0.95,
    random_seed: Seed = None,
    **options: Unpack[Options],
) -> xr.Dataset:
    """Return mean residuals by time, by a covariate, or by several jointly.

    Parameters
    ----------
    fit : Fit, InferenceData or DataTree
    by : str or sequence of str
        Columns; each becomes a dim. A binned one is labelled by its mean in each bin, with the
        bins' ends in ``<name>_lower`` and ``<name>_upper``.
    kind : {"cumulative", "category", "quantile"}
        For ``"quantile"`` the randomization is averaged out, and ``predicted`` is 0.
    bins : int, sequence or mapping, optional
        A count or edges, or those by name. By default a variable with over 12 values gets 8 bins
        of similar counts. Records that lack a finite number or a date are left out. With `smooth`,
        it is for the other variables.
    smooth : bool or float
        Smooth along the first name in `by` with a Gaussian kernel, whose SD is this share of the
        variable's range (``True`` is 0.1). Counts are then sums of the kernel's weights.
    level, ci_prob, envelope_prob, random_seed, **options
        As for `calibration`.

    Returns
    -------
    xarray.Dataset
        ``observed``, ``predicted``, ``residual``
            Cell means per draw; NaN in an empty cell.
        ``credible``
            The posterior interval of the residual. It is not a test.
        ``band``
            The predictive interval of a replicate's residual, cell by cell.
        ``simultaneous_band``
            Where the posterior mean residual falls, in all of a level's cells at once, if the
            model is right.
        ``n_records``, ``n_subjects``, ``sparse``
            A cell is sparse with under 5 subjects, or under 5 records expected on either side.
        ``fitted_share``
            The share of the cell's variance that the model reproduces by construction.
    """
    require_choice("kind", kind, KINDS)
    run = Run.of(fit, options)
    records = run.fit.records
    if smooth:
        layout = _smooth_layout(run, strata.as_names(by), kind, bins, smooth)
    else:
        layout = Layout.fixed(records, strata.stratify(records, by, bins), kind)
    settings = _settings(run, by, ci_prob, envelope_prob, random_seed)
    result = run.over_levels(level, partial(summarise, run, layout, settings))
    return result.assign_attrs(smooth=float(_SMOOTH_WIDTH if smooth is True else smooth))


def _smooth_layout(
    run: Run, names: list[str], kind: str, bins: strata.Bins, smooth: bool | float
) -> Layout:
    """Cut the first variable finely, and blend the slices."""
    records, width = run.fit.records, _SMOOTH_WIDTH if smooth is True else smooth
    if not names or not strata.is_quantity(records.column(names[0])) or not width > 0:
        raise OrdcheckError("smooth needs a positive width, and numbers or dates first in by=.")
    along = bins.get(names[0]) if isinstance(bins, Mapping) else None if names[1:] else bins
    if along is not None:
        raise OrdcheckError(
            f"smooth= takes the place of bins along {names[0]!r}. Give one or the other; bins may "
            "still cut the other variables in by=."
        )
    (fine,) = strata.stratify(records, names[0], _SMOOTH_POINTS)
    others = strata.stratify(records, names[1:], bins)
    layout = Layout.fixed(records, [replace(fine, bounds=None), *others], kind)
    require_few_cells(run, layout)
    offsets = (fine.labels - fine.labels[0]).astype(float)
    distance = np.abs(offsets[:, None] - offsets) / (width * (offsets[-1] or 1))
    kernel = np.where(distance < 3, np.exp(-(distance**2) / 2), 0)
    return replace(layout, blend=np.kron(kernel, np.eye(layout.n_cells // len(fine))))
