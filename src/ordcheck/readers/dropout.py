"""Settling why subjects leave: by the model's own hazard, as estimated, or as the user states."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ordcheck._typing import Array
from ordcheck.errors import OrdcheckError, listing
from ordcheck.fit import Fit
from ordcheck.model.design import Input, Source
from ordcheck.model.dropout import Dropout, OwnHazard
from ordcheck.model.expressions import (
    ONE,
    Data,
    Expr,
    Parameter,
    apply,
    data,
    record_inputs,
    substitute,
    with_values,
)
from ordcheck.model.partitions import count, determines, first_of_each
from ordcheck.model.records import Records
from ordcheck.readers.estimated_dropout import estimate_dropout, in_rank_order
from ordcheck.readers.infer.columns import SourceFinder
from ordcheck.readers.infer.follow_up import FollowUp
from ordcheck.readers.lagged import (
    Evidence,
    FunctionFinder,
    by_category,
    lagged_columns,
    partners_of,
)
from ordcheck.readers.sources import InputMaker
from ordcheck.stats.visits import Visits

_MOST_GROUPS = 6  # a covariate with so few values is taken for arms or strata
_NAME_IT = (
    "If the model has a Bernoulli variable for leaving after a visit, name it with dropout=. If "
    "leaving depends only on the responses, pass dropout=True. The conditional level needs neither."
)


def require_dropout_keyword(dropout: object, *, has_model: bool) -> None:
    """Refuse a value of `dropout=` that this reader cannot honour."""
    if isinstance(dropout, str) and not has_model:
        raise OrdcheckError(
            f"dropout={dropout!r} would name a variable of a PyMC model, which only from_pymc reads. "
            "Leave it out, and the chance of leaving is estimated from the data."
        )
    if not isinstance(dropout, str | bool | None):
        raise OrdcheckError(f"dropout={dropout!r} must be True, False or a variable's name.")


def absorbing_categories(records: Records, dropout: bool | str | None) -> tuple[int, ...]:
    """Return the categories that end a subject's follow-up."""
    if records.times is None or dropout is False:
        return ()
    return FollowUp.of(records).absorbing(records)


def with_dropout(fit: Fit) -> Fit:
    """Return a fit with the dropout of its own records."""
    design, records = fit.design, fit.records
    if records.times is None or design.dropout is False:
        return fit
    if design.hazard:
        try:
            return _with_own_hazard(fit, design.hazard)
        except OrdcheckError:  # a new table lacks what the hazard needs
            design = replace(design, dropout=None, events=(design.hazard.variable,))
    groups = _groups(fit)
    follow_up = FollowUp.of(records, groups)
    if not follow_up.left.any():
        return fit
    went_on = records.y[~follow_up.is_last[follow_up.visit]]
    absorbing = sorted({*design.absorbing, *follow_up.absorbing(records)}.difference(went_on))
    fit = replace(fit, design=design, dropout=estimate_dropout(fit, follow_up, groups, absorbing))
    if not fit.leaves_by_event:
        return fit
    reason = f"{listing(design.events)} shares the subjects' effects, and may be what ends their follow-up. {_NAME_IT}"
    return replace(fit, refusals={"on_study": reason} | dict(fit.refusals))


def _groups(fit: Fit) -> list[Array]:
    """Return the model's covariates of a few values that are not made from responses."""
    table, design = fit.records.table, fit.design
    lagged = {*design.lagged, *lagged_columns(design.inputs), design.item}
    names = (name for name in fit.covariates if name not in lagged)
    return [
        in_rank_order(fit, table[name]) for name in names if 1 < count(table[name]) <= _MOST_GROUPS
    ]


