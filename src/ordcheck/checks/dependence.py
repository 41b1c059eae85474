"""Tests of the residuals against the subject's earlier residuals."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ordcheck._typing import Array
from ordcheck.checks.alternatives import SCORE_NOISE, Alternatives
from ordcheck.checks.dependence_scores import serial_score, slope_scores
from ordcheck.checks.predicted import Fixed, Predicted, location
from ordcheck.checks.residual_tests import ResidualTest
from ordcheck.checks.results import Finding, Hypothesis
from ordcheck.checks.variables import Variable, unlearnt
from ordcheck.diagnostics.dependence import DEFAULT_MAX_LAG
from ordcheck.diagnostics.pairs import correlations
from ordcheck.fit import Fit
from ordcheck.model.records import Records
from ordcheck.stats.visits import Visits


class _Remedy(NamedTuple):
    cause: str
    advice: str


_LEAST_VARIANCE = 0.2  # a product of two location residuals has a variance of up to 1/9
_NO_EFFECT = _Remedy("dependence within subjects", "Add a random effect for each subject.")
_TOO_STRONG = _Remedy(
    "overstated dependence",
    "Let the dependence weaken or turn negative, as with a term in the previous response.",
)


def dependence_tests(
    fit: Fit, visits: Visits, alternatives: Alternatives | None
) -> Iterator[ResidualTest]:
    """Yield the tests of correlation with the last visit, and of subjects' own trends."""
    name = str(fit.records.time)
    (time,) = Variable.of(fit.records, name).trend
    clock = unlearnt(time, visits)
    reach = np.sqrt(visits.earlier(clock**2).max().clip(1e-12))
    lags = sorted({1, min(DEFAULT_MAX_LAG, visits.rank.max())})

    def last_visit(predicted: Predicted) -> Array:
        return visits.lagged(predicted.location)

    def own_trend(predicted: Predicted) -> Array:
        return clock * visits.earlier(clock * predicted.location) / reach

    def by_lag(predicted: Predicted) -> Array:
        """Return the ends of the curve that `plot_dependence` draws."""
        now = predicted.location
        ends = [_correlation(now * (visits.rank >= k), visits.lagged(now, k)) for k in lags]
        return np.stack(ends, axis=1)

    def words(past: str, found: Array) -> str:
        ends = " and ".join(f"{x:.2f} at lag {lag}" for x, lag in zip(found, lags, strict=True))
        return f"residuals are related to {past}: their correlation is {ends}"

    has_previous_record = fit.design.item or visits.sizes.max() == 1
    bendable = alternatives if fit.integrated and fit.formula.link and has_previous_record else None
    serial, slope = _remedies(fit)
    hypothesis = Hypothesis("serial dependence", "dependence", name, weight=2)
    test = _test(hypothesis, last_visit, by_lag, partial(words, "the visit before"), serial)
    yield _sharpened(test, serial_score(fit.records, bendable) if bendable else None)
    if visits.rank.max() > 1:
        hypothesis = Hypothesis("serial dependence of trends", "dependence", name, weight=1)
        test = _test(hypothesis, own_trend, by_lag, partial(words, "the subject's trend"), slope)
        yield _sharpened(test, slope_scores(time, bendable) if bendable else None)


def _remedies(fit: Fit) -> tuple[_Remedy, _Remedy]:
    """Return the remedies for too much dependence on the last visit, and on a subject's trend."""
    lag = "a further lag" if fit.design.lagged else "the previous response"
    if not fit.integrated:
        advice = f"Add a random effect for each subject, or {lag} to the predictor."
        return (_Remedy(_NO_EFFECT.cause, advice),) * 2
    serial = f"Add {lag} to the predictor, or effects that are correlated in time."
    slope = f"Give each subject its own slope in {fit.records.time}, or its own treatment effect."
    return _Remedy("serial correlation", serial), _Remedy("random slope", slope)


def _sharpened(test: ResidualTest, scores: Fixed | None) -> ResidualTest:
    """Put scores in the place of a test's products of residuals, if there are any."""
    return replace(test, residual=scores, features=None, noise=SCORE_NOISE) if scores else test


def exchangeable_test(records: Records, order: Array) -> ResidualTest:
    """Test whether a subject's records are correlated, where they have no order in time.

    The sum over pairs is the same in any order, so any will do that owes nothing to the responses.
    """
    visits = Visits(records.subject, order.astype(float))
    reach = np.sqrt(visits.rank.max())

    def others(predicted: Predicted) -> Array:
        return visits.earlier(predicted.location) / reach

    def with_others(predicted: Predicted) -> Array:
        return _correlation(predicted.location * (visits.rank > 0), others(predicted))

    def words(found: Array) -> str:
        return f"residuals have a correlation of {found:.2f} with their subject's others"

    name = str(records.subjects.name)
    hypothesis = Hypothesis("dependence within subjects", "dependence", name, weight=1)
    return _test(hypothesis, others, with_others, words, _NO_EFFECT)


def _correlation(now: Array, before: Array) -> Array:
    return correlations(np.sum([now * before, now**2, before**2], axis=-1))


def _test(
    hypothesis: Hypothesis,
    past: Callable[[Predicted], Array],
    locate: Callable[[Predicted], Array],
    words: Callable[[Array], str],
    remedy: _Remedy,
) -> ResidualTest:
    def describe(found: Array, sums: Array) -> Finding:
        # A slope's covariance with the effects is a sign of it, whichever way it points.
        cause, advice = _TOO_STRONG if -sums[0] > np.abs(sums[1:]).sum() else remedy
        return Finding(f"{words(found)}, where none is expected", cause, advice)

    return ResidualTest(
        hypothesis=hypothesis,
        residual=location,
        features=lambda predicted: past(predicted)[None],
        least_variance=_LEAST_VARIANCE,
        locate=locate,
        describe=describe,
    )
