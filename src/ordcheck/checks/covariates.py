"""Tests of the residuals against time and covariates."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ordcheck._typing import Array
from ordcheck.checks.cell_findings import CellFindings
from ordcheck.checks.residual_tests import ResidualTest
from ordcheck.checks.results import Hypothesis
from ordcheck.diagnostics import strata
from ordcheck.diagnostics.cell_summary import SPARSE_COUNT
from ordcheck.model.records import Records
from ordcheck.stats.visits import Visits

_TIME_BINS, _COVARIATE_BINS = 6, 4  # more cells would dilute the power of a test over all of them
_MAX_GROUPS = 4  # a covariate with so few values is taken for arms, and crossed with time
# The population says as much of a subject as this many records: the ratio of the logistic's
# variance to that of a typical effect, with an SD of 1.5.
_PRIOR_IN_RECORDS = 1.5
# A location residual has a variance of up to 1/3, and a spread residual of up to 1/5. A sum needs
# a few records' worth.
_LEAST_LOCATION_VARIANCE, _LEAST_SPREAD_VARIANCE = 1.0, 0.5


@dataclass(frozen=True)
class Variable:
    """A column as the tests see it."""

    stratum: strata.Stratum
    trend: Array
    """Centred features (feature, record): the values, or a dummy for each level."""
    trend_and_curvature: Array
    """The same, with the square of the values."""

    @classmethod
    def of(cls, records: Records, name: str) -> Variable:
        """Treat numbers as a curve, and anything else as levels."""
        column = strata.finite(records.column(name))
        values = records.times if name == records.time else None
        if not strata.is_quantity(column):
            stratum = _commonest_levels(strata.stratum(column))
            if values is None:
                dummies = _centred(stratum.codes == np.arange(len(stratum))[:, None])
                return cls(stratum, dummies, dummies)
        else:
            stratum = strata.stratum(column, tested_bins(records, name))
        if values is None:
            dates = column.dtype.kind in "mM"
            values = (column.rank() if dates else column).to_numpy(float, na_value=np.nan)
        # Far outliers would make a sum of a few terms.
        x = (
            values.clip(*np.nanquantile(values, [0.02, 0.98]))
            if column.nunique() > strata.MAX_LEVELS
            else values
        )
        trend = np.nan_to_num(x - np.nanmean(x))[None]
        return cls(stratum, trend, np.concatenate([trend, _centred(trend**2)]))


def tested_bins(records: Records, name: str) -> int | None:
    """Return the number of bins that the tests cut a column into, unless they take its values."""
    column, bins = records.column(name), _TIME_BINS if name == records.time else _COVARIATE_BINS
    return bins if strata.is_quantity(column) and column.nunique() > bins + 1 else None


def _centred(features: Array) -> Array:
    return features - features.mean(axis=1, keepdims=True)


def _commonest_levels(stratum: strata.Stratum) -> strata.Stratum:
    if len(stratum) <= strata.MAX_LEVELS:
        return stratum
    kept = np.sort(np.argsort(-np.bincount(stratum.codes), kind="stable")[: strata.MAX_LEVELS - 1])
    codes = np.where(np.isin(stratum.codes, kept), np.searchsorted(kept, stratum.codes), len(kept))
    return strata.Stratum(stratum.name, codes, np.append(stratum.labels[kept].astype(str), "other"))


def bounded(features: Array) -> Array:
    """Scale each feature to at most one in size."""
    return features / np.abs(features).max(axis=-1, keepdims=True).clip(1e-300)


def unlearnt(features: Array, visits: Visits | None) -> Array:
    """Return the part of features that a subject's earlier records do not give away.

    A sequential prediction absorbs some of any shift that the earlier records shared. Weighting
    by the rest is close to the efficient score; any weights would keep the test valid.
    """
    if visits is None:
        return bounded(features)
    seen = visits.earlier(np.ones(features.shape[-1]))
    return bounded(features - visits.earlier(features) / (seen + _PRIOR_IN_RECORDS))


def cell_test(hypothesis: Hypothesis, cells: CellFindings, records: Records) -> ResidualTest:
    """Test every cell at every cutpoint; leaving out a sparse one merges its two categories."""
    return ResidualTest(
        hypothesis=hypothesis,
        residual=range(len(records.categories) - 1),
        features=cells.members.toarray(),
        least_variance=SPARSE_COUNT,
        locate=cells.sums,
        describe=cells.largest,
    )


def _shift_test(hypothesis: Hypothesis, features: Array, cells: CellFindings) -> ResidualTest:
    """Test whether the responses are higher or lower than predicted, along some features."""
    return ResidualTest(
        hypothesis=hypothesis,
        residual="location",
        features=features,
        least_variance=_LEAST_LOCATION_VARIANCE,
        locate=cells.sums,
        describe=cells.largest,
    )


def _spread_test(hypothesis: Hypothesis, features: Array, cells: CellFindings) -> ResidualTest:
    """Test whether they spread wider or narrower, which proportional odds do not allow."""
    return ResidualTest(
        hypothesis=hypothesis,
        residual="spread",
        features=bounded(features),
        least_variance=_LEAST_SPREAD_VARIANCE,
        locate=cells.sums,
        describe=cells.opposed,
    )


def overall_test(records: Records, learnt_from: Visits | None) -> ResidualTest:
    """Test for a shift of all responses, which only records new to the posterior can show."""
    everyone = strata.Stratum("records", np.zeros(len(records), int), np.array(["all"]))
    hypothesis = Hypothesis("calibration in the large", "calibration", records.response, weight=10)
    features = unlearnt(np.ones((1, len(records))), learnt_from)
    return _shift_test(hypothesis, features, CellFindings(records, [everyone]))


def time_variable(records: Records) -> Variable:
    """Return the records' time."""
    return Variable.of(records, str(records.time))


