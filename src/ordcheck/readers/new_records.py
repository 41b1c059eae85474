"""Other subjects' records for a formula that was read from a graph.

The graph holds numbers, not columns. Each per-record input is traced to the columns of the
original table that reproduce it, and made in the same way from the new table.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from ordcheck.errors import OrdcheckError, listing
from ordcheck.fit import Fit, Population, Records
from ordcheck.formula import expr
from ordcheck.formula.expr import Array, Expr, Parameter
from ordcheck.partitions import count, determines, equivalent, joint_codes, rank_within
from ordcheck.readers import tables
from ordcheck.readers.assembly import UNSEEN_SUBJECTS, complete
from ordcheck.readers.covariates import distinct_inputs
from ordcheck.readers.occasions import occasions_are_unbroken

Design = Callable[[pd.DataFrame], pd.DataFrame]


def with_new_records(fit: Fit, data: pd.DataFrame, design: Design | None = None) -> Fit:
    """Return the fit of a new table; `design` makes further columns from a table."""
    if fit.population is None:
        raise OrdcheckError(f"New subjects cannot be predicted: {fit.refusals['marginal']}")
    records = _read_records(fit.records, tables.as_table(data))
    old, new = fit.records.table, records.table
    if design:
        old, new = old.join(design(old)), new.join(design(new))
    usable = [
        name
        for name in old
        if name in new
        and not equivalent(old[name], fit.records.y)
        and not _names_subjects(old[name], fit.records)
    ]
    population = _rebind(fit.population, old[usable], new[usable], records)
    refusals = dict(fit.refusals) | {"conditional": UNSEEN_SUBJECTS}
    if not population.slots:
        del refusals["conditional"]
    fitted = None if population.slots else population.form
    rebuilt = replace(fit, records=records, fitted=fitted, population=population, refusals=refusals)
    return complete(
        replace(rebuilt, effects=(), external=True, rebuild=lambda _, table: fit.with_data(table))
    )


def _names_subjects(column: pd.Series, records: Records) -> bool:
    """Tell a subject's label from a measurement that happens to differ between all subjects."""
    measured = column.dtype.kind == "f" and (column % 1 != 0).any()
    return bool(records.subjects.name) and not measured and equivalent(column, records.subject)


def _read_records(old: Records, data: pd.DataFrame) -> Records:
    twins = [name for name in old.table if equivalent(old.table[name], old.y)]
    response = _first_present([old.response, *twins], data, "response")
    y = tables.encode_response(data[response], _response_values(old, data[response]))
    table = data[y >= 0]
    if old.subjects.name:
        twins = [name for name in old.table if _names_subjects(old.table[name], old)]
        name = _first_present([old.subjects.name, *twins], data, "subject")
        subject, subjects = tables.read_subjects(table[name])
    else:
        subject, subjects = np.arange(len(table)), pd.RangeIndex(len(table))
    return tables.make_records(
        old.response, old.categories, y[y >= 0], subject, subjects, table, old.time, len(data)
    )


def _first_present(names: list[str], data: pd.DataFrame, role: str) -> str:
    for name in names:
        if name in data:
            return name
    raise OrdcheckError(
        f"The new table needs the {role}, in a column named {listing(dict.fromkeys(names))}."
    )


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


def _rebind(
    population: Population, old: pd.DataFrame, new: pd.DataFrame, records: Records
) -> Population:
    _require_same_constants(population, old, new)
    replacements: dict[Expr, Expr] = {}
    for leaf, values in expr.record_inputs(population.expressions).items():
        own_name = getattr(leaf, "name", None)
        made = _remake(values, own_name, old, new)
        # Another position than those fitted would be a group that the posterior has not seen.
        if made is None or (
            isinstance(leaf, Parameter) and not np.isin(made.round(), values).all()
        ):
            inputs = distinct_inputs(population.expressions)
            names = (name for name, column in inputs.items() if equivalent(column, values))
            raise _untraceable(own_name or next(names, "input"))
        is_index = isinstance(leaf, Parameter)
        source = getattr(leaf, "source", None)
        replacements[leaf] = (
            expr.parameter(source, made.round()) if is_index else expr.data(made, own_name)
        )
    occasion = population.occasion
    if occasion is not None:
        occasion = _remake(occasion, None, old, new)
        if occasion is None or not occasions_are_unbroken(records, occasion):
            raise _untraceable("the occasion, which must be unbroken in time")
        occasion = rank_within(records.subject, occasion)
    slots = tuple(
        replace(slot, classes=tuple(expr.substitute(slot.classes, replacements)))
        for slot in population.slots
    )
    return Population(population.form.substitute(replacements), slots, occasion)


