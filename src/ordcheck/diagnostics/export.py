"""Handing replicates and the subject log-likelihood to ArviZ."""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np
import xarray as xr

from ordcheck.diagnostics.per_draw import PerDraw
from ordcheck.diagnostics.per_record import subject_log_likelihood
from ordcheck.diagnostics.run import Options, Run
from ordcheck.formula.expr import Array
from ordcheck.formula.program import Block
from ordcheck.integration.randomness import Randomness, Seed


def to_arviz(
    fit: Any, *, level: str | None = None, random_seed: Seed = None, **options: Unpack[Options]
) -> Any:
    """Return a new container on which ArviZ's ``loo``, ``compare`` and predictive plots run.

    Parameters
    ----------
    fit : Fit, InferenceData or DataTree
    level : str, optional
        The level of the replicates: marginal by default, or what stands in for it.
    random_seed : int or numpy.random.Generator, optional
    **options
        See `Options`.

    Returns
    -------
    InferenceData or DataTree
        Of the kind that was read, with the groups ``posterior``, ``observed_data`` and
        ``posterior_predictive`` (codes 0..K-1), and ``log_likelihood`` by subject unless the
        effects cannot be integrated.
    """
    run = Run.of(fit, options)
    records, random = run.fit.records, Randomness.of(run.fit, random_seed)
    name = run.levels(level, ["marginal"] if run.fit.population else ["conditional"])[0]
    predictor = run.predictor(name)

    def fill(block: Block, out: Array) -> None:
        out[:] = predictor.replicate(block, predictor.predict(block), random).y

    obs = {"obs": records.obs}
    replicates = PerDraw(run, records.response, obs, np.int16).filled(fill, predictor.cost)
    groups = {
        "posterior": run.fit.draws.posterior.isel(draw=run.kept),
        "observed_data": xr.Dataset({records.response: ("obs", records.y.copy())}, obs),
        "posterior_predictive": replicates.to_dataset().assign_attrs(run.attrs([name]), level=name),
    }
    if run.fit.population:
        options.pop("model", None)
        groups["log_likelihood"] = subject_log_likelihood(run.fit, **options).to_dataset()
    return run.fit.container(groups)
