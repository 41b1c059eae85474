"""Columns that users often make from a subject's other rows.

On a regular schedule these cannot be told from a function of the time, and on a table with missed
visits they differ from it. So they are rivals to such a function.
"""

from functools import partial

import numpy as np
import pandas as pd

from ordcheck.design import Derived
from ordcheck.formula.expr import Array
from ordcheck.partitions import rank_within


def _visit_number(table: pd.DataFrame, subject: Array, times: Array | None) -> Array:
    return rank_within(subject, np.arange(len(table)) if times is None else times).astype(float)


def _over_visits(
    operation: str, name: str, table: pd.DataFrame, subject: Array, times: Array | None
) -> Array:
    """Apply a grouped operation to a column, visit by visit; the first visit may get zero."""
    is_date = table[name].dtype.kind in "mM" and times is not None
    values = pd.Series(times if is_date else pd.to_numeric(table[name], errors="coerce").array)
    keys = [subject, _visit_number(table, subject, times)]
    by_visit = values.astype(float).groupby(keys).first()
    result = by_visit.groupby(level=0).transform(operation).fillna(0)
    return result.reindex(pd.MultiIndex.from_arrays(keys)).to_numpy()


VISIT_NUMBER = Derived("the count of earlier visits", (), _visit_number)


def made_over_visits(name: str) -> list[Derived]:
    """Return a column's change since the last visit, its last value, and its running total."""
    return [
        Derived(f"the change in {name}", (name,), partial(_over_visits, "diff", name)),
        Derived(f"the previous {name}", (name,), partial(_over_visits, "shift", name)),
        Derived(f"the running total of {name}", (name,), partial(_over_visits, "cumsum", name)),
    ]
