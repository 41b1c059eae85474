"""Settling which inputs are made from responses, and how."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from ordcheck._typing import Array
from ordcheck.fit import Fit
from ordcheck.model.design import Derived, Input, ResponseFunction
from ordcheck.model.partitions import codes, count, determines, equivalent
from ordcheck.model.records import Records
from ordcheck.readers import tables
from ordcheck.readers.infer import histories
from ordcheck.readers.infer.lags import LagTest
from ordcheck.readers.infer.response_functions import (
    are_close,
    of_response_alone,
    of_response_and_covariate,
)

_LEAST_EVIDENCE = 5.0  # minus the log chance that an input would keep to one response by luck
_MOST_SEARCHED = 30  # inputs; beyond that, only those without a source are tried with covariates

Responses = Mapping[Literal["previous", "first", "present"], Array]
"""For each record, the responses that an input may be made from."""


def earlier_responses(records: Records) -> Responses:
    """Return each record's previous and first response; they mean nothing at a series' start."""
    return {"previous": records.y[records.previous], "first": records.y[records.first]}


class Evidence:
    """What a table's responses say about its other columns, and about a model's inputs."""

    def __init__(self, records: Records, inputs: Sequence[Input] = ()) -> None:
        self._records, self._inputs = records, inputs

    @cached_property
    def _test(self) -> LagTest:
        records = self._records
        if records.times is not None:
            return LagTest(records, [])
        columns = (records.table[name] for name in records.table)
        ordered = [
            x.rank(method="dense").to_numpy(float) for x in columns if x.dtype.kind in "iufmM"
        ]
        return LagTest(records, [*(x.values for x in self._inputs), *ordered])

    def finds_lag(self, values: Array | pd.Series) -> bool:
        """Tell whether earlier responses predict some values, of any type."""
        numbers = tables.as_numbers(pd.Series(values))
        if not np.isfinite(numbers).all():
            numbers = pd.factorize(pd.Series(values), sort=True)[0].astype(float)
        return self._test.finds_lag(numbers)


class FunctionFinder:
    """Explains inputs by some responses, at some of the records."""

    def __init__(
        self,
        records: Records,
        responses: Responses,
        rows: Array,
        partners: Mapping[Any, pd.Series],
        is_innocent: Callable[[pd.Series], bool],
        absorbing: Collection[int] = (),
    ) -> None:
        """Nothing follows an `absorbing` category, so no input need be known after it."""
        self._responses = {name: y[rows] for name, y in responses.items()}
        self._partners = {key: column.iloc[rows] for key, column in partners.items()}
        self._rows, self._n_categories = rows, len(records.categories)
        self._needed = np.setdiff1d(np.arange(self._n_categories), list(absorbing))
        self._is_innocent = cache(lambda key: isinstance(key, Input) or is_innocent(partners[key]))

    def alone(self, values: Array) -> ResponseFunction | None:
        """Return an input as a function of one response and nothing else."""
        for name, y in self._responses.items():
            if function := of_response_alone(
                y, values[self._rows].astype(float), self._n_categories
            ):
                return ResponseFunction(name, None, function)
        return None

    def __call__(self, values: Array) -> ResponseFunction | None:
        """Return the simplest function that is known for every category, or else for some."""
        if alone := self.alone(values):
            return alone
        x, incomplete = values[self._rows].astype(float), None
        for name, y in self._responses.items():
            for found in of_response_and_covariate(y, x, self._n_categories, self._partners):
                made = {
                    key: f(self._partners[key])[:, self._needed]
                    for key, f in found.items()
                    if self._is_innocent(key)
                }
                complete = [key for key, table in made.items() if not np.isnan(table).any()]
                if complete:
                    agree = all(are_close(made[key], made[complete[0]]) for key in complete)
                    return (
                        ResponseFunction(name, complete[0], found[complete[0]]) if agree else None
                    )
                incomplete = incomplete or next(
                    (ResponseFunction(name, key, found[key]) for key in made), None
                )
        return incomplete

    def keeps_to_one_response(self, values: Array) -> bool:
        """Tell whether an input leaves its usual value only after one response, beyond luck."""
        x = codes(values[self._rows])
        is_unusual = x != np.bincount(x).argmax()
        for y in self._responses.values():
            if count(y[is_unusual]) == 1:
                share = np.mean(y == y[is_unusual][0])
                if -np.log(share) * (is_unusual.sum() - 1) > _LEAST_EVIDENCE:
                    return True
        return False


def partners_of(
    records: Records, inputs: Sequence[Input], columns: Sequence[str]
) -> dict[Any, pd.Series]:
    """Return what a response may be combined with: the other inputs, columns, and gaps in time."""
    gap = histories.change(str(records.time))
    partners: dict[Any, pd.Series] = {x: pd.Series(x.values) for x in inputs if not x.is_lagged}
    return partners | {name: records.table[name] for name in columns} | {gap: gap.of(records)}


def with_lags(
    records: Records,
    inputs: Sequence[Input],
    stated: Collection[str] | None,
    responses: Collection[str],
    absorbing: Collection[int],
) -> list[Input]:
    """Mark the lagged inputs, as stated or else by a test, and find each one's function.

    `responses` are the columns that hold the response.
    """
    evidence = Evidence(records, inputs)

    def is_lagged(found: Input) -> bool:
        if stated is not None:
            return found.serves in stated or any(
                set(s.columns) & set(stated) for s in found.sources
            )
        if found.data_name in responses and not equivalent(found.values, records.y):
            return True  # the graph itself reads the responses of other records
        return evidence.finds_lag(found.values)

    inputs = [replace(found, is_lagged=is_lagged(found)) for found in inputs]
    if not any(found.is_lagged for found in inputs) or not has_series(records):
        return inputs

    def finder(inputs: Sequence[Input]) -> FunctionFinder:
        taken = {*responses, *lagged_columns(inputs)}
        open_columns = [name for name in records.table if name not in taken]
        return FunctionFinder(
            records,
            earlier_responses(records),
            np.flatnonzero(records.previous >= 0),
            partners_of(records, inputs, open_columns),
            lambda column: not evidence.finds_lag(column),
            absorbing,
        )

    inputs = _with_overlooked_lags(records, inputs, finder(inputs))
    function_of = finder(inputs)
    return [
        replace(x, function=function_of(x.values), start=_start(records, x.values))
        if x.is_lagged
        else x
        for x in inputs
    ]


def has_series(records: Records) -> bool:
    """Tell whether records follow one another within subject and item, each at its own time."""
    if records.times is None:
        return False
    is_later = records.previous >= 0
    return bool(
        is_later.any() and (records.times > records.times[records.previous])[is_later].all()
    )


def lagged_columns(inputs: Sequence[Input]) -> set[str]:
    """Return the columns that hold lagged inputs."""
    firsts = (source for found in inputs if found.is_lagged for source in found.sources[:1])
    return {source.columns[0] for source in firsts if len(source.columns) == 1}


def _with_overlooked_lags(
    records: Records, inputs: Sequence[Input], finder: FunctionFinder
) -> list[Input]:
    """In a model with a lag, mark the inputs too rare for the test, such as a rare state's dummy."""
    later, lagged = records.previous >= 0, lagged_columns(inputs)

    def is_lagged(found: Input) -> bool:
        x = found.values[later]
        if count(x) == 1 or _is_scheduled(records.require_times()[later], x):
            return False
        if any(lagged.intersection(source.columns) for source in found.sources[:1]):
            return True
        if finder.alone(found.values) or (
            not found.sources and finder.keeps_to_one_response(found.values)
        ):
            return True
        is_searched = len(inputs) <= _MOST_SEARCHED or not found.sources
        return is_searched and finder(found.values) is not None

    return [x if x.is_lagged or not is_lagged(x) else replace(x, is_lagged=True) for x in inputs]


def _is_scheduled(times: Array, x: Array) -> bool:
    return count(times) < len(x) / 2 and determines(times, x)


def _start(records: Records, values: Array) -> float:
    starts = values[records.previous < 0]
    return float(starts[0]) if count(starts) == 1 else np.nan


def follows_history(fit: Fit, name: str) -> bool:
    """Tell whether a column is made from earlier responses, or follows from them."""
    records, design = fit.records, fit.design
    column = records.column(name)
    if name in design.lagged or name in lagged_columns(design.inputs):
        return True
    if name in (records.time, *design.covariates, *design.subject_columns):
        return False
    return Evidence(records).finds_lag(column)


def by_category(
    function: ResponseFunction, records: Records, values: Mapping[Input, Array]
) -> Array:
    """Return an input after each category, (record, category); NaN where that is not known."""
    partner = function.partner
    if isinstance(partner, Input):
        column = pd.Series(values[partner])
    elif isinstance(partner, Derived):
        column = partner.of(records)
    else:
        column = pd.Series(records.y) if partner is None else records.column(partner, "A lag needs")
    return function.by_category(column).copy()
