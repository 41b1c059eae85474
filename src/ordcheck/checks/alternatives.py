"""Score tests against slightly different models.

Predict the records again under a model that is bent a little. The relative change in each
category's probability is the score for that bend, which is the most powerful residual against it.
An error in the bent predictions can only cost power: any table makes a valid test.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ordcheck._typing import Array
from ordcheck.checks.centre import TINY, Centre
from ordcheck.checks.predicted import Predicted
from ordcheck.checks.residual_tests import ResidualTest
from ordcheck.checks.results import Finding, Hypothesis
from ordcheck.diagnostics.analysis import Analysis
from ordcheck.model.population import Population
from ordcheck.prediction.levels import level_of
from ordcheck.prediction.refinement import NotConvergedError

STEP = 0.1
"""The size of a bend: small enough to be linear, and large beside the error of an integral."""
_LEAST_SHARE = 1e-3  # free cutpoints absorb nearly all of a bend; below this, the rest is noise
_LEAST_CHANGE = 1e-6  # the variance of a bend that changes nothing but the rounding


class Alternatives:
    """Makes score tests, at a few draws near the centre of the posterior."""

    def __init__(self, analysis: Analysis, level_name: str, centre: Centre) -> None:
        self._fit = replace(analysis.fit, draws=analysis.fit.draws.only(centre.central))
        self._level_name, self._tolerance = level_name, analysis.tolerance
        self._mean = centre.predicted.p
        self._unbent = Predicted.of(
            analysis.level(level_name).predict(analysis.fit.draws.block(centre.central))
        )

    def tests(
        self, bent: Population, hypothesis: Hypothesis, describe: Callable[[bool], Finding]
    ) -> list[ResidualTest]:
        """Return the test against a bent model, or none if that cannot be integrated.

        `describe` is told whether the records lean towards the bend, or away from it.
        """
        fit = replace(self._fit, population=bent, fitted=None if bent.latents else bent.formula)
        try:
            level = level_of(fit, self._level_name, self._tolerance)
            predicted = Predicted.of(level.predict(fit.draws.block(np.arange(fit.draws.size))))
        except NotConvergedError:
            return []
        change = (predicted.p - self._unbent.p).mean(axis=1, keepdims=True)
        usual = (self._mean + self._unbent.p.mean(axis=1, keepdims=True)) / 2
        table: Array = (change / usual.clip(TINY))[None]
        test = ResidualTest(
            hypothesis=hypothesis,
            residual=lambda _: table,
            least_variance=_LEAST_CHANGE,
            least_share=_LEAST_SHARE,
            describe=lambda _, sums: describe(bool(sums[0] > 0)),
        )
        return [test]
