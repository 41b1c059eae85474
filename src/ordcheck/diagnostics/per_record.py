"""Results for every draw and record, or subject."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

import numpy as np
import xarray as xr

from ordcheck.diagnostics import quantiles
from ordcheck.diagnostics.per_draw import PerDraw
from ordcheck.diagnostics.run import Options, Run
from ordcheck.errors import OrdcheckError, require_choice
from ordcheck.formula.expr import Array
from ordcheck.formula.program import Block
from ordcheck.integration.conditioning import Conditioner
from ordcheck.integration.levels import integrator_for
from ordcheck.integration.prediction import Predictor
from ordcheck.integration.randomness import QUANTILES, Randomness, Seed


def _per_record(
    run: Run,
    level: str,
    name: str,
    last: str | None,
    write: Callable[[Predictor, Block, Array], Any],
) -> xr.DataArray:
    records = run.fit.records
    extra = {"cutpoint": records.categories[:-1], "category": records.categories}
    coords = {"obs": records.obs} | ({last: extra[last]} if last else {})
    run.fit.require(level)
    array = PerDraw(run, name, coords)
    predictor = run.predictor(level)
    result = array.filled(partial(write, predictor), predictor.cost)
    return result.assign_coords(level=level).assign_attrs(run.attrs([level]))


def cumulative_probabilities(fit: Any, *, level: str, **options: Unpack[Options]) -> xr.DataArray:
    """Return P(Y <= k) for every draw and record.

    Parameters
    ----------
    fit : Fit, InferenceData or DataTree
    level : {"conditional", "marginal", "sequential", "held_out"}
        Whether the subject's effects are at their draws, integrated over the population, or
        integrated given the subject's earlier or other records.
    **options
        See `Options`.

    Returns
    -------
    xarray.DataArray
        Dims chain, draw, obs, cutpoint. ``obs`` is the original row position, and ``cutpoint``
        the category that it closes. ``attrs["integration_error"]`` bounds the error at every draw.
    """
    run = Run.of(fit, options)
    return _per_record(
        run, level, "cumulative_probability", "cutpoint", lambda p, *args: p.predict(*args)
    )


def category_probabilities(fit: Any, *, level: str, **options: Unpack[Options]) -> xr.DataArray:
    """Return P(Y = k), with dims chain, draw, obs, category.

    The parameters are those of `cumulative_probabilities`.
    """

    def write(predictor: Predictor, block: Block, out: Array) -> None:
        np.copyto(out, predictor.predict(block).categories)

    return _per_record(Run.of(fit, options), level, "category_probability", "category", write)


def cumulative_residuals(fit: Any, *, level: str, **options: Unpack[Options]) -> xr.DataArray:
    """Return I(Y <= k) - P(Y <= k), with dims chain, draw, obs, cutpoint.

    The parameters are those of `cumulative_probabilities`.
    """
    run = Run.of(fit, options)
    below = run.fit.records.y[:, None] <= np.arange(len(run.fit.records.categories) - 1)

    def write(predictor: Predictor, block: Block, out: Array) -> None:
        np.subtract(below, predictor.predict(block).cumulative, out=out)

    return _per_record(run, level, "cumulative_residual", "cutpoint", write)


def category_residuals(fit: Any, *, level: str, **options: Unpack[Options]) -> xr.DataArray:
    """Return I(Y = k) - P(Y = k), with dims chain, draw, obs, category.

    The parameters are those of `cumulative_probabilities`.
    """
    run = Run.of(fit, options)
    equal = run.fit.records.y[:, None] == np.arange(len(run.fit.records.categories))

    def write(predictor: Predictor, block: Block, out: Array) -> None:
        np.subtract(equal, predictor.predict(block).categories, out=out)

    return _per_record(run, level, "category_residual", "category", write)


def quantile_residuals(
    fit: Any,
    *,
    level: str,
    scale: str = "normal",
    random_seed: Seed = None,
    **options: Unpack[Options],
) -> xr.DataArray:
    """Return randomized quantile residuals, randomized afresh at each draw.

    Parameters
    ----------
    fit, level, **options
        As for `cumulative_probabilities`.
    scale : {"normal", "uniform"}
        The normal quantile of U, which is uniform between F(y-) and F(y); or U itself.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    xarray.DataArray
        Dims chain, draw, obs. Unless it is lazy, ``attrs["n_zero_probability"]`` counts the pairs
        of a draw and a record whose response the model calls impossible.
    """
    require_choice("scale", scale, quantiles.SCALES)
    run = Run.of(fit, options)
    random, zeros = Randomness.of(run.fit, random_seed), list[int]()

    def write(predictor: Predictor, block: Block, out: Array) -> None:
        below, at, above = predictor.predict(block).log_masses()
        zeros.append(int(np.isneginf(at).sum()))
        out[:] = quantiles.transform(below, at, above, random.per_record(block, QUANTILES), scale)

    result = _per_record(run, level, "quantile_residual", None, write)
    quantiles.warn_of_zeros(sum(zeros))
    return result.assign_attrs(scale=scale, **({"n_zero_probability": sum(zeros)} if zeros else {}))


def subject_log_likelihood(fit: Any, **options: Unpack[Options]) -> xr.DataArray:
    """Return each subject's log-likelihood, with its effects integrated out.

    With it, ArviZ's ``loo`` and ``compare`` leave out whole subjects; see `to_arviz`.

    Parameters
    ----------
    fit : Fit, InferenceData or DataTree
    **options
        See `Options`; `tolerance` bounds a log-likelihood's error: 1e-4, or 1e-3 above two effects.

    Returns
    -------
    xarray.DataArray
        Dims chain, draw, subject.
    """
    run = Run.of(fit, options)
    population, records = run.fit.population, run.fit.records
    if population is None:
        raise OrdcheckError(
            f"The subject log-likelihood is refused: {run.fit.refusals['marginal']}"
        )
    array = PerDraw(run, records.response, {"subject": records.subjects})
    integrator = integrator_for(run.fit, "log-likelihood", run.tolerance)
    assert isinstance(integrator, Conditioner)
    result = array.filled(
        lambda b, out: np.copyto(out, integrator.log_likelihood(b)), integrator.cost
    )
    return result.assign_attrs(run.attrs([]), integration_error=integrator.error(run.ids))
