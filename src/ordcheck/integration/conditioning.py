"""The sequential and held-out levels: effects integrated given some of the subject's records."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ordcheck.fit import Fit, Population
from ordcheck.formula.expr import Array, record_inputs
from ordcheck.formula.links import LINKS
from ordcheck.formula.program import Block
from ordcheck.integration import conditioning_kernel as kernel
from ordcheck.integration.compiled import dense
from ordcheck.integration.pilot import SAFETY, out_of_reach, pilot_draws
from ordcheck.integration.placement import Nodes, ladder
from ordcheck.integration.prediction import Prediction, sample_categories
from ordcheck.integration.randomness import NODES, RESPONSES, Randomness
from ordcheck.integration.simulation import Simulator
from ordcheck.integration.tiles import Evaluator, Piece, Tile, tables
from ordcheck.partitions import codes, first_of_each, joint_codes, visit_numbers

Plan = list[tuple[Nodes, Tile]]
_NO_UNIFORMS = np.empty((0, 0, 0))


@dataclass(frozen=True)
class _Result:
    categories: Array
    log_likelihood: Array


class Conditioner:
    """Gives each subject the smallest rule found to meet the tolerance.

    Without `leave_out` a record is predicted from strictly earlier ones, with it from all others.
    """

    def __init__(
        self, fit: Fit, population: Population, tolerance: float, *, leave_out: bool
    ) -> None:
        records, size = fit.records, len(fit.records)
        self._leave_out, self._y, self._subject = leave_out, records.y, records.subject
        self._evaluator = Evaluator(population, records)
        self._simulator = Simulator(population, records) if leave_out else None
        self._slots = (
            tuple(self._evaluator.classes),
            tuple(s.per_occasion for s in population.slots),
        )

        occasion = np.zeros(size, int) if population.occasion is None else population.occasion
        kind = joint_codes(record_inputs(population.expressions).values(), size)
        rank = Randomness.of(fit, 0).record_rank
        times = occasion if records.times is None else records.times
        self._order = np.lexsort([rank, times, records.subject])
        visit = np.arange(size) if leave_out else visit_numbers(records.subject, times)[0]
        self._steps = _steps(self._order, records.subject, visit, occasion)
        tied = visit.max() + 1 < size
        self.units: Array | None = records.subject if leave_out else visit if tied else None

        pattern = joint_codes([kind, records.y, self._steps], size)
        self._twin, self._twin_record = _twins(self._order, records.subject, pattern)
        distinct = np.unique(self._twin)
        rungs, self.error = self._climb(pilot_draws(fit, population), distinct, tolerance)
        self._plan = self._make_plan(distinct, rungs)
        everyone = np.arange(len(self._twin))
        replicates_need_nodes = self.units is not None
        self._full_plan = (
            self._make_plan(everyone, rungs[self._twin]) if replicates_need_nodes else []
        )
        self.cost = sum(len(nodes.rule) * tile.rows.size for nodes, tile in self._plan)

    def predict(self, block: Block, out: Array | None = None) -> Prediction:
        """Predict the observed records."""
        categories = self._run(block, self._plan, self._y[None]).categories
        return _prediction(self._y, categories.take(self._twin_record, axis=1), out)

    def log_likelihood(self, block: Block) -> Array:
        """Return each subject's log-likelihood, (draw, subject)."""
        return self._run(block, self._plan, self._y[None]).log_likelihood[:, self._twin]

    def replicate(self, block: Block, observed: Prediction, random: Randomness) -> Prediction:
        """Simulate whole subjects and predict them again; or each visit, given the real history."""
        if self._simulator:
            y = self._simulator.responses(block, random)
            return _prediction(y, self._run(block, self._full_plan, y).categories)
        cumulative = observed.cumulative
        if self.units is not None:  # the records of one visit share one value of the effects
            leader = first_of_each(self.units[self._order])[self.units]
            uniforms = random.per_record(block, NODES)[:, self._order[leader]]
            drawn = self._run(block, self._full_plan, self._y[None], uniforms).categories
            cumulative = drawn[..., :-1].cumsum(axis=-1)
        y = sample_categories(cumulative, random.per_record(block, RESPONSES))
        return Prediction(y, observed.cumulative, observed.exact_logs)

    def _climb(self, pilot: Block, subjects: Array, tolerance: float) -> tuple[Array, float]:
        """Refine each subject's rule until the next one changes nothing that matters."""
        rungs = np.zeros(len(self._twin), int)
        errors = np.zeros(len(self._twin))
        previous = self._run(pilot, self._make_plan(subjects, rungs), self._y[None])
        while len(subjects):
            if ladder(*self._slots, rungs[subjects[0]] + 1) is None:
                level = "held_out" if self._leave_out else "sequential"
                raise out_of_reach(level, tolerance, errors.max())
            finer = self._run(pilot, self._make_plan(subjects, rungs + 1), self._y[None])
            change = np.abs((finer.categories - previous.categories).cumsum(axis=-1))
            worst = np.zeros(len(rungs))
            np.maximum.at(worst, self._subject, change.max(axis=(0, 2)))
            if self._leave_out:
                shift = np.abs(finer.log_likelihood - previous.log_likelihood).max(axis=0)
                worst = np.maximum(worst, shift)
            errors[subjects] = worst[subjects]
            subjects = subjects[~(errors[subjects] <= SAFETY * tolerance)]
            rungs[subjects] += 1
            previous = finer
        return rungs, float(errors.max())

    def _make_plan(self, subjects: Array, rungs: Array) -> Plan:
        plan = []
        for rung in np.unique(rungs[subjects]):
            nodes = ladder(*self._slots, int(rung))
            assert nodes
            members = np.isin(self._subject[self._order], subjects[rungs[subjects] == rung])
            layout = tables(self._order[members], self._subject, len(nodes.rule))
            plan += [(nodes, self._evaluator.tile(*table)) for table in layout]
        return plan

    def _run(self, block: Block, plan: Plan, y: Array, uniforms: Array | None = None) -> _Result:
        shape = (len(block.ids), len(self._y))
        categories = np.zeros((*shape, self._evaluator.n_categories))
        log_likelihood = np.zeros((shape[0], len(self._twin)))
        y = np.broadcast_to(y, shape)
        for nodes, tile in plan:
            real = np.arange(tile.rows.shape[1]) < tile.counts[:, None]
            steps = np.pad(self._steps[tile.rows], [(0, 0), (0, 1)], constant_values=1)
            rows, subjects = tile.rows[real], self._subject[tile.rows[:, 0]]
            for piece in self._evaluator.pieces(block, tile, len(nodes.rule)):
                draws = piece.draws
                u = _NO_UNIFORMS if uniforms is None else dense(uniforms[draws, tile.rows])
                result = self._filter(
                    piece, nodes, dense(y[draws, tile.rows], dtype=int), steps, tile.counts, u
                )
                categories[draws, rows] = result.categories[:, real]
                log_likelihood[draws, subjects] = result.log_likelihood
        return _Result(categories, log_likelihood)

    def _filter(
        self, piece: Piece, nodes: Nodes, y: Array, steps: Array, counts: Array, uniforms: Array
    ) -> _Result:
        """Go through the records in stages, each on nodes placed by the stage before."""
        link, n_visits = self._evaluator.link, piece.shape[2]
        out = np.empty((*piece.shape, self._evaluator.n_categories))
        log_likelihood = np.empty(piece.shape[:2])
        (points, weights), start = nodes.prior(), 0
        for end in nodes.stages(n_visits):
            values = piece.first(end).at(points, weights)
            weights = np.broadcast_to(values.weights, (*piece.shape[:2], len(nodes.rule))).copy()
            first = (0 if end == n_visits else end) if self._leave_out else start
            kernel.condition(
                LINKS[link].code if link else kernel.NO_LINK,
                dense(values.cutpoints, (*piece.shape[:2], end, values.cutpoints.shape[-1])),
                dense(values.at_nodes),
                weights,
                nodes.occasion_weights,
                y,
                steps,
                np.minimum(counts, end),
                first,
                self._leave_out,
                uniforms,
                out,
                log_likelihood,
            )
            if end < n_visits:
                (points, weights), start = nodes.near(points, weights), end
        return _Result(out, log_likelihood)


