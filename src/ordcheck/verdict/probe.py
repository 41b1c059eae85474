"""A test as a weighted sum of scores, and running many in one pass over the draws."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ordcheck.diagnostics import sums
from ordcheck.diagnostics.run import Run
from ordcheck.formula.expr import Array
from ordcheck.formula.program import Block
from ordcheck.integration.prediction import Predictor
from ordcheck.integration.randomness import Randomness
from ordcheck.verdict.scores import FIRST_CUTPOINT, Scores


@dataclass(frozen=True)
class Finding:
    """Where a test's residuals are largest."""

    text: str
    cutpoint: Any = None
    stratum: str = ""
    region: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """The lowest and highest value there of each variable."""
    support: tuple[int, int] | None = None
    """The numbers of records and subjects there, if they are few."""
    advice: str = ""
    """What it means, should it be more than chance."""


@dataclass(frozen=True)
class Question:
    """What a row of the report asks."""

    check: str
    kind: str
    variable: str
    weight: float
    """Its claim on the false-alarm rate, relative to the others of its kind."""


@dataclass(frozen=True)
class Answer:
    """A question, and what the data say."""

    question: Question
    level: str
    outcome: sums.Outcome
    finding: Finding


@dataclass(frozen=True, eq=False)
class Probe:
    """Sums of some scores, weighted by features of the records or of their past."""

    question: Question
    features: Array | Callable[[Scores], Array]
    """(feature, record), or a function giving (feature, draw, record); at most one in size."""
    scores: slice
    least_variance: float
    """A sum with less variance is too sparse for a normal approximation, and is left out."""
    detail: Callable[[Scores, Array], Array]
    """Returns descriptive sums, with the draws first, from the scores and the features."""
    describe: Callable[[Array], Finding]
    """Puts their posterior mean into words."""
    slack: float = 0.0
    """Added to each variance, for a bias that does not grow with the number of records."""

    def features_at(self, scores: Scores) -> Array:
        """Return the features, which broadcast to (feature, draw, record)."""
        return self.features(scores) if callable(self.features) else self.features[:, None]


def _block_sums(probes: Sequence[Probe], predictor: Predictor, block: Block) -> list[Array]:
    scores = Scores(predictor.predict(block))
    totals, details, known = [], [], {}
    for probe in probes:
        features = probe.features_at(scores)
        total = features.swapaxes(0, 1) @ scores.observed[probe.scores].transpose(1, 2, 0)
        if probe.detail not in known:
            known[probe.detail] = probe.detail(scores, features)
        totals.append(total.reshape(len(total), -1))
        details.append(known[probe.detail])
    return totals + details


def _block_covariances(
    probes: Sequence[Probe], predictor: Predictor, random: Randomness, block: Block
) -> list[Array]:
    prediction = predictor.predict(block)
    scores = Scores(prediction)
    covariances = [_own_covariance(probe, scores) for probe in probes]
    if predictor.units is not None:
        replicated = scores.at(predictor.replicate(block, prediction, random).y)
        for probe, v_rep in zip(probes, covariances, strict=True):
            terms = _terms(probe.features_at(scores), replicated[probe.scores])
            v_rep += sums.covariance_within_units(terms, predictor.units)
    return covariances


def _own_covariance(probe: Probe, scores: Scores) -> Array:
    features, first = probe.features_at(scores), probe.scores.start
    if first < FIRST_CUTPOINT:
        by_category, p = scores.by_category[first], scores.prediction.categories
        return sums.enumerated_covariance(lambda k: _terms(features, by_category[k, None]), p)
    cutpoints = np.arange(FIRST_CUTPOINT + len(scores.cumulative))[probe.scores] - FIRST_CUTPOINT
    cumulative, of_sum = scores.cumulative[cutpoints], np.tile(cutpoints, len(features))
    return sums.cumulative_covariance(partial(_terms, features), cumulative, of_sum)


def _terms(features: Array, values: Array) -> Array:
    """Return each feature times each score, as a matrix with a row per draw and record."""
    return (features[:, None] * values).reshape(-1, values[0].size).T


def answer(run: Run, level: str, probes: Sequence[Probe], random: Randomness) -> list[Answer]:
    """Run the probes at a level."""
    predictor = run.predictor(level)
    collected = run.collect(
        partial(_block_sums, probes, predictor), predictor.cost, f"{level} tests"
    )
    few = sums.covariance_run(run, simulated=predictor.units is not None)
    compute = partial(_block_covariances, probes, predictor, random)
    covariances = few.total(compute, predictor.cost, f"{level} variances")
    answers = []
    for probe, totals, detail, v in zip(
        probes, collected, collected[len(probes) :], covariances, strict=False
    ):
        v_rep = v / len(few.ids)
        dense = np.diag(v_rep) >= probe.least_variance
        v_rep += probe.slack * np.eye(len(v_rep))
        outcome = sums.chi_square(
            run.by_chain(totals[:, dense]), v_rep[np.ix_(dense, dense)], external=run.fit.external
        )
        answers.append(Answer(probe.question, level, outcome, probe.describe(detail.mean(axis=0))))
    return answers