def hazard_inputs(
    records: Records, hazard: OwnHazard, columns: Sequence[str], stated: Collection[str]
) -> tuple[Input, ...]:
    """Return the inputs of a model's own hazard; those made from responses are marked as lagged."""
    at_risk = records.only(hazard.at_risk)
    sources, evidence = SourceFinder(at_risk, columns, stated), Evidence(records)

    def follows_responses(values: Array | pd.Series) -> bool:
        """Test values of the visits at risk as if they were those of the visits after."""
        own = np.full(len(records), np.nan)
        own[hazard.at_risk] = pd.factorize(pd.Series(values), sort=True)[0]
        by_visit = Visits(records.subject, records.require_times())
        return evidence.finds_lag(by_visit.lagged(np.nan_to_num(own)))

    def read(leaf: Expr, x: Array) -> Input:
        name = leaf.name if isinstance(leaf, Data) else None
        if count(x) == 1:
            return Input(leaf, x, hazard.variable, (Source({}, x[:1]),))
        found = sources.sources(x.astype(float), name, is_index=isinstance(leaf, Parameter))
        is_lagged = determines(at_risk.y, x) or follows_responses(x)
        return Input(leaf, x, name or hazard.variable, found, is_lagged)

    inputs = [read(leaf, x[hazard.at_risk]) for leaf, x in record_inputs([hazard.leaving]).items()]
    function_of = FunctionFinder(
        at_risk,
        {"present": at_risk.y},
        np.arange(len(at_risk)),
        partners_of(at_risk, inputs, columns),
        lambda column: not follows_responses(column),
    )
    inputs = [
        replace(x, is_lagged=True)
        if not x.is_lagged and count(x.values) > 1 and function_of(x.values)
        else x
        for x in inputs
    ]
    return tuple(replace(x, function=function_of(x.values)) if x.is_lagged else x for x in inputs)


def _with_own_hazard(fit: Fit, hazard: OwnHazard) -> Fit:
    records, inputs = fit.records, fit.design.hazard_inputs
    at_risk, left = _new_risk_set(fit) if fit.external else (hazard.at_risk, hazard.left)
    if not at_risk.any():
        return fit
    own = records.only(at_risk)
    make = InputMaker(own) if fit.external else lambda found: found.values
    values = {found: make(found) for found in inputs if not found.function}
    made = {x: by_category(x.function, own, values) for x in inputs if x.function}
    observed = values | {x: table[np.arange(len(own)), own.y] for x, table in made.items()}

    def staying_after(category: int) -> Expr:
        after = {
            x: np.where(np.isnan(table[:, category]), observed[x], table[:, category])
            for x, table in made.items()
        }
        place = (at_risk.cumsum() - 1).clip(0)
        leaves = {
            x.leaf: with_values(x.leaf, v[place]) for x, v in (observed | after).items() if x.leaf
        }
        (leaving,) = substitute([hazard.leaving], leaves)
        return apply(np.where, data(at_risk), ONE - leaving, ONE)

    went_on = ~FollowUp.of(records).is_last[FollowUp.of(records).visit]
    exits = np.where(at_risk, [np.zeros(len(records)), left], ~went_on)
    dropout = Dropout(
        tuple(map(staying_after, range(len(records.categories)))),
        exits,
        n_left=int(left.sum()),
        hazard=hazard.fitted,
        is_informative=bool(hazard.leaving.latents) or any(x.is_lagged for x in inputs),
        absorbing=fit.design.absorbing,
        variable=hazard.variable,
    )
    is_known = all(x in made and not np.isnan(made[x]).any() for x in inputs if x.is_lagged)
    reason = (
        f"the hazard of {hazard.variable!r} is made from responses, but not from the last one alone, "
        "or the records do not show it after every category. Use the sequential level."
    )
    refusals = {} if is_known else {"on_study": reason}
    return replace(fit, dropout=dropout, refusals=refusals | dict(fit.refusals))


def _new_risk_set(fit: Fit) -> tuple[Array, Array]:
    """Return one record of each new visit that is at risk, and whether the subject left there."""
    follow_up = FollowUp.of(fit.records)
    at_risk = np.zeros(len(fit.records), bool)
    at_risk[first_of_each(follow_up.visit)[follow_up.at_risk]] = True
    return at_risk, at_risk & follow_up.is_last[follow_up.visit]
