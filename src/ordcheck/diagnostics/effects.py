"""The subjects' effects, on the scale where the model says that they are standard normal."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np
import xarray as xr

from ordcheck.diagnostics.per_draw import PerDraw
from ordcheck.diagnostics.run import Options, Run
from ordcheck.diagnostics.strata import storable
from ordcheck.errors import OrdcheckError
from ordcheck.fit import Fit
from ordcheck.formula.expr import Array
from ordcheck.formula.program import Block, Program
from ordcheck.partitions import determines, first_of_each


def effect_scores(fit: Fit) -> Callable[[Block], Array]:
    """Return a function giving the scores (draw, subject, effect); NaN where there is none."""
    subject, n_subjects, plans = fit.records.subject, len(fit.records.subjects), []
    for effect in fit.effects:
        rows = np.flatnonzero(effect.applies)
        rows = rows[first_of_each(subject[rows])]
        program = Program([effect.score])
        plans.append((program, program.bind(rows[:, None]), subject[rows]))

    def scores(block: Block) -> Array:
        out = np.full((len(block.ids), n_subjects, len(plans)), np.nan)
        for column, (program, bound, subjects) in enumerate(plans):
            out[:, subjects, column] = program.at(block, bound)[0][:, :, 0, 0]
        return out

    return scores


def effect_residuals(fit: Any, **options: Unpack[Options]) -> xr.DataArray:
    """Return each draw's subject effects on the normal scale.

    Within a draw they are independent standard normals if the model is right, whatever the
    shrinkage; their posterior means are not. Correlated effects are whitened in order, so each
    is what the earlier ones do not explain.

    Parameters
    ----------
    fit : Fit, InferenceData or DataTree
    **options
        See `Options`.

    Returns
    -------
    xarray.DataArray
        Dims chain, draw, subject, effect. Columns that are constant within each subject are
        coordinates along ``subject``.
    """
    run = Run.of(fit, options)
    records = run.fit.records
    if not run.fit.effects:
        reason = run.fit.refusals.get("conditional") or run.fit.refusals.get("marginal")
        raise OrdcheckError(
            f"There are no effects to standardise: {reason or 'the model has no continuous ones.'}"
        )
    scores = effect_scores(run.fit)
    coords = {"subject": records.subjects, "effect": [effect.name for effect in run.fit.effects]}
    array = PerDraw(run, "effect_residual", coords)
    result = array.filled(lambda block, out: np.copyto(out, scores(block)), len(records))
    first = records.table.iloc[first_of_each(records.subject)]
    constant = [
        name
        for name in first
        if name not in (*result.dims, "level", result.name, records.subjects.name)
        and determines(records.subject, records.table[name])
    ]
    covariates = {name: ("subject", storable(first[name])) for name in constant}
    attrs = run.attrs([]) | {
        "covariates": ", ".join(c for c in run.fit.covariates if c in constant)
    }
    return result.assign_coords(covariates | {"level": "conditional"}).assign_attrs(attrs)
