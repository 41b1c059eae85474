"""Deciding who the subjects are, or asking."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ordcheck.errors import OrdcheckError, listing
from ordcheck.formula.expr import Array
from ordcheck.partitions import count, determines, equivalent, joint_codes
from ordcheck.readers.graph.groupings import MANY_GROUPS, Grouping, Structure
from ordcheck.readers.graph.usage import components
from ordcheck.readers.infer.names import names_fixed_levels, names_others, names_subjects
from ordcheck.readers.infer.roles import follows_time, repeated_subjects
from ordcheck.readers.tables import read_subjects

_WAYS_OUT = (
    "Name the subject's dim or column with subject=, or list the subject's effects with "
    "random_effects= (an empty list if there are none)."
)


class Subjects(NamedTuple):
    """Each record's subject and the subjects' labels, which have no name if there are none."""

    codes: Array
    labels: pd.Index
    effects: Sequence[str] | None
    """Their effects, if those are settled already."""


def find_subjects(
    structure: Structure,
    table: pd.DataFrame,
    subject: str | None,
    random_effects: Sequence[str] | None,
    time: str | None,
    advice: str,
) -> Subjects:
    """Return the subjects that are named, or that the model's effects or else the table show."""
    names = structure.vectors if random_effects is None else random_effects
    groupings = list(filter(None, map(structure.grouping, names)))
    if single := _single_subject(structure, table, subject, random_effects, groupings):
        return single
    if subject is not None:
        return Subjects(*_named(structure, table, subject, groupings, advice), random_effects)
    if random_effects is not None:
        chosen = _outermost(groupings, random_effects)
    else:
        chosen = _inferred(structure, groupings, table, time)
    if chosen is not None:
        return Subjects(*_numbered(chosen, table), random_effects)
    return Subjects(*_ignored_by_the_model(table, time), [])


def _ignored_by_the_model(table: pd.DataFrame, time: str | None) -> tuple[Array, pd.Index]:
    """Return the table's repeated subjects, so as to test their dependence; else the records."""
    columns = repeated_subjects(table, time)
    if len(columns) > 1:
        raise OrdcheckError(
            f"The model has no subject effects, but the columns {listing(columns)} each look like "
            "subjects with several records. Name the subject with subject=."
        )
    if columns:
        return read_subjects(table[columns[0]])
    return np.arange(len(table)), pd.RangeIndex(len(table))


def _single_subject(
    structure: Structure,
    table: pd.DataFrame,
    subject: str | None,
    listed: Sequence[str] | None,
    groupings: Sequence[Grouping],
) -> Subjects | None:
    """Return the one subject of all records, whose effects no grouping can give away."""

    def is_subject(name: str | None) -> bool:
        if subject is None or name is None:
            return names_subjects(name)
        return name == subject or name.startswith(f"{subject}__")

    dims = {
        name: dim
        for name, shape in structure.shapes.items()
        for dim, size in zip(structure.dims(name), shape, strict=True)
        if name in structure.uses and size == 1 and is_subject(dim)
    }
    columns = [name for name in table if is_subject(name) and count(table[name]) == 1]
    has_several = any(is_subject(name) and name not in columns for name in table) or (
        subject is None and any(names_subjects(g.dim) for g in groupings)
    )
    if has_several or not (dims or columns) or (len(table) == 1 and not dims):
        return None
    if listed is None and not dims and not any(map(structure.may_be_random, structure.shapes)):
        return Subjects(*read_subjects(table[subject]), []) if subject else None
    if listed is None and not dims:
        raise OrdcheckError(
            f"All records are of one subject ({columns[0]!r}), so nothing shows which variables "
            "are its effects. List them with random_effects= (an empty list if there are none)."
        )
    effects = list(dims) if listed is None else listed
    if columns:
        return Subjects(*read_subjects(table[columns[0]]), effects)
    dim = next(iter(dims.values()))
    labels = pd.Index(list(structure.model.coords.get(dim) or [0]), name=dim)
    return Subjects(np.zeros(len(table), int), labels, effects)


