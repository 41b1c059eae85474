"""Finding the ways in which some columns reproduce a vector of numbers."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

from ordcheck.design import Column, Source
from ordcheck.formula.expr import Array
from ordcheck.partitions import codes, count, determines, first_of_each, joint_codes

_SCREENED_ROWS, _SCREENED_PAIRS = 2000, 256
_ROUNDING = 1e-6  # of an input's range, which allows for single precision
_FEW_LEVELS, _PARTNERS = 50, 8
_EXTRAPOLATION = 0.5  # of a column's fitted range: further out, an unseen cap becomes likely
STRONG_EVIDENCE = 7.0
"""Minus the log of the chance that a column would reproduce an input by luck."""


class Candidate:
    """A column, prepared for comparison with many inputs."""

    def __init__(self, key: Column, values: pd.Series, subject: Array, is_trusted: bool) -> None:
        self.key, self.values, self._subject, self._is_trusted = key, values, subject, is_trusted

    @cached_property
    def levels(self) -> Array:
        """Codes that follow the order of the values, where they have one."""
        return pd.factorize(self.values, sort=self.is_ordered, use_na_sentinel=False)[0]

    @property
    def n_levels(self) -> int:
        """The number of distinct values."""
        return int(self.levels.max()) + 1

    @property
    def is_ordered(self) -> bool:
        """Whether it holds numbers or dates."""
        return self.values.dtype.kind in "biufmM"

    @cached_property
    def numbers(self) -> Array | None:
        """The values, if all are finite numbers."""
        if self.values.dtype.kind not in "biuf":
            return None
        numbers = self.values.to_numpy(float, na_value=np.nan)
        return numbers if np.isfinite(numbers).all() else None

    @cached_property
    def units(self) -> Array:
        """Rows that count as separate evidence: one per subject, if the column never changes."""
        between = count(self._subject) > 1 and determines(self._subject, self.levels)
        return first_of_each(self._subject) if between else np.arange(len(self._subject))

    @property
    def span(self) -> tuple[float, float]:
        """The values at which a line through this column can be trusted."""
        if self._is_trusted or self.numbers is None:
            return -np.inf, np.inf
        reach = _EXTRAPOLATION * np.ptp(self.numbers)
        return self.numbers.min() - reach, self.numbers.max() + reach

    def line(self, x: Array) -> Source | None:
        """Return the input as a copy or a rescaling; two points make a line, but show nothing."""
        if (numbers := self.numbers) is None:
            return None
        if _close(numbers, x):
            may_be_indicator = np.isin(x, (0, 1)).all() and not self._is_trusted
            if may_be_indicator:
                return None
            return Source({}, np.zeros(1), self.key, np.ones(1), self.span, is_copy=True)
        lines = _lines(np.zeros(len(x), int), numbers, x) if self.n_levels > 2 else None
        return lines and Source({}, lines[0], self.key, lines[1], self.span)

    def lookup(self, x: Array) -> tuple[Source, float] | None:
        """Return the input as any function of this column, and the evidence that it is one."""
        leaders = first_of_each(self.levels)
        if not _close(x[leaders][self.levels], x):
            return None
        is_copy = self.numbers is not None and _close(self.numbers, x)
        source = Source({self.key: self.at(leaders)}, x[leaders], is_copy=is_copy)
        if is_copy:
            return source, np.inf
        evidence = _evidence(self.levels[self.units], x[self.units])
        steps = np.diff(x[leaders])
        if self.is_ordered and (steps * steps.sum() > 0).all():  # one of n! orders, or its reverse
            evidence = max(evidence, np.log(np.arange(3, len(leaders) + 1)).sum())
        return source, evidence

    def at(self, rows: Array) -> pd.Index:
        """Return some rows' values, as keys."""
        return pd.Index(self.values.iloc[rows].astype(object), dtype=object)


