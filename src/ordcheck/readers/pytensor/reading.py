"""From a PyMC model and its posterior to a `Fit`."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ordcheck._typing import as_names
from ordcheck.errors import OrdcheckError, listing
from ordcheck.fit import INTEGRATED_LEVELS, Fit
from ordcheck.model.design import Design
from ordcheck.model.draws import Draws
from ordcheck.model.formula import Formula
from ordcheck.model.population import Population
from ordcheck.model.records import PASS_A_TABLE, Records
from ordcheck.readers import containers, tables
from ordcheck.readers.new_records import with_new_records
from ordcheck.readers.pytensor import guards, record_table, row_order
from ordcheck.readers.pytensor.effects import NoPopulationError, subject_effects
from ordcheck.readers.pytensor.endpoints import (
    Leaving,
    may_end_follow_up,
    mismatch,
    named_hazard,
    sharing_effects,
)
from ordcheck.readers.pytensor.groupings import Structure
from ordcheck.readers.pytensor.population import read_population
from ordcheck.readers.pytensor.response import Response, choose_response, read_response
from ordcheck.readers.pytensor.subjects import find_subjects
from ordcheck.readers.pytensor.trace import SAME_MODEL, aligned, interpreter_at, upstream_variables
from ordcheck.readers.pytensor.verification import require_same_population

_ONE_READER = threading.RLock()


@contextmanager
def _deep_recursion() -> Iterator[None]:
    """Make room for an unrolled scan, which is as deep as it has steps.

    The limit is the whole process's, so readers take turns.
    """
    with _ONE_READER:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, 10**6))
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


@_deep_recursion()
def read_model(
    idata: Any,
    posterior: xr.Dataset,
    model: Any,
    *,
    response: str | None = None,
    subject: str | None = None,
    random_effects: Sequence[str] | None = None,
    data: Any = None,
    time: str | None = None,
    categories: Sequence[Any] | None = None,
    dropout: bool | str | None = None,
    advice: str = PASS_A_TABLE,
) -> Fit:
    """Read a model at the draws in `posterior`, all but its design; see `from_pymc`."""
    model = _the_model(model)
    named = named_hazard(model, dropout) if isinstance(dropout, str) else None
    rv = choose_response(model, response, named)
    guards.require_same_data(idata, model, rv)
    read = interpreter_at(model, posterior, rv)
    try:
        found = read_response(model, rv, read)
    except (IndexError, AssertionError) as error:
        raise OrdcheckError(
            f"The posterior does not fit the model ({error}). {SAME_MODEL}"
        ) from error
    names = upstream_variables(model, rv)
    draws = _draws(model, posterior, names)
    guards.require_right_reading(found, draws)
    unverified = guards.require_same_model(idata, model, posterior, read, found, draws)

    formula = Formula.from_probabilities(found.probabilities)
    structure = Structure(model, read, formula.terms, len(found.y))
    table = record_table.record_table(model, found, data)
    own_columns = [] if data is None else list(tables.as_table(data))
    table = record_table.with_looked_up_data(table, structure.roots)
    subjects = find_subjects(
        structure, table, subject, _listed(random_effects, names), time, advice
    )
    if subjects.labels.name:
        row_order.require_same_subjects(table, subjects.codes, subjects.labels)
        if subjects.labels.name not in table:
            table[subjects.labels.name] = subjects.labels[subjects.codes]
    row_order.require_same_order(table[own_columns], found, subjects.codes, formula.terms, time)
    table = record_table.with_dims(table, structure)
    if categories is None:
        categories = record_table.own_categories(table, found)
    labels = tables.category_labels(categories, len(found.probabilities))
    records = Records(
        found.name, labels, found.y, subjects.codes, subjects.labels, table, advice=advice
    )
    records = tables.with_time(records, time, found.n_rows)

    container = containers.packer(idata)
    fit = Fit(records, draws, formula, None, container, with_new_records, unverified=unverified)
    try:
        fit = _with_population(fit, structure, found, subjects.effects)
    except NoPopulationError as cause:
        return replace(
            fit, held=tuple(names), refusals=dict.fromkeys(INTEGRATED_LEVELS, str(cause))
        )
    if named is not None or dropout is None:
        fit = _with_hazard(fit, structure, found, named, subjects.effects)
    return fit


def _draws(model: Any, posterior: xr.Dataset, names: Sequence[str]) -> Draws:
    variables = {name: containers.flat_draws(aligned(model, posterior, name)) for name in names}
    return Draws(variables, posterior)


def _with_population(
    fit: Fit,
    structure: Structure,
    response: Response,
    listed: Sequence[str] | None,
    leaving: Leaving | None = None,
) -> Fit:
    """Return a fit whose subjects' effects can be integrated, those of a hazard included."""
    records, draws = fit.records, fit.draws
    assert fit.fitted
    integrated = subject_effects(structure, records, listed)
    fitted = Population(fit.fitted, evidence=(leaving.chance,) if leaving else ())
    built = read_population(structure, records, fitted, integrated)
    require_same_population(structure, response, records, draws, built)

    endpoints = sharing_effects(structure.model, response.rv, integrated)
    events = (
        rv
        for rv in endpoints
        if may_end_follow_up(np.asarray(structure.read(rv).value), len(records.subjects))
    )
    design = Design(
        hazard=leaving.with_population(built.population.evidence[0], records, draws)
        if leaving
        else None,
        endpoints=tuple(rv.name for rv in endpoints),
        events=tuple(rv.name for rv in events),
    )
    held = tuple(name for name in draws.variables if name not in integrated)
    others = filter(None, (structure.grouping(name) for name in held if name in structure.vectors))
    return replace(
        fit,
        population=replace(built.population, evidence=()),
        design=design,
        effects=tuple(built.standardised_effects()),
        integrated=tuple(integrated),
        held=held,
        crossed=tuple(g.variable for g in others if structure.is_hierarchical(g)),
    )


