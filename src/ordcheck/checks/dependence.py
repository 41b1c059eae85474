"""Tests of the residuals against the subject's earlier residuals."""

from collections.abc import Callable, Iterator

import numpy as np

from ordcheck._typing import Array
from ordcheck.checks.predicted import Predicted, location
from ordcheck.checks.residual_tests import ResidualTest
from ordcheck.checks.results import Finding, Hypothesis
from ordcheck.checks.variables import Variable, unlearnt
from ordcheck.diagnostics.pairs import correlations
from ordcheck.model.records import Records
from ordcheck.stats.visits import Visits

_LEAST_VARIANCE = 0.2  # a product of two location residuals has a variance of up to 1/9
_SERIAL = (
    "serial correlation",
    "Add the previous response to the predictor, or effects that are correlated in time.",
)
_NO_EFFECT = "subject effect", "Add a random effect for each subject."
_TOO_STRONG = (
    "overstated dependence",
    "Let the dependence weaken or turn negative, as with a term in the previous response.",
)


def dependence_tests(records: Records, visits: Visits, has_effects: bool) -> Iterator[ResidualTest]:
    """Yield the tests of correlation with the last visit, and of subjects' own trends."""
    name = str(records.time)
    clock = unlearnt(Variable.of(records, name).trend, visits)[0]
    reach = np.sqrt(visits.earlier(clock**2).max().clip(1e-12))

    def last_visit(predicted: Predicted) -> Array:
        return visits.lagged(predicted.location)

    def own_trend(predicted: Predicted) -> Array:
        return clock * visits.earlier(clock * predicted.location) / reach

    if visits.rank.max() >= 1:
        hypothesis = Hypothesis("serial dependence", "dependence", name, weight=2)
        remedy = _SERIAL if has_effects else _NO_EFFECT
        yield _test(visits, hypothesis, last_visit, "those of the visit before", remedy)
    if visits.rank.max() >= 2:
        hypothesis = Hypothesis("serial dependence of trends", "dependence", name, weight=1)
        slope = "random slope", f"Give each subject its own slope in {name}, or its own rate."
        remedy = slope if has_effects else _NO_EFFECT
        yield _test(visits, hypothesis, own_trend, "the subject's own trend so far", remedy)


def exchangeable_test(records: Records, record_rank: Array) -> ResidualTest:
    """Test whether a subject's records are correlated, where they have no order in time.

    The sum over pairs is the same in any order, so one is drawn that owes nothing to the responses.
    """
    order = np.random.default_rng(0).permutation(len(records))[record_rank]
    visits = Visits(records.subject, order.astype(float))
    reach = np.sqrt(visits.rank.max())

    def others(predicted: Predicted) -> Array:
        return visits.earlier(predicted.location) / reach

    hypothesis = Hypothesis(
        "dependence within subjects", "dependence", str(records.subjects.name), weight=1
    )
    return _test(visits, hypothesis, others, "the subject's other residuals", _NO_EFFECT)


def _test(
    visits: Visits,
    hypothesis: Hypothesis,
    past: Callable[[Predicted], Array],
    name: str,
    remedy: tuple[str, str],
) -> ResidualTest:
    def correlation(predicted: Predicted) -> Array:
        now, before = predicted.location * (visits.rank > 0), past(predicted)
        return correlations(np.sum([now * before, now**2, before**2], axis=-1))

    def describe(found: Array, sums: Array) -> Finding:
        cause, advice = remedy if sums[0] > 0 else _TOO_STRONG
        text = f"residuals have a correlation of {found:.2f} with {name}, where none is expected"
        return Finding(text, cause, advice)

    return ResidualTest(
        hypothesis=hypothesis,
        residual=location,
        features=lambda predicted: past(predicted)[None],
        least_variance=_LEAST_VARIANCE,
        locate=correlation,
        describe=describe,
    )
