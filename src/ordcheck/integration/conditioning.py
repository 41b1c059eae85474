"""The sequential and held-out levels: effects integrated given some of the subject's records."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from ordcheck.fit import Fit, Population
from ordcheck.formula.expr import Array
from ordcheck.formula.program import Block
from ordcheck.integration import far_tails
from ordcheck.integration.batches import Evaluator
from ordcheck.integration.filtering import Filter, with_matrix_product
from ordcheck.integration.kernels.filtering import FLOOR
from ordcheck.integration.ladder import Ladder, Resolution
from ordcheck.integration.prediction import Prediction, sample_categories
from ordcheck.integration.randomness import NODES, RESPONSES, Randomness
from ordcheck.integration.refinement import Refinement
from ordcheck.integration.sequences import Sequences
from ordcheck.integration.simulation import Simulator
from ordcheck.partitions import first_of_each


class Conditioner:
    """Conditions each distinct subject on its own records.

    The quantity is "sequential", "held_out" or "log-likelihood": the result whose error counts.
    """

    def __init__(self, fit: Fit, population: Population, tolerance: float, quantity: str) -> None:
        leave_out = quantity != "sequential"
        self._evaluator = Evaluator(with_matrix_product(population), fit.records)
        self._sequences = sequences = Sequences(fit, population, leave_out=leave_out)
        self._simulator = Simulator(population, fit.records) if leave_out else None
        self._errors = np.full(fit.draws.size, tolerance)
        tied = sequences.visit.max() + 1 < len(fit.records)
        self.units = sequences.subject if leave_out else sequences.visit if tied else None

        self._ladder = ladder = Ladder.of(population, conditioned=True)
        self._filter = partial(Filter, ladder, sequences, quantity)
        self._refinement = refinement = Refinement(
            self._evaluator, ladder, sequences.subject, tolerance, quantity
        )
        distinct = sequences.of(np.unique(sequences.twin))
        self._starts = refinement.starts(distinct, fit.draws, self._filter)[sequences.twin]
        self._distinct = refinement.plan(distinct, self._starts)
        # Replicates have no twins; they need nodes only where records are dependent.
        replicated = sequences.order[: 0 if self.units is None else None]
        self._everyone = refinement.plan(replicated, self._starts)
        self.cost = self._distinct.cost

    def error(self, draws: Array) -> float:
        """Return the bound on the error of any result at some draws."""
        return float(self._errors[draws].max())

    def predict(self, block: Block, out: Array | None = None) -> Prediction:
        """Predict the observed records."""
        categories = self._observed(block).categories.take(self._sequences.source, axis=1)
        return self._prediction(block, self._sequences.y, categories, out)

    def log_likelihood(self, block: Block) -> Array:
        """Return each subject's log-likelihood, (draw, subject)."""
        return self._observed(block).log_likelihood[:, self._sequences.twin]

    def replicate(self, block: Block, observed: Prediction, random: Randomness) -> Prediction:
        """Simulate whole subjects and predict them again; or each visit, given the real history."""
        if self._simulator:
            y = self._simulator.responses(block, random)
            return self._prediction(block, y, self._replicated(block, y=y).categories)
        cumulative, order = observed.cumulative, self._sequences.order
        if self.units is not None:  # the records of one visit share one value of the effects
            leader = order[first_of_each(self.units[order])[self.units]]
            uniforms = random.per_record(block, NODES)[:, leader]
            drawn = self._replicated(block, uniforms=uniforms).at_drawn_node
            cumulative = drawn[..., :-1].cumsum(axis=-1)
        y = sample_categories(cumulative, random.per_record(block, RESPONSES))
        return replace(observed, y=y)

    def _observed(self, block: Block) -> Filter:
        results = self._filter(block)
        self._errors[block.ids] = self._refinement.run(self._distinct, block, results).errors
        return results

    def _replicated(
        self, block: Block, y: Array | None = None, uniforms: Array | None = None
    ) -> Filter:
        results = self._filter(block, y, uniforms)
        self._refinement.run(self._everyone, block, results)
        return results

    def _prediction(
        self, block: Block, y: Array, categories: Array, out: Array | None = None
    ) -> Prediction:
        cumulative = np.cumsum(categories[..., :-1], axis=-1, out=out)
        np.minimum(cumulative, 1.0, out=cumulative)
        return Prediction(y, cumulative, partial(self._exact_logs, block, y, categories))

    def _exact_logs(
        self, block: Block, y: Array, categories: Array, draws: Array, records: Array
    ) -> Array:
        """Return log probabilities; the kernel's keep their digits until they underflow."""
        y, subject = np.broadcast_to(y, categories.shape[:2]), self._sequences.subject
        with np.errstate(divide="ignore"):
            logs = np.log(categories[draws, records])
        lost = categories[draws, records, y[draws, records]] < FLOOR
        if not self._ladder.per_occasion:
            for own in np.unique(subject[records[lost]]):
                rows, here = self._sequences.of(own), lost & (subject[records] == own)
                place = np.argmax(records[here, None] == rows, axis=1)
                logs[here] = self._in_logs(block, rows, y[:, rows])[draws[here], place]
        return logs

    def _in_logs(self, block: Block, rows: Array, y: Array) -> Array:
        """Predict one subject's records on unmoved nodes, (draw, record, category)."""
        start = self._starts[self._sequences.subject[rows[0]]]
        nodes = self._ladder.at(Resolution(*start.tolist()))
        assert nodes
        rule, visit = nodes.rule.first_copy(), self._sequences.visit[rows]
        seen = visit != visit[:, None] if self._sequences.leave_out else visit < visit[:, None]
        panel, parts = self._evaluator.panel(rows[None], np.array([len(rows)])), []
        for batch in self._evaluator.batch(block, panel).split(len(rule)):
            at_nodes = batch.at(*rule.shared())
            logs = far_tails.log_categories(self._evaluator.link, at_nodes)[:, 0]
            own = np.take_along_axis(logs, y[batch.draws, :, None, None], axis=2)[:, :, 0]
            parts.append(far_tails.log_mean(logs, at_nodes.log_weights + seen @ own.clip(-1e6)))
        return np.concatenate(parts)
