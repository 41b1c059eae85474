"""Reading a fitted Bambi model."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ordcheck.errors import OrdcheckError, listing
from ordcheck.fit import Fit
from ordcheck.readers.containers import posterior_of
from ordcheck.readers.new_records import with_new_records

_FAMILIES = ("cumulative", "sratio", "bernoulli")
_FACTOR = "__factor_dim"


def from_bambi(
    idata: Any, model: Any, *, subject: str | None = None, time: str | None = None
) -> Fit:
    """Read a fitted Bambi model of the cumulative, sratio or bernoulli family.

    Parameters
    ----------
    idata : InferenceData or DataTree
        What ``model.fit()`` returned. It is never changed.
    model : bambi.Model
        The model; its data frame is what ``time=`` and ``by=`` can name.
    subject : str, optional
        The grouping column, if the formula has several. Groups nested within it are integrated
        with it; crossed or enclosing ones stay at their draws.
    time : str, optional
        The column that orders a subject's records. The sequential level needs it.

    Returns
    -------
    Fit
    """
    from ordcheck.readers.graph.reading import read_model  # imports PyMC, which is slow

    if getattr(model, "backend", None) is None:
        raise OrdcheckError(
            "from_bambi needs the bambi.Model that was fitted; for a PyMC model use from_pymc."
        )
    if model.family.name not in _FAMILIES:
        raise OrdcheckError(
            f"Bambi's {model.family.name!r} family is not ordinal; use {listing(_FAMILIES)}."
        )
    graph, posterior = model.backend.model, posterior_of(idata)
    factors = _factor_dims(model)
    if subject is None and len(factors) > 1:
        raise OrdcheckError(
            f"The formula has several groupings: {listing(factors)}. Name the subject with "
            "subject=."
        )
    subject = subject or next(iter(factors), None)
    rows = _kept_rows(model)
    term = getattr(model, "response_term", None) or model.response_component.term
    fit = read_model(
        idata,
        _centre_intercepts(_restore_offsets(posterior, graph), model),
        graph,
        subject=subject
        if subject is None or subject in model.data
        else factors.get(subject, subject),
        random_effects=None if factors else [],  # a common term is fixed, whatever its name
        data=model.data.iloc[rows],
        time=time,
        categories=_labels(term, model) if model.family.name != "bernoulli" else None,
    )
    records = replace(fit.records, obs=rows, n_dropped=len(model.data) - len(rows))
    return replace(
        fit,
        records=records,
        draws=replace(fit.draws, posterior=posterior),
        integrated=tuple(name.removesuffix("_offset") for name in fit.integrated),
        held=tuple(name.removesuffix("_offset") for name in fit.held),
        crossed=tuple(name.removesuffix("_offset") for name in fit.crossed),
        effects=tuple(replace(e, name=e.name.replace("_offset", "")) for e in fit.effects),
        rebuild=partial(with_new_records, design=partial(_design_columns, model)),
    )


def _labels(term: Any, model: Any) -> list[Any]:
    """Return the response's levels, which Bambi spells as text, as the table has them."""
    own = model.data[term.name].dropna().unique() if term.name in model.data else ()
    spelled = {str(value): value for value in own}
    return [spelled[x] for x in term.levels] if set(term.levels) <= set(spelled) else term.levels


def _components(model: Any) -> list[Any]:
    return list(model.backend.distributional_components.values())


def _factor_dims(model: Any) -> dict[str, str]:
    """Return a dim for each grouping factor; an alias gives its term a dim of another name."""
    dims = model.backend.model.named_vars_to_dims
    return {
        term.term.factor.name: dim
        for part in _components(model)
        for term in part.component.group_specific_terms.values()
        for name in dims
        if name in (term.alias, term.name)
        for dim in dims[name]
        if dim.endswith(_FACTOR)
    }


def _kept_rows(model: Any) -> Any:
    """Return the rows that Bambi fitted: with `dropna`, those complete in the formula's columns."""
    used = {n for part in _components(model) for n in part.component.design.model.var_names}
    complete = model.data[model.data.columns.intersection(list(used))].notna().all(axis=1)
    return np.flatnonzero(complete)


def _restore_offsets(posterior: xr.Dataset, graph: Any) -> xr.Dataset:
    """Put back the standardised effects, which `fit` drops."""
    from pytensor.graph.traversal import ancestors

    free = {rv.name for rv in graph.free_RVs}
    for name in free.difference(posterior):
        effect = name.removesuffix("_offset")
        if effect in posterior:
            parents = {v.name for v in ancestors([graph[effect]], blockers=graph.free_RVs)}
            for scale in parents & free.intersection(posterior) - {name}:
                posterior = posterior.assign({name: posterior[effect] / posterior[scale]})
    return posterior


def _centre_intercepts(posterior: xr.Dataset, model: Any) -> xr.Dataset:
    """Return intercepts as the graph has them, for centred predictors; `fit` stores them raw."""
    for part in _components(model):
        intercept = part.component.intercept_term
        if not (intercept and model.center_predictors):
            continue
        name = intercept.alias or intercept.name
        for term in part.component.common_terms.values():
            if {name, term.alias or term.name} <= set(posterior):
                slopes = posterior[term.alias or term.name].transpose("chain", "draw", ...)
                means = np.mean(term.data, axis=0).reshape(slopes.shape[2:])
                shift = (slopes * means).sum(slopes.dims[2:])
                posterior = posterior.assign({name: posterior[name] + shift})
    return posterior


def _design_columns(model: Any, table: pd.DataFrame) -> pd.DataFrame:
    """Evaluate the formula's terms on a table, with the scales and bases of the original."""
    columns = []
    for part in _components(model):
        design = part.component.design
        terms = list(design.common.terms.values()) if design.common else []
        terms += [term.expr for term in design.group.terms.values()] if design.group else []
        try:
            columns += [np.reshape(t.eval_new_data(table), (len(table), -1)) for t in terms]
        except (KeyError, ValueError) as error:
            raise OrdcheckError(f"The formula cannot be applied to the table: {error}") from error
    matrix = np.hstack([np.empty((len(table), 0)), *columns])
    return pd.DataFrame(matrix, index=table.index).add_prefix("design column ")
