"""The conditional level: the formula at given effects, with nothing integrated."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from ordcheck._typing import Array
from ordcheck.model.draws import Block
from ordcheck.model.evaluation import Program
from ordcheck.model.population import Population
from ordcheck.model.records import Records
from ordcheck.prediction import far_tails
from ordcheck.prediction.averaging import average
from ordcheck.prediction.batches import Batch, Evaluator
from ordcheck.prediction.probabilities import Prediction, sample_categories
from ordcheck.prediction.quadrature import NO_NODES
from ordcheck.prediction.randomness import EFFECTS, RESPONSES, Randomness


class ConditionalLevel:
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


class Simulator:
    """Gives each subject fresh effects, shared by its records, and then responses."""

    def __init__(self, population: Population, records: Records) -> None:
        self._given_effects = ConditionalLevel(population, records)
        self._subject, self._population = records.subject, population
        self._per_occasion = [variable.per_occasion for variable in population.latents]
        self._classes = [Program(x.classes) if x.classes else None for x in population.latents]

    def responses(self, block: Block, random: Randomness) -> Array:
        """Return simulated categories, (draw, record)."""
        generators = random.generators(block, EFFECTS)
        latents = []
        for variable, classes in zip(self._population.latents, self._classes, strict=True):
            unit = self._population.units(variable, random.subject_rank[self._subject])
            z = np.stack([rng.standard_normal(unit.max() + 1) for rng in generators])[:, unit]
            if classes:
                cumulative = classes.table(block, len(unit)).cumsum(axis=-1)[..., :-1]
                z = sample_categories(cumulative, special.ndtr(z)).astype(float)
            latents.append(z)

        def of_batch(batch: Batch) -> list[Array]:
            draws, first_rows = batch.draws[:, None, None], batch.rows[..., :1]
            return [
                z[draws, batch.rows if varies else first_rows, None]
                for z, varies in zip(latents, self._per_occasion, strict=True)
            ]

        cumulative = self._given_effects.cumulative(block, of_batch)
        return sample_categories(cumulative, random.per_record(block, RESPONSES))