def _named(
    structure: Structure, table: pd.DataFrame, subject: str, groupings: list[Grouping], advice: str
) -> tuple[Array, pd.Index]:
    by_dim = [
        grouping
        for name in structure.vectors
        for axis, dim in enumerate(structure.dims(name))
        if dim == subject and (grouping := structure.along(name, axis))
    ]
    if by_dim:
        codes = np.max([grouping.codes for grouping in by_dim], axis=0)
        return _numbered(replace(by_dim[0], codes=codes), table)
    if subject not in table:
        return _of_unfollowed_effect(structure, table, subject, groupings, advice)
    codes, labels = read_subjects(table[subject])
    followed = [g for g in groupings if g.variable not in dict(structure.hidden)]
    if not any(_within(g.active, codes) for g in followed):
        for g in followed:
            if names_subjects(g.dim) or (g.size == len(labels) and structure.is_hierarchical(g)):
                raise _disagreement(subject, g)
    return codes, labels


def _of_unfollowed_effect(
    structure: Structure, table: pd.DataFrame, dim: str, groupings: list[Grouping], advice: str
) -> tuple[Array, pd.Index]:
    """Return the subjects of a dim whose effect cannot be followed to the records."""
    effects = [name for name in structure.vectors if dim in structure.dims(name)]
    if not effects:
        dims = dict.fromkeys(g.dim for g in groupings if g.dim)
        raise OrdcheckError(
            f"subject={dim!r} is neither a dim that groups the records ({listing(dims)}) nor a "
            f"column ({listing(table, 20)}). {advice}"
        )
    size = structure.shapes[effects[0]][structure.dims(effects[0]).index(dim)]
    for grouping in filter(None, map(structure.grouping, effects)):
        if grouping.size == size:
            return _numbered(replace(grouping, dim=dim, labels=None), table)
    raise OrdcheckError(
        f"subject={dim!r} is a dim of {listing(effects)}, but that cannot be followed to the "
        f"records, so each record's subject is needed as a column. {advice}"
    )


def _disagreement(column: str, grouping: Grouping) -> OrdcheckError:
    return OrdcheckError(
        f"The subjects in the column {column!r} are not those of the model's {grouping}. data= "
        "must have the rows that were fitted, in the model's order."
    )


def _within(inner: Array, outer: Array) -> bool:
    both = (inner >= 0) & (outer >= 0)
    return determines(inner[both], outer[both])


def _numbered(grouping: Grouping, table: pd.DataFrame) -> tuple[Array, pd.Index]:
    """Label the groups; a column of the dim's name has the last word on records in no group."""
    name, codes, known = grouping.dim or "subject", grouping.codes, grouping.codes >= 0
    if grouping.dim in table:
        moved = grouping.active >= 0
        if not equivalent(grouping.active[moved], table[name][moved]):
            raise _disagreement(name, grouping)
    if name in table and equivalent(codes[known], table[name][known]):
        if grouping.labels is None or not known.all():
            return read_subjects(table[name])
    elif not grouping.dim:
        for column in filter(names_subjects, table):
            if equivalent(codes[known], table[column][known]):
                return read_subjects(table[column])
    if not known.all():
        codes = np.where(known, codes, codes.max() + 1 + np.arange(len(codes)))
    present, subject = np.unique(codes, return_inverse=True)
    labelled = grouping.labels is not None and known.all() and grouping.labels.is_unique
    labels = grouping.labels[present] if labelled else pd.Index(present)  # type: ignore[index]
    return subject, pd.Index(list(labels), name=name, tupleize_cols=False)


def _merge(groupings: Sequence[Grouping]) -> Grouping | None:
    """Return the one grouping that several variables share or complete, if there is one."""
    first = max(groupings, key=lambda g: (g.labels is not None, (g.codes >= 0).sum()))
    if (first.codes >= 0).all() and all(_same(first.codes, g.codes) for g in groupings):
        return first
    size = len(first.codes)
    width = max(g.active.max() for g in groupings) + 1
    dims = [g.dim or g.variable for g in groupings]
    rows = [np.flatnonzero(g.active >= 0) for g in groupings]
    parts = zip(groupings, rows, dims, strict=True)
    elements = [g.active[r] + width * dims.index(dim) for g, r, dim in parts]
    joint = components(np.concatenate(rows), np.concatenate(elements), size)
    if not all(_same(joint, g.active) for g in groupings):
        return None
    if len(set(dims)) == 1:
        return replace(first, codes=np.max([g.codes for g in groupings], axis=0))
    return Grouping(first.variable, joint, joint)


def _same(first: Array, second: Array) -> bool:
    return _within(first, second) and _within(second, first)


