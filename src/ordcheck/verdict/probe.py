"""A test as a weighted sum of scores, and running many in one pass over the draws."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np

from ordcheck.diagnostics import sums
from ordcheck.diagnostics.run import Run
from ordcheck.formula.expr import Array
from ordcheck.formula.program import Block
from ordcheck.integration.prediction import Predictor
from ordcheck.integration.randomness import Randomness
from ordcheck.verdict.scores import Scores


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
    scores, replicate = Scores(prediction), None
    if predictor.units is not None:
        replicate = predictor.replicate(block, prediction, random).y
    by_category = cache(scores.at)

    def terms(features: Array, which: slice, y: Array | int) -> Array:
        values = by_category(y) if isinstance(y, int) else scores.at(y)
        return (features[:, None] * values[which]).reshape(-1, values[0].size).T

    return [
        sums.replicate_covariance(
            partial(terms, probe.features_at(scores), probe.scores),
            prediction,
            replicate,
            predictor.units,
        )
        for probe in probes
    ]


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
