"""Proposing the columns that the model's inputs were made from.

A graph holds numbers, not columns. Every way in which the table reproduces an input is kept, so
that a new table on which they disagree is refused rather than read by one of them.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ordcheck.design import Derived, Source
from ordcheck.fit import Records
from ordcheck.formula.expr import Array
from ordcheck.readers.infer import histories
from ordcheck.readers.infer.matching import STRONG_EVIDENCE, Candidate, Candidates


class SourceFinder:
    """Explains inputs by some columns of the records' table, the likeliest first.

    The user has vouched for the `stated` columns. `terms` are computed by the model's own code.
    """

    def __init__(
        self,
        records: Records,
        names: Sequence[str],
        stated: Collection[str] = (),
        terms: Sequence[Derived] = (),
    ) -> None:
        self._records, self._stated = records, stated
        self._columns = Candidates({n: records.table[n] for n in names}, records.subject, stated)
        self._terms = Candidates({t: self._made(t) for t in terms}, records.subject, terms)
        self._derived: dict[Derived, Candidate] = {}

    def sources(self, x: Array, name: str | None, *, is_index: bool) -> tuple[Source, ...]:
        """Return the ways to make an input, which the model may hold as data with a `name`."""
        if not np.isfinite(x).all():  # only a lookup can reproduce these
            finite = self.sources(
                pd.factorize(x, use_na_sentinel=False)[0] * 1.0, None, is_index=True
            )
            own = pd.unique(x)
            lookups = (s for s in finite if s.along is None)
            return tuple(replace(s, offsets=own[s.offsets.astype(int)]) for s in lookups)
        if not is_index and (
            terms := _all(c.line(x) or _two_valued(c, x) for c in self._terms.plausible(x))
        ):
            return (min(terms, key=lambda term: not term.is_copy),)
        candidates = self._columns.plausible(x)
        found = self._by_one_column(x, candidates, is_index) or self._columns.pairs(x)
        if own := self._named(x, name, is_index):
            # Other columns stand in only if a new table lacks the one that the model names.
            return own, *(replace(s, is_needed=False) for s in found if s.columns != own.columns)
        if stated := [s for s in found if set(s.columns) <= set(self._stated)]:
            found = [s for s in stated if s.is_copy] or stated
            found[0] = replace(found[0], is_needed=True)
        return *found, *self._rivals(x, found)

    def _made(self, column: Derived) -> pd.Series:
        records = self._records
        return pd.Series(column.make(records.table, records.subject, records.times))

    def _named(self, x: Array, name: str | None, is_index: bool) -> Source | None:
        if name not in self._records.table:
            return None
        assert name
        column = Candidate(name, self._records.table[name], self._records.subject, True)
        line, lookup = None if is_index else column.line(x), column.lookup(x)
        return line or (lookup[0] if lookup else None)

    def _by_one_column(self, x: Array, columns: list[Candidate], is_index: bool) -> list[Source]:
        """Return lines before lookups, and say which a new table must be able to supply."""
        lines = {c: line for c in columns if not is_index and (line := c.line(x))}
        lookups = {c: pair for c in columns if c not in lines and (pair := c.lookup(x))}
        luck = np.log(len(self._columns.all) + 1)
        convincing = [c for c, (_, e) in lookups.items() if e > STRONG_EVIDENCE + luck]
        if not lines and not convincing:  # in a small table, nothing is
            least = {c: 0 if c.key in self._stated else luck for c in lookups}
            convincing = [c for c, (_, evidence) in lookups.items() if evidence > least[c]]
        found = lines | {c: lookups[c][0] for c in convincing}
        if not found:
            return []

        copies = [c for c, source in found.items() if source.is_copy]
        coarsest = min(c.n_levels for c in found)
        # A copy of doses or weeks is no accident. One of codes 0, 1, 2 may stand for any function.
        settled = any(c.key == self._records.time for c in copies) or (copies and not _are_codes(x))

        def is_needed(column: Candidate) -> bool:
            if settled:
                return column in copies
            return column.n_levels == coarsest and (column.is_ordered or not (lines or copies))

        def preference(c: Candidate) -> tuple[bool, ...]:
            return not is_needed(c), c.key != self._records.time, c not in copies, c not in lines

        return [replace(found[c], is_needed=is_needed(c)) for c in sorted(found, key=preference)]

    def _rivals(self, x: Array, found: Sequence[Source]) -> list[Source]:
        """Return explanations by a subject's other rows, unless a copy has settled the matter."""
        time, table = self._records.time, self._records.table
        vouched = [time, *self._stated]
        if any(s.is_copy and s.columns[0] in vouched for s in found):
            return []
        rivals, is_line = [], any(not source.keys for source in found)
        visit_number = self._candidate(histories.VISIT_NUMBER)
        counted = visit_number.line(x) if not (is_line and self._stated) else None
        if counted and counted.slopes is not None and np.isclose(counted.slopes[0], 1):
            rivals.append(counted)
        if is_line:
            return rivals
        names = [name for s in found if s.is_needed for name in s.columns]
        for name in dict.fromkeys(names or filter(None, [time])):
            if table[name].dtype.kind in ("iufmM" if name == time else "iuf"):
                rivals += self._over_visits(x, name, found)
        return rivals

    def _over_visits(self, x: Array, name: str, found: Sequence[Source]) -> list[Source]:
        """Return the input as a column's change, last value or running total, or by the gap."""
        change, *others = map(self._candidate, histories.made_over_visits(name))
        if np.isin(x, (0, 1)).all():  # most likely "after baseline", unless it is the gap itself
            return _all([_copied(change, x)]) if name == self._records.time else []
        if lines := _all(column.line(x) for column in (change, *others)):
            return lines
        is_simpler = all(change.n_levels < len(s.offsets) and not s.is_copy for s in found)
        lookup = change.lookup(x) if is_simpler else None
        return [lookup[0]] if lookup and lookup[1] > STRONG_EVIDENCE else []

    def _candidate(self, column: Derived) -> Candidate:
        if column not in self._derived:
            made = Candidate(column, self._made(column), self._records.subject, False)
            self._derived[column] = made
        return self._derived[column]


def _all(sources: Iterable[Source | None]) -> list[Source]:
    return [source for source in sources if source]


def _copied(column: Candidate, x: Array) -> Source | None:
    found = column.lookup(x)
    return found[0] if found and found[0].is_copy else None


def _two_valued(column: Candidate, x: Array) -> Source | None:
    found = column.lookup(x) if column.n_levels == 2 else None
    return found[0] if found else None


def _are_codes(x: Array) -> bool:
    distinct = np.unique(x)
    return bool(distinct[0] in (0, 1) and (np.diff(distinct) == 1).all())
