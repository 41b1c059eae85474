"""Other subjects' records for a formula that was read from a graph, under the same design."""

from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from ordcheck.errors import OrdcheckError, listing
from ordcheck.fit import Fit
from ordcheck.model import expressions as expr
from ordcheck.model.design import Design
from ordcheck.model.expressions import Data, Expr, Parameter
from ordcheck.model.partitions import count, rank_within
from ordcheck.model.population import Population
from ordcheck.model.records import Records, occasions_are_unbroken
from ordcheck.readers import tables
from ordcheck.readers.sources import InputMaker

UNSEEN_SUBJECTS = (
    "these subjects are new to the posterior, so it holds no effects for them. "
    "Use the marginal, sequential or held_out level."
)
ADD_TO_NEW_TABLE = "Add it to the new table."


def with_new_records(fit: Fit, data: pd.DataFrame) -> Fit:
    """Return the fit of a new table, given the fit that was read."""
    if fit.population is None:
        raise OrdcheckError(f"New subjects cannot be predicted: {fit.refusals['sequential']}")
    records = _read_records(
        fit.records, fit.design, tables.with_time_like(tables.as_table(data), fit.records)
    )
    population = _rebind(fit.population, fit.design, records)
    unseen = {"conditional": UNSEEN_SUBJECTS} if population.latents else {}
    return replace(
        fit,
        records=replace(records, table=fit.design.labelled(records.table)),
        fitted=None if unseen else population.formula,
        population=population,
        refusals=dict(fit.refusals) | unseen,
        effects=(),
        origin=fit,
    )


def _read_records(old: Records, design: Design, data: pd.DataFrame) -> Records:
    response = _first_present(design.response_columns, data, "response")
    y = tables.encode_response(data[response], _response_values(old, data[response]), is_new=True)
    table = data[y >= 0]
    if design.subject_columns:
        name = _first_present(design.subject_columns, data, "subject")
        subject, subjects = tables.read_subjects(table[name])
    else:
        subject, subjects = np.arange(len(table)), pd.RangeIndex(len(table))
    records = Records(old.response, old.categories, y[y >= 0], subject, subjects, table)
    return tables.with_time(replace(records, advice=ADD_TO_NEW_TABLE), design.time, len(data))


def _first_present(names: tuple[str, ...], data: pd.DataFrame, role: str) -> str:
    for name in names:
        if name in data:
            return name
    raise OrdcheckError(f"The new table needs the {role}, in a column named {listing(names)}.")


def _response_values(old: Records, column: pd.Series) -> pd.Index:
    """Return the values that stand for the categories, as in the original table if it had them."""
    size = len(old.categories)
    if column.name not in old.table:
        return pd.RangeIndex(size) if is_numeric_dtype(column) else old.categories
    original = old.table[column.name]
    if (levels := tables.ordered_levels(original)) is not None and len(levels) == size:
        return levels
    if is_numeric_dtype(original) and count(original - old.y) == 1:
        return pd.Index(np.arange(size) + (original - old.y).iloc[0])
    seen = dict(zip(old.y, original, strict=True))
    return pd.Index([seen.get(k, f"(code {k}, never seen)") for k in range(size)])


def _rebind(population: Population, design: Design, records: Records) -> Population:
    """Return the formula with every input made from the new records."""
    _require_same_constants(design, records.table)
    make, replacements = InputMaker(records), dict[Expr, Expr]()
    for found in design.inputs:
        leaf, values = found.leaf, make(found)
        if isinstance(leaf, Parameter):
            replacements[leaf] = expr.parameter(leaf.source, values.round())
        elif isinstance(leaf, Data):
            replacements[leaf] = expr.data(values, leaf.name)
    occasion = None
    if design.occasion:
        occasion = rank_within(records.subject, make(design.occasion))
        if not occasions_are_unbroken(records, occasion):
            raise OrdcheckError(
                f"In the new table an occasion ({design.occasion}) is not one unbroken stretch of "
                "its subject's visits, as all the fitted ones are."
            )
    return replace(population.substitute(replacements), occasion=occasion)


def _require_same_constants(design: Design, table: pd.DataFrame) -> None:
    for name, value in design.constants.items():
        if name in table and (tables.positions(table[name], pd.Index([value])) < 0).any():
            raise OrdcheckError(
                f"{name!r} was always {value} in the original table, so the model may hold it as a "
                "plain number, and it has other values in the new one. Hold it in pm.Data; or, if "
                "the model does not use it, drop it from the new table."
            )
