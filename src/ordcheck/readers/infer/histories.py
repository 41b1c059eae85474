"""Columns that users often make from a subject's other rows.

On a regular schedule these cannot be told from a function of the time, and on a table with missed
visits they differ from it. So they are rivals to such a function.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ordcheck._typing import Array
from ordcheck.model.design import Derived
from ordcheck.model.partitions import rank_within
from ordcheck.readers.tables import as_numbers


def _visit_number(table: pd.DataFrame, subject: Array, times: Array | None) -> Array:
    return rank_within(subject, np.arange(len(table)) if times is None else times).astype(float)


def _follows_directly(table: pd.DataFrame, subject: Array, times: Array | None) -> Array:
    assert times is not None
    scheduled = pd.DataFrame({"visit": np.unique(times, return_inverse=True)[1]})
    return (_over_visits(_change, "visit", scheduled, subject, times) == 1).astype(float)


def _over_visits(
    operation: Callable[[Any], pd.Series],
    name: str,
    table: pd.DataFrame,
    subject: Array,
    times: Array | None,
) -> Array:
    """Apply an operation to a column's values, visit by visit, grouped by subject."""
    column, keys = table[name], [subject, _visit_number(table, subject, times)]
    is_text = operation is _previous and column.dtype.kind not in "biufmM"
    values = column.astype(str).array if is_text else as_numbers(column)
    by_visit = pd.Series(values).groupby(keys).first()
    result = operation(by_visit.groupby(level=0))
    return result.reindex(pd.MultiIndex.from_arrays(keys)).to_numpy()


def _change(by_subject: Any) -> pd.Series:
    return by_subject.diff().fillna(0)


def _previous(by_subject: Any) -> pd.Series:
    return by_subject.shift(fill_value=0.0 if by_subject.obj.dtype.kind == "f" else "")


def _running_total(by_subject: Any) -> pd.Series:
    return by_subject.cumsum()


def _since_first(by_subject: Any) -> pd.Series:
    return by_subject.obj - by_subject.transform("first")


def _derived(wording: str, operation: Callable[[Any], pd.Series], name: str) -> Derived:
    return Derived(wording.format(name), (name,), partial(_over_visits, operation, name))


VISIT_NUMBER = Derived("the count of earlier visits", (), _visit_number)
NONE_MISSED = Derived("whether the visit before was missed", (), _follows_directly)
change = partial(_derived, "the change in {}", _change)
previous = partial(_derived, "the previous {}", _previous)
running_total = partial(_derived, "the running total of {}", _running_total)
since_first = partial(_derived, "{} since the first visit", _since_first)
