"""Making a model's inputs from a new table, in the ways that the design records."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ordcheck.design import Column, Derived, Input, Source
from ordcheck.errors import OrdcheckError, listing
from ordcheck.fit import Records
from ordcheck.formula.expr import Array
from ordcheck.readers import tables

_STATE_IT = (
    "Say which columns the model uses with covariates=, when you read the fit. If the input is a "
    "transformation, make it a column of both tables, or hold it in pm.Data."
)


class _CannotMakeError(Exception):
    """A source cannot supply some rows; `values` is NaN there."""

    def __init__(self, cause: str, values: Array | None = None) -> None:
        super().__init__(cause)
        self.values = values


class InputMaker:
    """Evaluates sources on some records."""

    def __init__(self, records: Records) -> None:
        self._records, self._derived = records, dict[Derived, pd.Series]()

    def __call__(self, wanted: Input) -> Array:
        """Return an input's values, unless its sources disagree or a needed one fails."""
        what = f"The input for {wanted.serves}" if wanted.serves else "An input of the model"
        if not wanted.sources:
            raise OrdcheckError(
                f"{what} cannot be made from a new table: no column of the original one reproduces "
                "it. Make it a column of both tables, or hold it in pm.Data."
            )
        made, partial, failures = self._attempt(self._in_force(wanted))
        has_copy = any(source.is_copy for source in made)
        for source, failure in failures.items():
            is_absent = failure.values is None
            if not made or (source.is_needed and not (is_absent and has_copy)):
                raise OrdcheckError(
                    f"{what} cannot be made from the new table. In the original one it is "
                    f"{source}, but {failure}. {_STATE_IT}"
                )
        (first, values), *others = (made | partial).items()
        slack = 1e-5 * np.ptp(np.nan_to_num(wanted.values, posinf=0, neginf=0))
        for other, rival in others:
            differs = ~np.isclose(rival, values, atol=slack) & ~np.isnan(rival)
            if differs.any():
                raise OrdcheckError(
                    f"{what} is ambiguous. In the original table it is both {first} and {other}, "
                    f"and those differ in the new one, in rows {self._rows(differs)}. {_STATE_IT}"
                )
        return values

    def _in_force(self, wanted: Input) -> tuple[Source, ...]:
        """Return just the column that the model itself names, if the table has it."""
        return wanted.sources[: 1 if wanted.named_column in self._records.table else None]

    def _attempt(
        self, sources: tuple[Source, ...]
    ) -> tuple[dict[Source, Array], dict[Source, Array], dict[Source, _CannotMakeError]]:
        """Return the sources that supply every row, those that supply some, and all failures."""
        made, partial, failures = {}, {}, {}
        for source in sources:
            try:
                made[source] = self._evaluate(source)
            except _CannotMakeError as failure:
                failures[source] = failure
                if failure.values is not None:
                    partial[source] = failure.values
        return made, partial, failures

    def _evaluate(self, source: Source) -> Array:
        if absent := [name for name in source.columns if name not in self._records.table]:
            raise _CannotMakeError(f"the new table has no column {listing(absent)}")
        level, causes = self._levels(source), []
        values = np.where(level < 0, np.nan, source.offsets[level])
        if (unseen := level < 0).any():
            names = " and ".join(map(str, source.keys))
            own = self._column(next(iter(source.keys)))[unseen]
            shown = f" ({listing(own.unique(), 4)})" if len(source.keys) == 1 else ""
            causes.append(f"{names} has unseen values{shown} in rows {self._rows(unseen)}")
        if source.along is not None and source.slopes is not None:
            column = self._column(source.along)
            numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
            unusable = ~np.isfinite(numbers)
            far = (numbers < source.span[0]) | (numbers > source.span[1])
            if unusable.any():
                held, rows = listing(column[unusable].unique(), 4), self._rows(unusable)
                causes.append(f"{source.along} is not a finite number ({held}) in rows {rows}")
            if far.any():
                causes.append(
                    f"{source.along} is far outside its fitted range in rows {self._rows(far)}, "
                    "where a cap or another transformation would not have shown"
                )
            values = values + source.slopes[level] * np.where(unusable | far, np.nan, numbers)
        if np.isnan(values).any():
            raise _CannotMakeError(next(iter(causes), "that is unknown at its new values"), values)
        return values

    def _levels(self, source: Source) -> Array:
        """Return each row's place among a source's keys, or -1."""
        size = len(self._records)
        fitted, new = np.zeros(len(source.offsets), int), np.zeros(size, int)
        for key, values in source.keys.items():
            distinct, place = values.unique(), pd.factorize(values, use_na_sentinel=False)[0]
            found = tables.positions(self._column(key), distinct)
            fitted = fitted * len(distinct) + place
            new = np.where((new < 0) | (found < 0), -1, new * len(distinct) + found)
        return pd.Index(fitted).get_indexer(new)

    def _column(self, column: Column) -> pd.Series:
        records = self._records
        if isinstance(column, str):
            return records.table[column]
        if column not in self._derived:
            self._derived[column] = pd.Series(
                column.make(records.table, records.subject, records.times)
            )
        return self._derived[column]

    def _rows(self, mask: Array) -> str:
        return listing(self._records.obs[mask], 4)
