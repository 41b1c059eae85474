"""The visits that subjects would have had if they had stayed.

They are the rows that the user kept without a response. Beyond those, a subject who left borrows
the later visits of one who did not, which on a common schedule is that schedule.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from ordcheck._typing import Array
from ordcheck.errors import OrdcheckError
from ordcheck.fit import Fit
from ordcheck.model import expressions as expr
from ordcheck.model.dropout import Dropout
from ordcheck.model.partitions import count, determines, first_of_each, joint_codes, visit_numbers
from ordcheck.model.records import Records
from ordcheck.readers import tables
from ordcheck.readers.history.dropout import hazard_groups
from ordcheck.readers.history.follow_up import FollowUp
from ordcheck.readers.history.own_hazard import with_own_hazard
from ordcheck.readers.scenarios.rows import Rows, lag_columns
from ordcheck.readers.scenarios.scenario import scenario_of


def with_planned_visits(fit: Fit) -> Fit:
    """Return a fit with its own records, then the later ones of its leavers, and their hazard."""
    records, dropout, design = fit.records, fit.dropout, fit.design
    assert dropout
    groups = hazard_groups(fit)
    follow_up = FollowUp.of(records, list(groups.values()))
    kept, reached = _kept_rows(fit, follow_up)
    borrowed = _borrowed_rows(fit, follow_up, list(groups.values()), reached)

    own = records.table.drop(columns=list(design.response_columns), errors="ignore")
    later = [rows for rows in (kept, borrowed) if len(rows)]
    lags = lag_columns(design)
    columns = [name for name in own if name in lags or all(name in rows for rows in later)]
    table = pd.concat([rows.filter(columns) for rows in (own, *later)], ignore_index=True)
    try:
        planned = scenario_of(fit, _with_true_gaps(fit, table), "marginal").fit
        if design.hazard and dropout.variable:
            return with_own_hazard(planned, design.hazard)
    except OrdcheckError as cause:
        raise OrdcheckError(
            "Simulated subjects may stay longer than the real ones did, so this needs the visits "
            "that were planned. Keep those in the reader's table, as rows with the model's columns "
            f"and no response; or pass level='marginal' to ignore the dropout. ({cause})"
        ) from cause
    source = _nearest_records(records, follow_up, planned.records, list(groups))
    return replace(planned, dropout=_at_records(dropout, source, planned.records))


def _kept_rows(fit: Fit, follow_up: FollowUp) -> tuple[pd.DataFrame, Array]:
    """Return the user's rows after each subject's last response, and how far those then reach.

    A subject who then has as many visits as any has them all.
    """
    records, time = fit.records, str(fit.records.time)
    reached = follow_up.clock[follow_up.is_last]
    if fit.unanswered is None or time not in fit.unanswered:
        return pd.DataFrame(), reached
    rows = Rows.of(fit, fit.unanswered[fit.unanswered[time].notna()])
    is_known = rows.fitted_subject >= 0
    subject, table = rows.fitted_subject[is_known], rows.table[is_known]
    if not len(table):
        return table, reached
    times = tables.read_time(pd.concat([records.table[time], table[time]], ignore_index=True))[1]
    last = pd.Series(times[: len(records)]).groupby(records.subject).max().to_numpy()
    beyond, further = times[len(records) :] - last[subject], np.zeros(len(last))
    np.maximum.at(further, subject, beyond)
    own = records.table.iloc[first_of_each(records.subject)[subject[beyond > 0]]]
    kept = table[beyond > 0].reset_index(drop=True).assign(**_of_subjects(records, own))
    n_kept = pd.Series(beyond).where(beyond > 0).groupby(subject).nunique()
    n_visits = n_kept.reindex(range(len(last)), fill_value=0) + follow_up.rank[follow_up.is_last]
    return kept, np.where(n_visits >= follow_up.rank.max(), np.inf, reached + further)


def _of_subjects(records: Records, rows: pd.DataFrame) -> dict[str, pd.Series]:
    """Return some rows' columns that are constant within each subject."""
    names = (name for name in rows if determines(records.subject, records.table[name]))
    return {name: rows[name].reset_index(drop=True) for name in names}


def _borrowed_rows(
    fit: Fit, follow_up: FollowUp, groups: list[Array], reached: Array
) -> pd.DataFrame:
    """Return the leavers' later rows, with the columns that can be known for those."""
    records, table, time = fit.records, fit.records.table, str(fit.records.time)
    arms = [group for group in groups if determines(records.subject, group)]
    arm, clock = joint_codes(arms, len(records)), follow_up.clock[follow_up.visit]
    own, lent = _borrowings(fit, follow_up, arm, reached)

    keys = [records.item_codes, arm * np.array_equal(arm[own], arm[lent])]
    scheduled = [
        name
        for name in table
        if name not in lag_columns(fit.design) and _follows_the_clock(table[name], clock, keys)
    ]
    rows = table.iloc[lent].reset_index(drop=True)
    rows = rows[list(dict.fromkeys([time, *scheduled, *_gap_columns(records)]))]
    if not np.array_equal(
        clock, records.require_times()
    ):  # it counts from each subject's own first visit
        start = table[time].groupby(records.subject).transform("min").array
        rows = rows.assign(**{time: rows[time] + (start[own] - start[lent])})
    return rows.assign(**_of_subjects(records, table.iloc[own]))


