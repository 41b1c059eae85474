"""Tests of the residuals against the subject's earlier residuals."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ordcheck.diagnostics.history import History
from ordcheck.fit import Records
from ordcheck.formula.expr import Array
from ordcheck.verdict.covariate_probes import LOCATION_ONLY, time_variable, unlearnt
from ordcheck.verdict.probe import Finding, Probe, Question
from ordcheck.verdict.scores import FIRST_CUTPOINT, LOCATION, Scores
from ordcheck.verdict.views import event, points

_SLOPE_OR_SERIAL = "a missing random slope or serial correlation"
_NO_EFFECT = "a missing effect for the subject"


def dependence_probes(records: Records, history: History, has_effects: bool) -> Iterator[Probe]:
    """Yield the tests of correlation with the last visit, and of subjects' own trends."""
    clock = unlearnt(time_variable(records).trend, history)[0]
    reach = np.sqrt(history.earlier(clock**2).max().clip(1e-12))

    def last_visit(scores: Scores) -> Array:
        return history.lagged(scores.observed[LOCATION])

    def own_trend(scores: Scores) -> Array:
        return clock * history.earlier(clock * scores.observed[LOCATION]) / reach

    name, cause = str(records.time), _SLOPE_OR_SERIAL if has_effects else _NO_EFFECT
    if history.rank.max() >= 1:
        question = Question("serial dependence", "dependence", name, 1)
        after = "after a response above its prediction"
        yield _probe(records, history, question, last_visit, after, "at the next visit", cause)
    if history.rank.max() >= 2:
        question = Question("serial dependence of trends", "dependence", name, 0.5)
        after = "where a subject's own trend so far points above the prediction"
        yield _probe(records, history, question, own_trend, after, "at the next visit", cause)


def exchangeable_probe(records: Records, record_rank: Array) -> Probe:
    """Test whether a subject's records are correlated, where they have no order in time.

    The sum over pairs is the same in any order, so one is drawn that owes nothing to the responses.
    """
    order = np.random.default_rng(0).permutation(len(records))[record_rank]
    history = History(replace(records, times=order.astype(float)))
    reach = np.sqrt(history.rank.max())

    def others(scores: Scores) -> Array:
        return history.earlier(scores.observed[LOCATION]) / reach

    question = Question("dependence within subjects", "dependence", str(records.subjects.name), 1)
    where = "where a subject's other responses are above their predictions"
    return _probe(records, history, question, others, where, "in its remaining ones", _NO_EFFECT)


def _probe(
    records: Records,
    history: History,
    question: Question,
    past: Callable[[Scores], Array],
    when: str,
    then: str,
    cause: str,
) -> Probe:
    pairs = np.count_nonzero(history.rank)

    def detail(scores: Scores, features: Array) -> Array:
        return np.einsum("di,kdi->dk", np.sign(features[0]), scores.observed[FIRST_CUTPOINT:])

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

    return Probe(question, lambda scores: past(scores)[None], LOCATION_ONLY, 0.2, detail, describe)
