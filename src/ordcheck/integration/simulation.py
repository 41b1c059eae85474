"""Simulating new subjects."""

import numpy as np
from scipy import special

from ordcheck.fit import Population, Records
from ordcheck.formula.expr import Array
from ordcheck.formula.program import Block, Program
from ordcheck.integration.batches import Batch
from ordcheck.integration.conditional import Conditional
from ordcheck.integration.prediction import sample_categories
from ordcheck.integration.randomness import EFFECTS, RESPONSES, Randomness


class Simulator:
    """Gives each subject fresh effects, shared by its records, and then responses."""

    def __init__(self, population: Population, records: Records) -> None:
        self._given_effects = Conditional(population, records)
        self._subject, self._population = records.subject, population
        self._per_occasion = [slot.per_occasion for slot in population.slots]
        self._classes = [Program(s.classes) if s.classes else None for s in population.slots]

    def responses(self, block: Block, random: Randomness) -> Array:
        """Return simulated categories, (draw, record)."""
        generators = random.generators(block, EFFECTS)
        latents = []
        for slot, classes in zip(self._population.slots, self._classes, strict=True):
            unit = self._population.units(slot, random.subject_rank[self._subject])
            z = np.stack([rng.standard_normal(unit.max() + 1) for rng in generators])[:, unit]
            if classes:
                cumulative = classes.table(block, len(unit)).cumsum(axis=-1)[..., :-1]
                z = sample_categories(cumulative, special.ndtr(z)).astype(float)
            latents.append(z)

        def of_batch(batch: Batch) -> list[Array]:
            draws, rows = batch.draws[:, None, None], {True: batch.rows, False: batch.rows[..., :1]}
            pairs = zip(latents, self._per_occasion, strict=True)
            return [z[draws, rows[varies], None] for z, varies in pairs]

        cumulative = self._given_effects.cumulative(block, of_batch)
        return sample_categories(cumulative, random.per_record(block, RESPONSES))
