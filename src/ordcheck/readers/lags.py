"""Detecting a predictor that is made from the subject's own earlier responses.

Such a predictor arrives as plain numbers, so it is recognised by what it does: it is decided by
the earlier responses far more closely than by the visit or by the current response.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ordcheck.fit import Records
from ordcheck.formula.expr import Array
from ordcheck.partitions import codes, count, determines, joint_codes, rank_within

_ENOUGH_RECORDS, _ENOUGH_PAIRS, _MAX_ORDERS = 3000, 30, 6


def find_lagged_input(records: Records, inputs: Mapping[str, Array]) -> str | None:
    """Return the name of an input that is a function of the subject's earlier responses."""
    sizes = np.bincount(records.subject)
    sample = np.flatnonzero((sizes.cumsum() - sizes < _ENOUGH_RECORDS)[records.subject])
    subject, y = records.subject[sample], records.y[sample]
    if count(subject) == len(subject):
        return None
    inputs = {name: values[sample] for name, values in inputs.items()}
    if records.times is not None and 1 < count(records.times[sample]) < len(sample) / 2:
        inputs = {name: x for name, x in inputs.items() if not determines(records.times[sample], x)}
    changing = {name: x for name, x in inputs.items() if not determines(subject, x)}
    for order in _orders(records, sample, changing):
        history = _History(subject[order], y[order])
        for name, values in inputs.items():
            if history.starts(values[order]) or (
                name in changing and history.decides(values[order])
            ):
                return name
    if records.times is None:
        return next((n for n, x in changing.items() if _repeats_responses(subject, y, x)), None)
    times, table = records.times[sample], records.table.iloc[sample]
    for series in _series(subject, times, [*changing.values(), *(table[c] for c in table)]):
        order = np.lexsort([times, series])
        history = _History(series[order], y[order])
        for name, values in changing.items():
            if not determines(series, values) and history.decides(values[order]):
                return name
    return None


def _series(subject: Array, times: Array, columns: Sequence[Any]) -> Iterator[Array]:
    """Yield parts of a subject's records within which the previous record is the one lagged.

    These are the items that share a visit, or else the stretches between missed visits.
    """
    size = len(subject)
    visits = joint_codes([subject, times], size)
    if count(visits) < size:
        items = [pd.Series(visits).groupby(visits).cumcount(), *columns]
        parts = (joint_codes([subject, item], size) for item in items)
        distinct = {
            part.tobytes(): part
            for part in parts
            if count(part) < size and count(joint_codes([part, times], size)) > 0.9 * size
        }
        yield from list(distinct.values())[:_MAX_ORDERS]
    elif count(times) < size / 2:
        missed = np.unique(times, return_inverse=True)[1] - rank_within(subject, times)
        stretches = joint_codes([subject, missed], size)
        if count(subject) < count(stretches) < size:
            yield stretches


def _orders(records: Records, sample: Array, inputs: Mapping[str, Array]) -> Iterator[Array]:
    """Yield the order in time or, if that is not given, every order that might be."""
    subject = records.subject[sample]
    if records.times is not None:
        yield np.lexsort([records.times[sample], subject])
        return
    yield np.argsort(subject, kind="stable")
    table = records.table.iloc[sample]
    columns = [*inputs.values(), *(table[name] for name in table)]
    clocks = [x for x in columns if count(joint_codes([subject, x], len(x))) > 0.9 * len(x)]
    for clock in clocks[:_MAX_ORDERS]:
        yield np.lexsort([pd.factorize(clock, sort=True)[0], subject])


class _History:
    """Summaries of each record's earlier responses; records are sorted by subject and time."""

    def __init__(self, subject: Array, y: Array) -> None:
        responses = pd.Series(y).groupby(subject)
        rank = responses.cumcount().to_numpy()
        previous = responses.shift(1)
        running = previous.groupby(subject)
        summaries = [previous, responses.shift(2), running.cummax(), running.cumsum()]
        summaries.append(previous * (y.max() + 1) + responses.shift(2).fillna(0))
        # Shuffled, so that neighbours within a group are seldom one subject's records.
        self._later = np.random.default_rng(0).permutation(np.flatnonzero(rank > 0))
        self._rank, self._first_y = rank, responses.transform("first").to_numpy()
        visit = rank[self._later]
        plain = [codes(summary.to_numpy()[self._later]) for summary in summaries]
        self._keys = plain + [joint_codes([key, visit], len(visit)) for key in plain]
        self._innocent = [visit, y[self._later], joint_codes([visit, y[self._later]], len(visit))]

    def decides(self, values: Array) -> bool:
        """Tell whether the history decides the values, which are zero, or those that are not.

        The last two find a lagged response that was multiplied by another covariate.
        """
        values, everywhere = values[self._later], slice(None)
        for x, kept in (values, everywhere), (values == 0, everywhere), (values, values != 0):
            counts = [_disagreements(key[kept], x[kept]) for key in self._innocent]
            measured = counts if counts[2][1] > _ENOUGH_PAIRS else counts[:2]
            usual = min(misses / max(pairs, 1) for misses, pairs in measured)
            if any(_beyond_chance(*_disagreements(k[kept], x[kept]), usual) for k in self._keys):
                return True
        return False

    def starts(self, values: Array) -> bool:
        """Tell whether the first response decides the value at the first record, or the second.

        The second finds a baseline response that was multiplied by the time.
        """
        for rows in self._rank == 0, self._rank == 1:
            x = values[rows]
            misses, pairs = _disagreements(self._first_y[rows], x)
            agreement = ((np.bincount(codes(x)) / len(x)) ** 2).sum()
            if not misses and agreement**pairs < 1e-6:
                return True
        return False


def _disagreements(key: Array, values: Array) -> tuple[int, int]:
    """Count the neighbours with equal keys whose values differ, and all with equal keys."""
    order = np.argsort(key, kind="stable")
    same = key[order][1:] == key[order][:-1]
    return int((same & (values[order][1:] != values[order][:-1])).sum()), int(same.sum())


def _beyond_chance(misses: int, pairs: int, usual: float) -> bool:
    """Allow some misses: the previous record may be one that was dropped."""
    if misses >= 0.4 * usual * pairs:
        return False
    return bool(special.bdtr(misses, pairs, usual) < (1e-8 if misses else 1e-4))


def _repeats_responses(subject: Array, y: Array, values: Array) -> bool:
    """Tell, in no order, whether each subject's values are its responses but for one."""
    if count(values) > count(y) + 1:
        return False

    width = max(y.max() + 1, count(values))
    given, responses = (
        np.bincount(subject * width + x, minlength=(subject.max() + 1) * width).reshape(-1, width)
        for x in (np.searchsorted(np.unique(values), values), y)
    )

    def surplus(shift: int) -> Array:
        return (given - np.roll(responses, shift, axis=0)).clip(0).sum(axis=1)

    return bool((surplus(0) <= 1).all() and (surplus(1) <= 1).mean() ** count(subject) < 1e-6)
