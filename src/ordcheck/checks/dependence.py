"""Tests of the residuals against the subject's earlier residuals."""

from collections.abc import Callable, Iterator

import numpy as np

from ordcheck._typing import Array
from ordcheck.checks.cell_findings import event, points
from ordcheck.checks.covariates import time_variable, unlearnt
from ordcheck.checks.residual_tests import BlockResiduals, ResidualTest
from ordcheck.checks.results import Finding, Hypothesis
from ordcheck.model.records import Records
from ordcheck.stats.visits import Visits

_SLOPE_OR_SERIAL = "a missing random slope or serial correlation"
_LEAST_VARIANCE = 0.2  # a product of two location residuals has a variance of up to 1/9
_NO_EFFECT = "a missing effect for the subject"


def dependence_tests(records: Records, visits: Visits, has_effects: bool) -> Iterator[ResidualTest]:
    """Yield the tests of correlation with the last visit, and of subjects' own trends."""
    clock = unlearnt(time_variable(records).trend, visits)[0]
    reach = np.sqrt(visits.earlier(clock**2).max().clip(1e-12))

    def last_visit(residuals: BlockResiduals) -> Array:
        return visits.lagged(residuals.location)

    def own_trend(residuals: BlockResiduals) -> Array:
        return clock * visits.earlier(clock * residuals.location) / reach

    name, cause = str(records.time), _SLOPE_OR_SERIAL if has_effects else _NO_EFFECT
    if visits.rank.max() >= 1:
        hypothesis = Hypothesis("serial dependence", "dependence", name, weight=1)
        after = "after a response above its prediction"
        yield _test(records, visits, hypothesis, last_visit, after, "at the next visit", cause)
    if visits.rank.max() >= 2:
        hypothesis = Hypothesis("serial dependence of trends", "dependence", name, weight=0.5)
        after = "where a subject's own trend so far points above the prediction"
        yield _test(records, visits, hypothesis, own_trend, after, "at the next visit", cause)


def exchangeable_test(records: Records, record_rank: Array) -> ResidualTest:
    """Test whether a subject's records are correlated, where they have no order in time.

    The sum over pairs is the same in any order, so one is drawn that owes nothing to the responses.
    """
    order = np.random.default_rng(0).permutation(len(records))[record_rank]
    visits = Visits(records.subject, order.astype(float))
    reach = np.sqrt(visits.rank.max())

    def others(residuals: BlockResiduals) -> Array:
        return visits.earlier(residuals.location) / reach

    hypothesis = Hypothesis(
        "dependence within subjects", "dependence", str(records.subjects.name), weight=1
    )
    where = "where a subject's other responses are above their predictions"
    return _test(records, visits, hypothesis, others, where, "in its remaining ones", _NO_EFFECT)


def _test(
    records: Records,
    visits: Visits,
    hypothesis: Hypothesis,
    past: Callable[[BlockResiduals], Array],
    when: str,
    then: str,
    cause: str,
) -> ResidualTest:
    pairs = np.count_nonzero(visits.rank)

    def by_sign_of_past(residuals: BlockResiduals, features: Array) -> Array:
        return np.einsum("di,kdi->dk", np.sign(features[0]), residuals.cumulative)

    def describe(sums: Array) -> Finding:
        k = int(np.abs(sums).argmax())
        advice = (
            f"within-subject dependence is stronger than modelled, as with {cause}"
            if sums[k] < 0
            else "within-subject dependence is weaker than modelled"
        )
        text = (
            f"{when}, {event(records, k)} is {points(sums[k] / pairs)} frequent than predicted "
            f"{then}, and the reverse where it is below"
        )
        return Finding(text, records.categories[k], advice=advice)

    return ResidualTest(
        hypothesis=hypothesis,
        residual="location",
        features=lambda residuals: past(residuals)[None],
        least_variance=_LEAST_VARIANCE,
        locate=by_sign_of_past,
        describe=describe,
    )
