"""Tests of the residuals against time and covariates."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ordcheck.diagnostics import strata
from ordcheck.diagnostics.cells import SPARSE_COUNT
from ordcheck.diagnostics.history import History
from ordcheck.fit import Records
from ordcheck.formula.expr import Array
from ordcheck.verdict.probe import Probe, Question
from ordcheck.verdict.scores import FIRST_CUTPOINT, LOCATION, SPREAD
from ordcheck.verdict.views import View

_TIME_BINS, _COVARIATE_BINS, _MAX_GROUPS = 6, 4, 4
_ONE_RECORDS_WORTH = 1.5  # the population says about as much of a subject as this many records
LOCATION_ONLY, SPREAD_ONLY = slice(LOCATION, LOCATION + 1), slice(SPREAD, SPREAD + 1)


@dataclass(frozen=True)
class Variable:
    """A column as the tests see it."""

    stratum: strata.Stratum
    trend: Array
    """Centred features (feature, record): the values, or a dummy for each level."""
    shape: Array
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
        x = values.clip(*np.nanquantile(values, [0.02, 0.98])) if column.nunique() > 12 else values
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


def unlearnt(features: Array, history: History | None) -> Array:
    """Return the part of features that a subject's earlier records do not give away.

    A sequential prediction absorbs some of any shift that the earlier records shared. Weighting
    by the rest is close to the efficient score; any weights would keep the test valid.
    """
    if history is None:
        return bounded(features)
    seen = history.earlier(np.ones(features.shape[-1]))
    return bounded(features - history.earlier(features) / (seen + _ONE_RECORDS_WORTH))


def cell_probe(question: Question, view: View) -> Probe:
    """Test every cell at every cutpoint; leaving out a sparse one merges its two categories."""
    cutpoints = slice(FIRST_CUTPOINT, None)
    return Probe(question, view.members.toarray(), cutpoints, SPARSE_COUNT, view.sums, view.largest)


def overall_probe(records: Records, learning: History | None) -> Probe:
    """Test for a shift of all responses, which only records new to the posterior can show."""
    everyone = strata.Stratum("records", np.zeros(len(records), int), np.array(["all"]))
    view, features = View(records, [everyone]), unlearnt(np.ones((1, len(records))), learning)
    question = Question("calibration in the large", "calibration", records.response, 10)
    return Probe(question, features, LOCATION_ONLY, 1, view.sums, view.largest)


def time_variable(records: Records) -> Variable:
    """Return the records' time."""
    return Variable.of(records, str(records.time))


def covariate_probes(
    records: Records, names: Sequence[str], learning: History | None
) -> Iterator[Probe]:
    """Yield the tests by time and by each covariate; `learning` if predictions are sequential."""
    time = time_variable(records) if records.time else None
    if time:
        yield from _by_variable(records, time, "time", learning)
    for name in names:
        variable = Variable.of(records, name)
        yield from _by_variable(records, variable, "covariate", learning)
        if time and len(time.stratum) > 1 and 1 < records.column(name).nunique() <= _MAX_GROUPS:
            yield from _by_time_and_group(records, time, variable.stratum, learning)


def _by_time_and_group(
    records: Records, time: Variable, groups: strata.Stratum, learning: History | None
) -> Iterator[Probe]:
    name, view = f"{records.time}, {groups.name}", View(records, [time.stratum, groups])
    contrasts = _centred(groups.codes == np.arange(1, len(groups))[:, None])
    features = unlearnt((time.shape[:, None] * contrasts).reshape(-1, len(records)), learning)
    question = Question("residuals by time and group", "time", name, 1)
    yield Probe(question, features, LOCATION_ONLY, 1, view.sums, view.largest)
    if len(records.categories) > 2:
        features = bounded(time.trend * contrasts)
        question = Question("proportional odds by time and group", "proportional odds", name, 0.5)
        yield Probe(question, features, SPREAD_ONLY, 0.5, view.sums, view.opposed)


def _by_variable(
    records: Records, variable: Variable, kind: str, learning: History | None
) -> Iterator[Probe]:
    name, view = variable.stratum.name, View(records, [variable.stratum])
    if len(variable.stratum) < 2:
        return
    features = unlearnt(variable.shape, learning)
    question = Question(f"residuals by {kind}", kind, name, 4)
    yield Probe(question, features, LOCATION_ONLY, 1, view.sums, view.largest)
    yield cell_probe(Question(f"residuals by {kind} and cutpoint", kind, name, 1), view)
    if len(records.categories) > 2:
        question = Question(
            "proportional odds", "proportional odds", name, 1 if kind == "time" else 3
        )
        yield Probe(question, bounded(variable.trend), SPREAD_ONLY, 0.5, view.sums, view.opposed)