def _untraceable(name: str) -> OrdcheckError:
    return OrdcheckError(
        f"The model's per-record input ({name}) cannot be made from the new table: no column "
        "reproduces it, columns disagree about it, or one has missing or unseen values. Give the "
        "reader a data= table in which that input is a column (or hold it in pm.Data), and put a "
        "column of that name in the new table."
    )


def _require_same_constants(population: Population, old: pd.DataFrame, new: pd.DataFrame) -> None:
    """Refuse a change in a column that was constant: the graph may hold it as a single number."""
    numbers = {
        float(expr.known_values(n)) for n in expr.walk(population.expressions) if expr.is_number(n)
    }
    named = {getattr(leaf, "name", None) for leaf in expr.record_inputs(population.expressions)}
    for name in old.select_dtypes("number").columns.difference(list(named - {None})):
        value = old[name].iloc[0]
        if count(old[name]) == 1 and value in numbers - {0, 1} and (new[name] != value).any():
            raise _untraceable(f"{name}, which was always {value}")


def _remake(values: Array, name: str | None, old: pd.DataFrame, new: pd.DataFrame) -> Array | None:
    """Make an input for the new table by the most direct recipes, if they agree."""
    own = [name] if name in old else []
    for columns, recipes in (
        (own, _copies),
        *((list(old), r) for r in (_copies, _lines, _lookups, _pair_lookups)),
    ):
        made = list(recipes(values, old[columns], new[columns]))
        finished = [x for x in made if not np.isnan(x).any()]
        if finished:
            return finished[0] if all(np.allclose(x, finished[0]) for x in finished) else None
        if made and recipes is _copies:
            return None
    return None


def _numeric(old: pd.DataFrame, new: pd.DataFrame) -> Iterator[tuple[Array, Array]]:
    for name in old:
        if is_numeric_dtype(old[name]) and old[name].notna().all():
            parsed = pd.to_numeric(new[name], errors="coerce")
            yield old[name].to_numpy(float), parsed.to_numpy(float, na_value=np.nan)


def _copies(values: Array, old: pd.DataFrame, new: pd.DataFrame) -> Iterator[Array]:
    return (after for before, after in _numeric(old, new) if np.array_equal(before, values))


def _lines(values: Array, old: pd.DataFrame, new: pd.DataFrame) -> Iterator[Array]:
    """Yield rescalings of a column; a two-valued one is rescaled only if it stays two-valued."""
    for before, after in _numeric(old, new):
        if count(before) > 3 or (count(before) > 1 and np.isin(after, before).all()):
            line = np.polynomial.Polynomial.fit(before, values, 1)
            if np.abs(line(before) - values).max() <= 1e-9 * np.ptp(values):
                yield line(after)


def _lookups(
    values: Array, old: pd.DataFrame, new: pd.DataFrame, width: int = 1
) -> Iterator[Array]:
    """Yield the input's values at the same levels of some columns."""
    repeated = [name for name in old if count(old[name]) <= len(old) / 2]
    for names in combinations(repeated, width):
        both = [pd.concat([old[name].astype(object), new[name].astype(object)]) for name in names]
        key = joint_codes(both, len(old) + len(new))
        before, after = key[: len(old)], key[len(old) :]
        if determines(before, values) and _is_confirmed(before, values):
            known = np.full(key.max() + 1, np.nan)
            known[before] = values
            yield known[after]


def _is_confirmed(key: Array, values: Array) -> bool:
    """Tell a real lookup from a chance one: its less common values must recur at their keys."""
    uncommon = values != pd.Series(values).mode()[0]
    return count(values) == 1 or uncommon.sum() - count(key[uncommon]) >= max(3, uncommon.sum() / 3)


def _pair_lookups(values: Array, old: pd.DataFrame, new: pd.DataFrame) -> Iterator[Array]:
    return _lookups(values, old, new, width=2)