class Candidates:
    """Columns that may explain inputs. A few pairs of neighbouring rows rule most of them out."""

    def __init__(
        self, columns: Mapping[Column, pd.Series], subject: Array, trusted: Collection[Column] = ()
    ) -> None:
        self.all = [Candidate(key, x, subject, key in trusted) for key, x in columns.items()]
        rng = np.random.default_rng(0)
        sample = rng.permutation(len(subject))[:_SCREENED_ROWS]
        places = np.linspace(0, max(len(sample) - 2, 0), _SCREENED_PAIRS).astype(int)
        self._rows = np.zeros((2, len(self.all), _SCREENED_PAIRS), int)
        self._tied = np.zeros(self._rows.shape[1:], bool)
        for i, candidate in enumerate(self.all):
            levels = pd.factorize(candidate.values.iloc[sample], sort=candidate.is_ordered)[0]
            order = np.argsort(levels, kind="stable")
            pairs = order.take([places, places + 1], mode="clip")
            self._rows[:, i], self._tied[i] = sample[pairs], np.equal(*levels[pairs])

    def _steps(self, x: Array) -> Array:
        """Return how an input changes between neighbours in each column's order."""
        steps = x[self._rows[1]] - x[self._rows[0]]
        return np.where(np.abs(steps) <= _slack(x), 0, steps)

    def plausible(self, x: Array) -> list[Candidate]:
        """Return the columns that may determine an input."""
        steps = self._steps(x)
        consistent = ~(self._tied & (steps != 0)).any(axis=1)
        monotone = (steps >= 0).all(axis=1) | (steps <= 0).all(axis=1)
        return [self.all[i] for i in np.flatnonzero(consistent & (monotone | self._tied.any(1)))]

    def pairs(self, x: Array) -> list[Source]:
        """Return the simplest ways in which two columns make an input, as a product does."""
        roughness = (self._steps(x) ** 2).mean(axis=1) / (2 * x.var())  # 1 if unrelated
        related = [self.all[i] for i in np.argsort(roughness)[:3] if roughness[i] < 0.75]
        if not related:
            return []
        groupings = [self.all[i] for i in np.argsort(roughness) if self._tied[i].mean() > 0.5]
        partners = dict.fromkeys([*related, *groupings[:_PARTNERS]])
        found: dict[frozenset[Candidate], Source] = {}
        for first, second in product(related, partners):
            if first is not second and (source := _from_two(first, second, x)):
                found.setdefault(frozenset([first, second]), source)
        fewest = min((len(source.offsets) for source in found.values()), default=0)
        return [source for source in found.values() if len(source.offsets) == fewest]


def _from_two(first: Candidate, second: Candidate, x: Array) -> Source | None:
    """Return the input as a line in one column for each level of the other, or as a lookup."""
    cells = joint_codes([first.levels, second.levels], len(x))
    for group, along in sorted([(first, second), (second, first)], key=lambda p: p[0].n_levels):
        checked = count(cells) > 2 * group.n_levels + 1
        if along.numbers is None or group.n_levels > _FEW_LEVELS or not checked:
            continue
        if lines := _lines(group.levels, along.numbers, x):
            keys = {group.key: group.at(first_of_each(group.levels))}
            return Source(keys, lines[0], along.key, lines[1], along.span)
    leaders, units = first_of_each(cells), max(first.units, second.units, key=len)
    if _close(x[leaders][cells], x) and _evidence(cells[units], x[units]) > STRONG_EVIDENCE:
        return Source({part.key: part.at(leaders) for part in (first, second)}, x[leaders])
    return None


def _slack(x: Array) -> float:
    return _ROUNDING * np.ptp(x)


def _close(made: Array, x: Array) -> bool:
    return bool(np.abs(made - x).max() <= _slack(x))


@np.errstate(invalid="ignore")
def _lines(group: Array, along: Array, x: Array) -> tuple[Array, Array] | None:
    """Return each group's offset and slope, if lines reproduce an input; NaN if not known."""
    sizes = np.bincount(group)
    centre, level = (np.bincount(group, values) / sizes for values in (along, x))
    deviation = along - centre[group]
    varies = np.bincount(group, np.abs(deviation)) > _slack(along) * sizes
    slopes = np.bincount(group, deviation * (x - level[group])) / np.bincount(group, deviation**2)
    slopes = np.where(varies, slopes, 0)
    offsets = level - slopes * centre
    if not _close(offsets[group] + slopes[group] * along, x):
        return None
    return offsets, np.where(varies, slopes, np.nan)


def _evidence(key: Array, x: Array) -> float:
    """Return minus the log chance that rows would repeat the value of their key's first row."""
    level = codes(x.round(9))
    surprise = -np.log(np.bincount(level) / len(x))[level]
    return float(surprise.sum() - surprise[first_of_each(key)].sum())