def _steps(order: Array, subject: Array, visit: Array, occasion: Array) -> Array:
    """Say how each record follows the one before it."""
    new_subject, new_visit, new_occasion = (
        np.diff(x[order], prepend=-1) != 0 for x in (subject, visit, occasion)
    )
    steps = np.empty(len(order), dtype=np.intp)
    steps[order] = np.select(
        [new_subject, new_occasion, new_visit],
        [kernel.NEW_VISIT, kernel.NEW_OCCASION, kernel.NEW_VISIT],
        kernel.SAME_VISIT,
    )
    return steps


def _twins(order: Array, subject: Array, pattern: Array) -> tuple[Array, Array]:
    """Return, for each subject and each record, the first with the same design and responses."""
    starts = first_of_each(subject[order])
    histories = codes(pd.Series([part.tobytes() for part in np.split(pattern[order], starts[1:])]))
    twin = first_of_each(histories)[histories]
    twin_record = np.empty(len(order), dtype=np.intp)
    twin_record[order] = order[np.arange(len(order)) + (starts[twin] - starts)[subject[order]]]
    return twin, twin_record


def _prediction(y: Array, categories: Array, out: Array | None = None) -> Prediction:
    def exact_logs(draws: Array, records: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(categories[draws, records])

    cumulative = np.cumsum(categories[..., :-1], axis=-1, out=out)
    return Prediction(y, np.minimum(cumulative, 1.0, out=cumulative), exact_logs)
