"""Random numbers that depend on the seed, the draw and the record, and on nothing else."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ordcheck.fit import Fit
from ordcheck.formula.expr import Array, record_inputs
from ordcheck.formula.program import Block

Seed = int | np.random.Generator | None
QUANTILES, RESPONSES, EFFECTS, NODES = range(4)


@dataclass(frozen=True)
class Randomness:
    """One stream per draw and purpose, dealt to records in an order that ignores the rows'."""

    entropy: int
    record_rank: Array
    subject_rank: Array

    @classmethod
    def of(cls, fit: Fit, seed: Seed, by: Sequence[str] = ()) -> Randomness:
        """Seed the streams for a fit; the columns `by` order records that are otherwise alike."""
        if "ranks" not in fit.cache:
            fit.cache["ranks"] = _canonical_ranks(fit)
        kind, subject_rank = fit.cache["ranks"]
        further = [pd.factorize(fit.records.column(name), sort=True)[0] for name in by]
        record_rank = np.argsort(np.lexsort([*further, kind]))
        return cls(int(np.random.default_rng(seed).integers(2**63)), record_rank, subject_rank)

    def generators(self, block: Block, purpose: int) -> list[np.random.Generator]:
        """Return a generator for each draw."""
        return [np.random.default_rng([self.entropy, purpose, int(i)]) for i in block.ids]

    def per_record(self, block: Block, purpose: int) -> Array:
        """Return uniform numbers strictly between 0 and 1, (draw, record)."""
        uniforms = np.empty((len(block.ids), len(self.record_rank)))
        for row, rng in zip(uniforms, self.generators(block, purpose), strict=True):
            rng.random(out=row)
        return np.maximum(uniforms.take(self.record_rank, axis=1), 2.0**-54)


def _canonical_ranks(fit: Fit) -> tuple[Array, Array]:
    """Rank records and subjects by what the model knows of them; records alike in that tie."""
    records = fit.records
    form = fit.population.form if fit.population else fit.fitted
    inputs = record_inputs(form.terms if form else ()).values()
    times = [] if records.times is None else [records.times]
    labels = records.subjects.astype(str) if records.subjects.dtype == object else records.subjects
    subject_rank = np.argsort(labels.argsort())
    subjects = [subject_rank[records.subject]] if records.subjects.name else []
    rank = np.zeros(len(records), int)
    for key in [*subjects, *times, *reversed(inputs), records.y]:
        if rank.max() < len(records) - 1:
            own = np.unique(key, return_inverse=True)[1]
            rank = np.unique(rank * len(records) + own, return_inverse=True)[1]
    return rank, subject_rank
