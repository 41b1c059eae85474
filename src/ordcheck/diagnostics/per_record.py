"""Results for every draw and record, or subject."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np
import psutil
import xarray as xr

from ordcheck.diagnostics import quantiles
from ordcheck.diagnostics.run import SAMPLE_DIMS, Options, Run
from ordcheck.errors import OrdcheckError, require_choice
from ordcheck.formula.expr import Array
from ordcheck.formula.program import Block
from ordcheck.integration import streaming
from ordcheck.integration.conditioning import Conditioner
from ordcheck.integration.levels import integrator_for
from ordcheck.integration.randomness import QUANTILES, Randomness, Seed

Fill = Callable[[Block, Array], Any]


def materialise(
    run: Run, name: str, coords: dict[str, Any], fill: Fill, cost: int, dtype: type = float
) -> xr.DataArray:
    """Return an array (chain, draw, ...), each block written by `fill`; lazy if the posterior is."""
    shape, ids = tuple(len(labels) for labels in coords.values()), run.ids
    if run.fit.draws.is_lazy:

        def compute(block: Block) -> Array:
            fill(block, out := np.empty((len(block.ids), *shape), dtype))
            return out

        values = streaming.lazy_array(compute, run.fit.draws, run.blocks(cost), shape, dtype)
    else:
        require_memory(name, len(ids) * int(np.prod(shape)))
        values = np.empty((len(ids), *shape), dtype)

        def write(block: Block) -> None:
            start = np.searchsorted(ids, block.ids[0])
            fill(block, values[start : start + len(block.ids)])

        list(run.stream(write, cost, name))
    labels = run.coords | {dim: np.asarray(values) for dim, values in coords.items()}
    return xr.DataArray(run.by_chain(values), labels, (*SAMPLE_DIMS, *coords), name)


def require_memory(name: str, n_numbers: int) -> None:
    """Refuse a result that would not fit in memory."""
    needed, available = 8 * n_numbers / 1e9, psutil.virtual_memory().available / 1e9
    if needed > 0.8 * available:
        raise OrdcheckError(
            f"{name} would take {needed:.1f} GB, and {available:.1f} GB of memory is free. Thin the "
            "draws with num_samples=, or chunk the posterior with Dask for a lazy result. The "
            "summaries and check stream over the draws, and need neither."
        )


def _per_record(
    run: Run, level: str, name: str, last: str | None, fill: Callable[[Any], Fill]
) -> xr.DataArray:
    records = run.fit.records
    extra = {"cutpoint": records.categories[:-1], "category": records.categories}
    coords = {"obs": records.obs} | ({last: extra[last]} if last else {})
    run.fit.require(level)
    if not run.fit.draws.is_lazy:  # before a rule is chosen, which takes time at this size
        require_memory(name, len(run.ids) * int(np.prod([len(x) for x in coords.values()])))
    predictor = run.predictor(level)
    result = materialise(run, name, coords, fill(predictor), predictor.cost)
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
        the category that it closes. ``attrs["integration_error"]`` is the error reached.
    """
    run = Run.of(fit, options)
    return _per_record(run, level, "cumulative_probability", "cutpoint", lambda p: p.predict)


def category_probabilities(fit: Any, *, level: str, **options: Unpack[Options]) -> xr.DataArray:
    """Return P(Y = k), with dims chain, draw, obs, category.

    The parameters are those of `cumulative_probabilities`.
    """

    def fill(predictor: Any) -> Fill:
        return lambda block, out: np.copyto(out, predictor.predict(block).categories)

    return _per_record(Run.of(fit, options), level, "category_probability", "category", fill)


def cumulative_residuals(fit: Any, *, level: str, **options: Unpack[Options]) -> xr.DataArray:
    """Return I(Y <= k) - P(Y <= k), with dims chain, draw, obs, cutpoint.

    The parameters are those of `cumulative_probabilities`.
    """
    run = Run.of(fit, options)
    below = run.fit.records.y[:, None] <= np.arange(len(run.fit.records.categories) - 1)

    def fill(predictor: Any) -> Fill:
        return lambda block, out: np.subtract(below, predictor.predict(block).cumulative, out=out)

    return _per_record(run, level, "cumulative_residual", "cutpoint", fill)


def category_residuals(fit: Any, *, level: str, **options: Unpack[Options]) -> xr.DataArray:
    """Return I(Y = k) - P(Y = k), with dims chain, draw, obs, category.

    The parameters are those of `cumulative_probabilities`.
    """
    run = Run.of(fit, options)
    equal = run.fit.records.y[:, None] == np.arange(len(run.fit.records.categories))

    def fill(predictor: Any) -> Fill:
        return lambda block, out: np.subtract(equal, predictor.predict(block).categories, out=out)

    return _per_record(run, level, "category_residual", "category", fill)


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

    def fill(predictor: Any) -> Fill:
        def write(block: Block, out: Array) -> None:
            masses = predictor.predict(block).log_masses()
            zeros.append(int(np.isneginf(masses[1]).sum()))
            out[:] = quantiles.transform(*masses, random.per_record(block, QUANTILES), scale)

        return write

    result = _per_record(run, level, "quantile_residual", None, fill)
    quantiles.warn_of_zeros(sum(zeros))
    return result.assign_attrs(scale=scale, **({"n_zero_probability": sum(zeros)} if zeros else {}))


def subject_log_likelihood(fit: Any, **options: Unpack[Options]) -> xr.DataArray:
    """Return each subject's log-likelihood, with its effects integrated out.

    With it, ArviZ's ``loo`` and ``compare`` leave out whole subjects; see `to_arviz`.

    Parameters
    ----------
    fit : Fit, InferenceData or DataTree
    **options
        See `Options`; here `tolerance` also bounds the error of a log-likelihood.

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
    integrator = integrator_for(run.fit, "held_out", run.tolerance)
    assert isinstance(integrator, Conditioner)

    def fill(block: Block, out: Array) -> None:
        out[:] = integrator.log_likelihood(block)

    result = materialise(
        run, records.response, {"subject": records.subjects}, fill, integrator.cost
    )
    return result.assign_attrs(run.attrs([]), integration_error=integrator.error)
