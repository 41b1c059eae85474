"""Naming the model's per-record inputs after the columns that they come from."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from ordcheck.fit import Records
from ordcheck.formula.expr import Array, Data, Expr, Parameter, is_call, record_inputs, walk
from ordcheck.partitions import codes, count, determines, equivalent, joint_codes

_FEW_LEVELS, _MAX_UNNAMED = 50, 8


def distinct_inputs(roots: Sequence[Expr]) -> dict[str, pd.Series]:
    """Return the inputs that divide the records in different ways, under names from the model."""
    coefficients: dict[Expr, str] = {}
    for node in walk(roots):
        if is_call(node, np.multiply):
            for factor, other in node.args, node.args[::-1]:
                if isinstance(other, Parameter) and isinstance(other.source, str):
                    coefficients.setdefault(factor, f"input of {other.source}")
    found: dict[str, pd.Series] = {}
    seen = set()
    for leaf, values in record_inputs(roots).items():
        pattern = codes(values).tobytes()
        if count(values) == 1 or (pattern in seen and count(values) < len(values)):
            continue
        seen.add(pattern)
        if isinstance(leaf, Data):
            name, column = leaf.name or coefficients.get(leaf, "input"), pd.Series(values)
        else:
            assert isinstance(leaf, Parameter)
            name, column = f"index of {leaf.source}", pd.Series(values, dtype="category")
        found[f"{name} {len(found) + 1}" if name in found else name] = column
    return found


def name_covariates(
    records: Records, inputs: dict[str, pd.Series]
) -> tuple[dict[str, str], pd.DataFrame]:
    """Return the column behind each input that has one, and the table with the others added."""
    table, size = records.table, len(records)
    values = {name: column.to_numpy(float) for name, column in inputs.items()}
    others = [c for c in table if c != records.time and not equivalent(table[c], records.y)]
    others.sort(key=lambda c: not _is_copied(table[c], values.values()))  # `drug` before `trt`
    source: dict[str, str] = {}
    for column in [*[records.time] * bool(records.time), *others]:
        assert column
        waiting = {name: x for name, x in values.items() if name not in source}
        source |= dict.fromkeys(_made_from(table[column], waiting, records), column)
    known = joint_codes([table[c] for c in set(source.values())], size)
    unnamed = [
        name
        for name, x in values.items()
        if name not in source
        and not (count(known) < size / 3 and determines(known, x))
        and not (name.startswith("index of") and determines(x, records.subject))
    ][:_MAX_UNNAMED]
    added = {name: inputs[name].array for name in unnamed if name not in table}
    return source | {name: name for name in unnamed}, table.assign(**added)


def _is_copied(column: pd.Series, inputs: Iterable[Array]) -> bool:
    if column.dtype.kind not in "biuf":
        return False
    return any(np.array_equal(column.to_numpy(float, na_value=np.nan), x) for x in inputs)


def _made_from(column: pd.Series, inputs: dict[str, Array], records: Records) -> list[str]:
    """Return the inputs that a column explains: its rescalings, or its dummies and transforms."""
    levels = count(column)
    if levels == 1 or column.name == records.subjects.name:
        return []
    functions = [name for name, x in inputs.items() if determines(column, x)]
    if levels <= min(_FEW_LEVELS, len(column) / 2) and not equivalent(column, records.subject):
        together = joint_codes([inputs[name] for name in functions], len(column))
        return functions if column.name == records.time or determines(together, column) else []
    order = np.argsort(pd.factorize(column, sort=True)[0])
    steps = {name: np.diff(inputs[name][order]) for name in functions}
    return [
        name
        for name, step in steps.items()
        if (step * step.sum() >= 0).all() and count(inputs[name]) > levels / 2
    ]
