"""A test as weighted sums of residuals, and running many in one pass over the draws.

`run_tests` takes three steps: the sums at every draw; V_rep, their covariance under the model; and
`chi_square`, which turns the two into a p-value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from ordcheck._typing import Array
from ordcheck.checks.results import Finding, Hypothesis, TestResult
from ordcheck.diagnostics.analysis import Analysis
from ordcheck.diagnostics.covariance import replicate_covariances
from ordcheck.model.draws import Block
from ordcheck.prediction.probabilities import Level, Prediction
from ordcheck.prediction.randomness import Randomness
from ordcheck.stats.reference import chi_square
from ordcheck.stats.residual_sums import (
    CumulativeResiduals,
    FeatureWeights,
    Residuals,
    ResidualSums,
    TabulatedResiduals,
)
from ordcheck.stats.residuals import at_or_below, location_and_spread

Residual = Literal["location", "spread"] | range
"""Which residual a test adds up: one of `location_and_spread`, or those at some cutpoints."""


class BlockResiduals:
    """The residuals that tests use, at one block of draws; each is computed once."""

    def __init__(self, prediction: Prediction) -> None:
        self._prediction = prediction
        self.predicted = np.ascontiguousarray(np.moveaxis(prediction.cumulative, -1, 0))
        """P(Y <= k), (cutpoint, draw, record)."""
        location, spread = location_and_spread(self.predicted)
        self._by_category = {"location": location, "spread": spread}

        self.location, self.spread = _take(location, prediction.y), _take(spread, prediction.y)
        """Of the observed responses, (draw, record)."""
        below = at_or_below(prediction.y, range(len(self.predicted))).T
        self.cumulative = below[:, None] - self.predicted
        """I(y <= k) - P(Y <= k), (cutpoint, draw, record)."""

    def observed(self, residual: Residual) -> Array:
        """Return one of those, as (draw, record, column)."""
        if isinstance(residual, range):
            return np.moveaxis(self.cumulative[residual.start : residual.stop], 0, -1)
        return (self.location if residual == "location" else self.spread)[..., None]

    def under_the_model(self, residual: Residual) -> Residuals:
        """Return a residual as a function of any responses, which is what V_rep needs."""
        if isinstance(residual, range):
            predicted = np.moveaxis(self.predicted[residual.start : residual.stop], 0, -1)
            return CumulativeResiduals(predicted, residual)
        look_up = partial(_take, self._by_category[residual])
        return TabulatedResiduals(look_up, self._prediction.cumulative)


def _take(by_category: Array, y: Array) -> Array:
    """Return the entries of (category, draw, record) at some responses."""
    if not y.ndim:
        return by_category[y]
    size = by_category[0].size
    return by_category.take(y * size + np.arange(size).reshape(by_category.shape[1:]))


@dataclass(frozen=True, eq=False, kw_only=True)
class ResidualTest:
    """Sums of a residual, weighted by features of the records or of their past."""

    hypothesis: Hypothesis
    residual: Residual
    features: Array | Callable[[BlockResiduals], Array]
    """(feature, record), or a function giving (feature, draw, record); each within [-1, 1]."""
    least_variance: float
    """A sum with less variance is too sparse for a normal approximation, and is left out."""
    slack: float = 0.0
    """Added to each variance, for a bias that does not grow with the number of records."""
    locate: Callable[[BlockResiduals, Array], Array]
    """Given the features too, returns sums (draw, ...) that show where the misfit is."""
    describe: Callable[[Array], Finding]
    """Puts their posterior mean into words. Neither of these two bears on the p-value."""

    def weights(self, residuals: BlockResiduals) -> FeatureWeights:
        """Return the features at a block of draws."""
        if callable(self.features):
            return FeatureWeights(self.features(residuals))
        return FeatureWeights(self.features[:, None])


def run_tests(
    analysis: Analysis, level_name: str, tests: Sequence[ResidualTest], random: Randomness
) -> list[TestResult]:
    """Run tests at a level."""
    level = analysis.level(level_name)
    of_block = partial(_block_sums, tests, level)
    collected = analysis.collect(of_block, level.cost, f"{level_name} tests")
    all_sums, all_places = collected[: len(tests)], collected[len(tests) :]

    def sums_of(observed: Prediction, _replicate: Prediction) -> Iterator[ResidualSums]:
        residuals = BlockResiduals(observed)
        for test in tests:
            yield ResidualSums(residuals.under_the_model(test.residual), test.weights(residuals))

    covariances = replicate_covariances(analysis, level_name, random, sums_of)

    results = []
    for test, sums, v_rep, places in zip(tests, all_sums, covariances, all_places, strict=True):
        kept = np.diag(v_rep) >= test.least_variance
        v_rep = v_rep[np.ix_(kept, kept)] + test.slack * np.eye(kept.sum())
        tested = chi_square(analysis.by_chain(sums[:, kept]), v_rep, external=analysis.fit.external)
        finding = test.describe(places.mean(axis=0))
        results.append(TestResult(test.hypothesis, level_name, tested, finding))
    return results


def _block_sums(tests: Sequence[ResidualTest], level: Level, block: Block) -> list[Array]:
    """Return every test's sums, and then what every test's `locate` gives."""
    residuals = BlockResiduals(level.predict(block))
    sums, located = [], {}
    for test in tests:
        weights = test.weights(residuals)
        sums.append(weights.sums(residuals.observed(test.residual)))
        if test.locate not in located:  # the tests of one variable share it
            located[test.locate] = test.locate(residuals, weights.features)
    return [*sums, *(located[test.locate] for test in tests)]