def _with_hazard(
    fit: Fit, structure: Structure, response: Response, named: Any, listed: Sequence[str] | None
) -> Fit:
    """Read the model again with its variable for leaving: that named, or an event that fits."""
    model, posterior = structure.model, fit.draws.posterior
    assert fit.fitted
    for rv in [model[name] for name in fit.design.events] if named is None else [named]:
        needed = {*fit.draws.variables, *upstream_variables(model, rv)}
        if named is not None:
            interpreter_at(model, posterior, named)  # refuses a posterior that lacks its variables
        leaving = (
            Leaving.of(structure, rv, fit.records, fit.integrated)
            if needed <= set(posterior)
            else None
        )
        if leaving is None:
            continue
        draws = _draws(
            model, posterior, [free.name for free in model.free_RVs if free.name in needed]
        )
        guards.require_right_reading(read_response(model, rv, structure.read), draws)
        joint = Structure(
            model, structure.read, [*fit.fitted.terms, leaving.chance], structure.size
        )
        try:
            return _with_population(replace(fit, draws=draws), joint, response, listed, leaving)
        except NoPopulationError as cause:
            if named is not None:
                raise OrdcheckError(f"dropout={rv.name!r} cannot be used: {cause}") from cause
    if named is not None:
        raise mismatch(named.name, fit.records)
    return fit


def _the_model(model: Any) -> Any:
    model = pm.Model.get_context(error_if_none=False) if model is None else model
    if not isinstance(model, pm.Model):
        raise OrdcheckError(
            "The PyMC model is needed too: pass it as model=, or call this inside `with model:`. "
            "For a Bambi model use from_bambi, and without a model from_arviz."
        )
    return model


def _listed(random_effects: Sequence[str] | None, free: Sequence[str]) -> list[str] | None:
    if random_effects is None:
        return None
    names = as_names(random_effects)
    if unknown := [name for name in names if name not in free]:
        raise OrdcheckError(
            f"random_effects names {listing(unknown)}, but the free variables behind the response "
            f"are {listing(free, 20)}. For a Deterministic, list the variable that it is made from."
        )
    return names