def _borrowings(fit: Fit, follow_up: FollowUp, arm: Array, reached: Array) -> tuple[Array, Array]:
    """Return, for each borrowed row, the leaver's last record and the record that is lent."""
    records, dropout = fit.records, fit.dropout
    assert dropout
    clock, order = follow_up.clock[follow_up.visit], np.argsort(fit.ranks.record, kind="stable")
    by_subject = pd.Series(order).groupby(records.subject[order]).agg(list)
    last = np.array([rows[-1] for rows in by_subject])[np.argsort(fit.ranks.subject)]
    has_left = (dropout.left if dropout.variable else follow_up.left[follow_up.visit])[last]
    half_a_gap = np.quantile(records.gaps, 0.1) / 2  # a visit so near is the same one, held late
    own, lent = list[int](), list[int]()
    for turn, end in enumerate(last[has_left]):
        after = reached[records.subject[end]] + half_a_gap
        donors = last[~has_left & (clock[last] > after)]
        donors = donors[arm[donors] == arm[end]] if arm[end] in arm[donors] else donors
        rows = by_subject[records.subject[donors[turn % len(donors)]]] if len(donors) else []
        rows = [row for row in rows if clock[row] > after]
        own, lent = own + [end] * len(rows), lent + rows
    return np.array(own, int), np.array(lent, int)


def _follows_the_clock(column: pd.Series, clock: Array, keys: list[Array]) -> bool:
    """Tell whether a column is set by the schedule: equal at equal times, or a monotone curve."""
    series = joint_codes(keys, len(clock))
    cell = joint_codes([series, clock], len(clock))
    if not determines(cell, column):
        return False
    if 2 * count(cell) <= len(cell) or determines(series, column):
        return True
    order = np.lexsort([clock, series])
    steps = np.diff(tables.as_numbers(column)[order])[np.diff(series[order]) == 0]
    return bool((steps >= 0).all() or (steps <= 0).all())


def _gap_columns(records: Records) -> list[str]:
    """Return the columns that hold the time since the last visit."""
    later = records.table[records.previous >= 0]
    return [
        name
        for name in later
        if name != records.time and np.allclose(tables.as_numbers(later[name]), records.gaps)
    ]


def _with_true_gaps(fit: Fit, table: pd.DataFrame) -> pd.DataFrame:
    """Correct the gap at which a subject's own visits meet the borrowed ones."""
    records = Rows.of(fit, table).records(fit)
    if fit.design.item in table:
        records = replace(records, item=joint_codes([table[fit.design.item]], len(table)))
    times = records.require_times()
    is_new = np.arange(len(table)) >= len(fit.records)
    names = (name for name in _gap_columns(fit.records) if name in table)
    gaps = times - times[records.previous]
    return table.assign(**{x: np.where(is_new, gaps, tables.as_numbers(table[x])) for x in names})


def _nearest_records(
    records: Records, follow_up: FollowUp, planned: Records, groups: list[str]
) -> Array:
    """Return the record whose hazard each planned one has: the nearest in time of its kind."""
    start = pd.Series(planned.times).groupby(planned.subject).transform("min").to_numpy()
    is_elapsed = not np.array_equal(follow_up.clock[follow_up.visit], records.require_times())
    clock, size = planned.require_times() - start * is_elapsed, len(records)
    columns = (planned.table[name] for name in groups if name in planned.table)
    kind = joint_codes([planned.item_codes, *columns], len(planned))
    source = np.arange(len(planned))
    for row in range(size, len(planned)):
        distance = np.abs(clock[:size] - clock[row])
        source[row] = (distance + 2 * distance.max() * (kind[:size] != kind[row])).argmin()
    return source


def _at_records(dropout: Dropout, source: Array, planned: Records) -> Dropout:
    """Give planned records the hazards of fitted ones, and the chance that follow-up is over."""
    leaves = expr.record_inputs(dropout.staying)
    moved = {leaf: expr.with_values(leaf, x[source]) for leaf, x in leaves.items()}
    staying = expr.substitute(dropout.staying, moved)
    if dropout.planned_end is not None:
        visit, _ = visit_numbers(planned.subject, planned.require_times())
        per_record = (1 - dropout.planned_end[source]) ** (1 / np.bincount(visit)[visit])
        staying = [chance * expr.data(per_record) for chance in staying]
    return replace(dropout, staying=tuple(staying), left=dropout.left[source], planned_end=None)
