"""The sequential and held-out levels: effects integrated given some of the subject's records."""

from __future__ import annotations

from collections import deque
from functools import partial

import numpy as np

from ordcheck.fit import Fit, Population
from ordcheck.formula.expr import Array
from ordcheck.formula.program import Block
from ordcheck.integration import far_tails
from ordcheck.integration.filtering import Filter, Filtered, with_matrix_product
from ordcheck.integration.pilot import out_of_reach, pilot_draws
from ordcheck.integration.placement import Nodes, ladder
from ordcheck.integration.prediction import Prediction, sample_categories
from ordcheck.integration.randomness import NODES, RESPONSES, Randomness
from ordcheck.integration.sequences import Sequences
from ordcheck.integration.simulation import Simulator
from ordcheck.integration.tiles import Evaluator
from ordcheck.partitions import first_of_each

_UNDERFLOW = 1e-250
_SAFETY = 0.4  # a distance from finer rules understates the error, and the pilot is only a sample


class Conditioner:
    """Gives each subject the smallest rule found to meet the tolerance.

    The purpose is "sequential", "held_out" or "log-likelihood": the result whose error counts.
    """

    def __init__(self, fit: Fit, population: Population, tolerance: float, purpose: str) -> None:
        self._purpose, leave_out = purpose, purpose != "sequential"
        self._evaluator = Evaluator(with_matrix_product(population), fit.records)
        self._sequences = sequences = Sequences(fit, population, leave_out=leave_out)
        self._simulator = Simulator(population, fit.records) if leave_out else None
        self._per_occasion = tuple(slot.per_occasion for slot in population.slots)
        tied = sequences.visit.max() + 1 < len(fit.records)
        self.units = sequences.subject if leave_out else sequences.visit if tied else None

        distinct = np.unique(sequences.twin)
        rungs, self.error = self._climb(pilot_draws(fit, population), distinct, tolerance)
        self._rungs = rungs[sequences.twin]
        self._distinct = self._filter(distinct, self._rungs)
        # Replicates have no twins; they need nodes only where records are dependent.
        everyone = np.arange(0 if self.units is None else len(rungs))
        self._everyone = self._filter(everyone, self._rungs)
        self.cost = self._distinct.cost

    def predict(self, block: Block, out: Array | None = None) -> Prediction:
        """Predict the observed records."""
        categories = self._distinct(block).categories.take(self._sequences.source, axis=1)
        return self._prediction(block, self._sequences.y, categories, out)

    def log_likelihood(self, block: Block) -> Array:
        """Return each subject's log-likelihood, (draw, subject)."""
        return self._distinct(block).log_likelihood[:, self._sequences.twin]

    def replicate(self, block: Block, observed: Prediction, random: Randomness) -> Prediction:
        """Simulate whole subjects and predict them again; or each visit, given the real history."""
        if self._simulator:
            y = self._simulator.responses(block, random)
            return self._prediction(block, y, self._everyone(block, y).categories)
        cumulative, order = observed.cumulative, self._sequences.order
        if self.units is not None:  # the records of one visit share one value of the effects
            leader = order[first_of_each(self.units[order])[self.units]]
            drawn = self._everyone(block, uniforms=random.per_record(block, NODES)[:, leader])
            cumulative = drawn.categories[..., :-1].cumsum(axis=-1)
        y = sample_categories(cumulative, random.per_record(block, RESPONSES))
        return Prediction(y, observed.cumulative, observed.exact_logs)

    def _nodes(self, rung: int) -> Nodes | None:
        return ladder(tuple(self._evaluator.classes), self._per_occasion, int(rung))

    def _filter(self, subjects: Array, rungs: Array) -> Filter:
        own = rungs[subjects]
        groups = [(nodes, subjects[own == r]) for r in np.unique(own) if (nodes := self._nodes(r))]
        return Filter(self._evaluator, self._sequences, groups)

    def _climb(self, pilot: Block, subjects: Array, tolerance: float) -> tuple[Array, float]:
        """Refine each subject's rule until finer ones change nothing that matters."""
        size = len(self._sequences.twin)
        rungs, errors = np.zeros(size, int), np.zeros(size)
        # Two coarse grids can agree by luck, so a third is asked where that is cheap.
        window, rung = deque[Filtered](maxlen=3 if len(self._per_occasion) <= 2 else 2), 0
        while len(subjects):
            if self._nodes(rung) is None:
                raise out_of_reach(self._purpose, tolerance, errors.max() / _SAFETY)
            window.append(self._filter(subjects, np.full(size, rung))(pilot))
            if len(window) == window.maxlen:
                coarse, *finer = window
                worst = np.max([self._distance(coarse, x) for x in finer], axis=0)
                errors[subjects] = worst[subjects]
                rungs[subjects] = rung - len(finer)
                subjects = subjects[~(errors[subjects] <= _SAFETY * tolerance)]
            rung += 1
        return rungs, float(errors.max())

    def _distance(self, first: Filtered, second: Filtered) -> Array:
        """Return the largest difference for each subject."""
        if self._purpose == "log-likelihood":
            return np.abs(first.log_likelihood - second.log_likelihood).max(axis=0)
        change = np.abs((first.categories - second.categories).cumsum(axis=-1))
        worst = np.zeros(len(self._sequences.twin))
        np.maximum.at(worst, self._sequences.subject, change.max(axis=(0, 2)))
        return worst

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
        lost = categories[draws, records, y[draws, records]] < _UNDERFLOW
        if not any(self._per_occasion):
            for own in np.unique(subject[records[lost]]):
                rows, here = self._sequences.of(own), lost & (subject[records] == own)
                place = np.argmax(records[here, None] == rows, axis=1)
                logs[here] = self._in_logs(block, rows, y[:, rows])[draws[here], place]
        return logs

    def _in_logs(self, block: Block, rows: Array, y: Array) -> Array:
        """Predict one subject's records on unmoved nodes, (draw, record, category)."""
        nodes = self._nodes(self._rungs[self._sequences.subject[rows[0]]])
        visit = self._sequences.visit[rows]
        assert nodes
        seen = visit != visit[:, None] if self._sequences.leave_out else visit < visit[:, None]
        tile, parts = self._evaluator.tile(rows[None], np.array([len(rows)])), []
        for piece in self._evaluator.pieces(block, tile, len(nodes.rule)):
            values = piece.at(*nodes.prior())
            logs = far_tails.log_categories(self._evaluator.link, values)[:, 0]
            own = np.take_along_axis(logs, y[piece.draws, :, None, None], axis=2)[:, :, 0]
            parts.append(far_tails.log_mean(logs, values.weights, seen @ own.clip(-1e6)))
        return np.concatenate(parts)
