"""The conditional level: the formula at given effects, with nothing integrated."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ordcheck.fit import Population, Records
from ordcheck.formula.expr import Array
from ordcheck.formula.program import Block
from ordcheck.integration import far_tails
from ordcheck.integration.averaging import average
from ordcheck.integration.batches import Batch, Evaluator
from ordcheck.integration.prediction import Prediction, sample_categories
from ordcheck.integration.randomness import RESPONSES, Randomness
from ordcheck.integration.rules import NO_NODES


class Conditional:
    """Evaluates a formula for every record."""

    units: Array | None = None

    def __init__(self, population: Population, records: Records) -> None:
        self._evaluator, self._y = Evaluator(population, records), records.y
        by_subject = np.argsort(records.subject, kind="stable")
        self._panels = list(self._evaluator.panels(by_subject, records.subject, 1))
        self.cost = len(records)

    def error(self, draws: Array) -> float:
        """Return zero, as nothing is integrated."""
        return 0.0

    def predict(self, block: Block, out: Array | None = None) -> Prediction:
        """Predict the observed records, for a formula without latent variables."""
        exact_logs = partial(far_tails.averaged_logs, self._evaluator, NO_NODES, block)
        return Prediction(self._y, self.cumulative(block, lambda _: [], out), exact_logs)

    def replicate(self, block: Block, observed: Prediction, random: Randomness) -> Prediction:
        """Simulate each record independently."""
        uniforms = random.per_record(block, RESPONSES)
        return replace(observed, y=sample_categories(observed.cumulative, uniforms))

    def cumulative(
        self, block: Block, latents: Callable[[Batch], list[Array]], out: Array | None = None
    ) -> Array:
        """Return the cumulative probabilities, given the latent variables of each batch."""
        if out is None:
            out = np.empty((len(block.ids), len(self._y), self._evaluator.n_categories - 1))
        for panel in self._panels:
            for batch in self._evaluator.batch(block, panel).split(1):
                average(batch, batch.at(latents(batch)), out)
        return out
