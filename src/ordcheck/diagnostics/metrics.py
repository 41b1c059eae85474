"""Scores and calibration statistics per draw, and the levels side by side."""

from __future__ import annotations

from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd
import xarray as xr

from ordcheck.diagnostics import cell_kernels, ranking
from ordcheck.diagnostics.intervals import interval, probability
from ordcheck.diagnostics.layout import at_or_below
from ordcheck.diagnostics.recalibration import logistic_recalibration
from ordcheck.diagnostics.run import SAMPLE_DIMS, Level, Options, Run, require_count
from ordcheck.formula.expr import Array
from ordcheck.formula.program import Block
from ordcheck.integration.prediction import Prediction, Predictor

BY_KNOWLEDGE = ("conditional", "held_out", "sequential", "marginal")
"""The levels, from the one that has seen most of a subject's records to the least."""
_COMPARED = ("brier", "rps", "log_score", "calibration_error")


def _scores(prediction: Prediction, bins: int) -> dict[str, Array]:
    cumulative = prediction.cumulative
    draws, size, width = cumulative.shape
    outcomes = at_or_below(width + 1)
    totals = np.zeros((draws, width, bins, 4))
    y = np.tile(prediction.y, (1, draws, 1))
    cells = ranking.prediction_bins(cumulative, slice(None), bins)
    cell_kernels.add_up(cells, outcomes, y, cumulative, totals)
    residual = outcomes[prediction.y] - cumulative
    brier = np.einsum("dik,dik->dk", residual, residual) / size
    return {
        "brier": brier,
        "calibration_error": np.abs(totals[..., 2] - totals[..., 1]).sum(axis=-1) / size,
        "rps": brier.sum(axis=1),
        "log_score": -prediction.log_observed().mean(axis=1),
    }


def _details(prediction: Prediction, brier: Array) -> dict[str, Array]:
    below = prediction.y <= np.arange(prediction.cumulative.shape[2])[:, None]
    size, one_bin = len(prediction.y), np.zeros((*brier.shape, 1))
    best = (
        ranking.isotonic_fits(prediction.cumulative, slice(None), one_bin, prediction.y)[0][1]
        / size
    )
    uncertainty = np.broadcast_to(below.var(axis=1), brier.shape)
    intercept, slope = logistic_recalibration(prediction.cumulative, below)
    return {
        "intercept": intercept,
        "slope": slope,
        "miscalibration": brier - best,
        "discrimination": uncertainty - best,
        "uncertainty": uncertainty,
    }


def _block_metrics(
    predictor: Predictor, bins: int, detailed: bool, block: Block
) -> dict[str, Array]:
    prediction = predictor.predict(block)
    scores = _scores(prediction, bins)
    return scores | _details(prediction, scores["brier"]) if detailed else scores


def _metrics(run: Run, bins: int, detailed: bool, level: str) -> xr.Dataset:
    require_count("bins", bins)
    predictor = run.predictor(level)
    compute = partial(_block_metrics, predictor, bins, detailed)
    blocks = list(run.stream(compute, predictor.cost, f"{level} scores"))
    joined = {name: run.by_chain(np.concatenate([b[name] for b in blocks])) for name in blocks[0]}
    return xr.Dataset(
        {name: ((*SAMPLE_DIMS, "cutpoint")[: x.ndim], x) for name, x in joined.items()},
        run.coords | {"cutpoint": np.asarray(run.fit.records.categories[:-1])},
    )


def calibration_metrics(
    fit: Any, *, level: Level = None, bins: int = 10, **options: Unpack[Options]
) -> xr.Dataset:
    """Return calibration statistics and proper scores for every draw; lower scores are better.

    Parameters
    ----------
    fit, level, **options
        As for `calibration`.
    bins : int
        The number of bins behind ``calibration_error``.

    Returns
    -------
    xarray.Dataset
        Per cutpoint:

        ``intercept``, ``slope``
            The logistic recalibration, ideally 0 and 1. The intercept is that at a slope of 1. A
            value that the records do not determine is NaN.
        ``calibration_error``
            The mean absolute gap between observed and predicted, over bins.
        ``brier``
            Equal to ``miscalibration - discrimination + uncertainty``, by isotonic regression.

        Over all cutpoints: ``rps``, the ranked probability score (the sum of the Brier scores),
        and ``log_score``, the mean negative log probability of the responses.
    """
    run = Run.of(fit, options)
    return run.over_levels(level, partial(_metrics, run, bins, True))


def compare_levels(
    fit: Any, *, level: Level = None, ci_prob: float | None = None, **options: Unpack[Options]
) -> pd.DataFrame:
    """Return the levels' scores and calibration error side by side; lower is better.

    The conditional level scores better than the held-out one even in a correct model: the gap is
    what it gains from having seen the same records, and is not misfit.

    Parameters
    ----------
    fit, ci_prob, **options
        As for `calibration`.
    level : str or sequence of str, optional
        By default every level that is not refused.

    Returns
    -------
    pandas.DataFrame
        One row per level. ``brier`` and ``calibration_error`` (means over cutpoints), ``rps`` and
        ``log_score`` are posterior means, each with a ``_lower`` and an ``_upper`` column.
    """
    return level_table(Run.of(fit, options), level, probability("ci_prob", ci_prob))


def level_table(run: Run, level: Level, ci_prob: float) -> pd.DataFrame:
    """Return the table of `compare_levels`."""
    names = (
        [x for x in BY_KNOWLEDGE if not run.fit.refusal(x)] if level is None else run.levels(level)
    )
    for name in names:
        run.fit.require(name)  # before any long work
    rows = {}
    for name in names:
        metrics, row = _metrics(run, 10, False, name), dict[str, float]()
        for key in _COMPARED:
            draws = metrics[key].to_numpy().reshape(len(run.ids), -1).mean(axis=1)
            lower, upper = interval(draws, ci_prob)
            row |= {key: draws.mean(), f"{key}_lower": lower, f"{key}_upper": upper}
        rows[name] = row
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("level")
    table.attrs = run.attrs(names) | {"ci_prob": ci_prob}
    return table