def _outermost(groupings: list[Grouping], listed: Sequence[str]) -> Grouping | None:
    if not listed:
        return None
    if groupings and (merged := _merge(groupings)):
        return merged
    for outer in groupings:
        if all(_within(g.active, outer.codes) for g in groupings):
            return outer
    raise OrdcheckError(
        f"The random_effects {listing(listed)} do not belong to one grouping of the records. List "
        "only the subject's effects, and name the subject with subject=."
    )


def _inferred(
    structure: Structure, groupings: list[Grouping], table: pd.DataFrame, time: str | None
) -> Grouping | None:
    random = [g for g in groupings if names_subjects(g.dim) or structure.is_hierarchical(g)]
    largest = max((g.size for g in random), default=0)
    doubtful = [
        g
        for g in groupings
        if all(g is not other for other in random) and _may_be_subjects(g, largest, table, time)
    ]
    if not random:
        _require_no_doubt(structure, doubtful)
        return None
    if (merged := _merge(random + doubtful)) is None:
        choices = "; ".join(map(str, random + doubtful))
        raise OrdcheckError(f"The model has several groupings: {choices}. {_WAYS_OUT}")
    if not _looks_like_subjects(merged, table, table.get(time)):
        raise OrdcheckError(
            f"The only grouping is {merged}, which may be visits, items or sites and not subjects. "
            + _WAYS_OUT
        )
    return merged


def _may_be_subjects(
    grouping: Grouping, largest: int, table: pd.DataFrame, time: str | None
) -> bool:
    """Tell whether groups with a fixed distribution may be subjects, beside `largest` random."""
    if names_others(grouping.dim):
        return False
    if time in table and grouping.codes.min() >= 0 and follows_time(grouping.codes, table[time]):
        return True
    if grouping.size < largest:
        return False
    if grouping.size**2 >= len(table) or (grouping.size >= MANY_GROUPS and not grouping.dim):
        return True
    shown = repeated_subjects(table, time)
    if shown:
        return any(equivalent(table[name], grouping.codes) for name in shown)
    return grouping.size >= MANY_GROUPS and not names_fixed_levels(grouping.dim)


def _require_no_doubt(structure: Structure, doubtful: list[Grouping]) -> None:
    """Refuse to call a model free of effects while something in it may be one."""
    if doubtful:
        raise OrdcheckError(
            f"{doubtful[0]} groups the records but has a fixed distribution, so it may be a random "
            f"or a fixed effect. {_WAYS_OUT}"
        )
    for name, operation in structure.hidden:
        if name in structure.vectors and (
            max(structure.shapes[name]) >= 2 * MANY_GROUPS
            or any(map(names_subjects, structure.dims(name)))
        ):
            raise OrdcheckError(
                f"{name!r} may be a random effect, but it enters through {operation}, which cannot "
                f"be followed to the records. {_WAYS_OUT}"
            )
    pieces = [
        name
        for name in structure.shapes
        if name in structure.uses
        and structure.moved_by(name).mean() <= 0.25
        and structure.grouping(name) is None
    ]
    if len(pieces) >= MANY_GROUPS:
        raise OrdcheckError(
            f"The variables {listing(pieces)} each serve a few records, as effects written one "
            "subject at a time do. Write such effects as one vector, or pass random_effects=[]."
        )


def _columns_deny(grouping: Grouping, table: pd.DataFrame) -> bool:
    """Tell whether the table has other subjects, or calls the groups sites or the like."""
    known = grouping.codes >= 0
    labels = [name for name in table if table[name].dtype.kind != "f" or names_subjects(name)]
    same = [name for name in labels if equivalent(table[name][known], grouping.codes[known])]
    if any(map(names_subjects, same)):
        return False
    repeated = [name for name in labels if count(table[name]) < len(table)]
    return any(map(names_others, same)) or any(map(names_subjects, repeated))


def _looks_like_subjects(grouping: Grouping, table: pd.DataFrame, times: pd.Series | None) -> bool:
    if names_subjects(grouping.dim) or names_others(grouping.dim):
        return names_subjects(grouping.dim)
    if _columns_deny(grouping, table):
        return False
    size = len(grouping.codes)
    if times is not None:
        if determines(grouping.codes, times) and grouping.size < size:
            return False
        if count(joint_codes([grouping.codes, times], size)) == size and count(times) < size:
            return True
    return grouping.size**2 >= size or grouping.size >= 3 * MANY_GROUPS
