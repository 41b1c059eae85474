"""Predictions for rows that have no response."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
import xarray as xr

from ordcheck._typing import Array, Container, Names, as_names
from ordcheck.diagnostics.analysis import SAMPLE_DIMS, Analysis, Options
from ordcheck.diagnostics.coordinates import as_coordinate
from ordcheck.diagnostics.per_draw import PerDraw, require_memory
from ordcheck.diagnostics.strata import show
from ordcheck.errors import OrdcheckError, require_choice
from ordcheck.fit import Fit
from ordcheck.model.draws import Block
from ordcheck.model.records import column_of
from ordcheck.prediction.filtered_levels import ForecastLevel
from ordcheck.prediction.tolerance import USUAL_TOLERANCE
from ordcheck.readers.scenarios.scenario import SCENARIO_LEVELS, scenario_of
from ordcheck.readers.tables import as_table

_OWN_NAMES = (*SAMPLE_DIMS, "obs", "level", "cutpoint", "category")


def predict(
    fit: Fit | Container,
    table: pd.DataFrame,
    *,
    level: Names = "marginal",
    reference: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> xr.Dataset:
    """Return the probabilities at new doses, times or other covariates, for every draw.

    Parameters
    ----------
    fit : Fit, InferenceData or DataTree
    table : pandas.DataFrame
        A row for each prediction, with the model's columns. It needs no response, and no subject
        unless rows belong together. For a Markov model, a subject's first row gives the starting
        state, in the lagged column or else as its response; later rows leave that missing, and
        each is one step of the chain.
    level : str or sequence of str
        ``"marginal"``
            The average over the population. Nobody leaves it.
        ``"typical"``
            A subject whose effects are at their medians.
        ``"conditional"``
            The fitted subject that the row names, at its posterior effects. Columns that are
            constant within each subject may be left out.
        ``"sequential"``
            A subject given its earlier responses: those in the table or, if a fitted subject has
            none there, those in the fit.
    reference : mapping, optional
        Values of some columns, such as ``{"dose": 0}``. The result is then each row's difference
        from the same row with those values, within each draw.
    **options
        See `Options`.

    Returns
    -------
    xarray.Dataset
        Over chain, draw, obs, and over level if there are several: ``cumulative`` for each
        cutpoint, ``probability`` for each category, and ``mean_score``, the mean of the codes
        0..K-1. The table's columns are coordinates. `to_table` adds credible intervals. Write
        ``result["cumulative"]``, as xarray has a method of that name.

    Raises
    ------
    OrdcheckError
        If an input of the model cannot be made from the table, or the level is refused.

    Examples
    --------
    >>> grid = pd.DataFrame({"week": [4, 4], "arm": [0, 1]})
    >>> oc.predict(fit, grid)["mean_score"].mean(["chain", "draw"]).round(2).values
    array([1.  , 0.63])
    """
    analysis, names = Analysis.of(fit, options), as_names(level)
    for name in names or [""]:
        require_choice("level", name, SCENARIO_LEVELS)
    if not isinstance(table, pd.DataFrame) or not len(table):
        raise OrdcheckError("predict needs a pandas DataFrame with a row for each prediction.")
    table, records = as_table(table), analysis.fit.records
    baseline = None if reference is None else _at_reference(table, reference)
    if not analysis.fit.draws.is_lazy:
        size = len(names) * len(analysis.ids) * len(table) * len(records.categories)
        require_memory("The predictions", 4 * size)

    def at_level(name: str) -> xr.Dataset:
        own = _predicted(analysis, table, name)
        own = own if baseline is None else own - _predicted(analysis, baseline, name)
        return own.assign_coords(level=name)

    results = list(map(at_level, names))
    result = xr.concat(results, "level") if len(results) > 1 else results[0]
    kept = [name for name in table if name not in (*_OWN_NAMES, *result.data_vars)]
    result = result.assign_coords({name: as_coordinate(table[name], "obs") for name in kept})
    result.attrs = {
        "response": records.response,
        "top_code": len(records.categories) - 1,
        "time": records.time or "",
        "subject": next((x for x in analysis.fit.design.subject_columns if x in table), ""),
        "lagged": ", ".join(analysis.fit.design.lagged),
        "reference": ", ".join(f"{name} = {show(x)}" for name, x in (reference or {}).items()),
    }
    return result


def _at_reference(table: pd.DataFrame, reference: Mapping[str, Any]) -> pd.DataFrame:
    if not isinstance(reference, Mapping) or not reference or any(map(np.ndim, reference.values())):
        raise OrdcheckError("reference must give columns one value each, as in {'dose': 0}.")
    for name in reference:
        column_of(table, name, "reference= names", "Add it to the table.")
    return table.assign(**reference)


def _predicted(analysis: Analysis, table: pd.DataFrame, level_name: str) -> xr.Dataset:
    fit, is_given = scenario_of(analysis.fit, table, level_name)
    analysis, categories = replace(analysis, fit=fit), np.asarray(fit.records.categories)
    array = PerDraw(analysis, "probability", {"obs": range(len(table)), "category": categories})
    assert fit.population
    is_informed = is_given.any() and (fit.markov or fit.population.latents)
    tolerance = analysis.tolerance or USUAL_TOLERANCE
    level = ForecastLevel(fit, is_given, tolerance) if is_informed else analysis.level("marginal")

    def write(block: Block, out: Array) -> None:
        out[:] = level.predict(block).categories[:, : len(table)]

    p = array.filled(write, level.cost)
    below = p.cumsum("category").isel(category=slice(-1)).clip(max=1).rename(category="cutpoint")
    mean_score = (1 - below).sum("cutpoint", skipna=False)
    return xr.Dataset({"cumulative": below, "probability": p, "mean_score": mean_score})