def covariate_tests(
    records: Records, names: Sequence[str], learnt_from: Visits | None
) -> Iterator[ResidualTest]:
    """Yield the tests by time and by each covariate.

    `learnt_from` is given if the predictions learn from earlier visits; see `unlearnt`. The
    hypotheses' weights favour tests of few sums, which have most power against the usual faults.
    """
    time = time_variable(records) if records.time else None
    if time:
        yield from _by_variable(records, time, "time", learnt_from)
    for name in names:
        variable = Variable.of(records, name)
        yield from _by_variable(records, variable, "covariate", learnt_from)
        if time and len(time.stratum) > 1 and 1 < records.column(name).nunique() <= _MAX_GROUPS:
            yield from _by_time_and_group(records, time, variable.stratum, learnt_from)


def _by_variable(
    records: Records, variable: Variable, kind: str, learnt_from: Visits | None
) -> Iterator[ResidualTest]:
    if len(variable.stratum) < 2:
        return
    name, cells = variable.stratum.name, CellFindings(records, [variable.stratum])
    shift = Hypothesis(f"residuals by {kind}", kind, name, weight=4)
    yield _shift_test(shift, unlearnt(variable.trend_and_curvature, learnt_from), cells)
    anything = Hypothesis(f"residuals by {kind} and cutpoint", kind, name, weight=1)
    yield cell_test(anything, cells, records)
    if len(records.categories) > 2:
        weight = 1 if kind == "time" else 3
        spread = Hypothesis("proportional odds", "proportional odds", name, weight)
        yield _spread_test(spread, variable.trend, cells)


def _by_time_and_group(
    records: Records, time: Variable, groups: strata.Stratum, learnt_from: Visits | None
) -> Iterator[ResidualTest]:
    name, cells = f"{records.time}, {groups.name}", CellFindings(records, [time.stratum, groups])
    contrasts = _centred(groups.codes == np.arange(1, len(groups))[:, None])
    curves = (time.trend_and_curvature[:, None] * contrasts).reshape(-1, len(records))
    shift = Hypothesis("residuals by time and group", "time", name, weight=1)
    yield _shift_test(shift, unlearnt(curves, learnt_from), cells)
    if len(records.categories) > 2:
        check = "proportional odds by time and group"
        spread = Hypothesis(check, "proportional odds", name, weight=0.5)
        yield _spread_test(spread, time.trend * contrasts, cells)
