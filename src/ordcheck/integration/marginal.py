"""The marginal level: effects integrated over their population distribution."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from ordcheck.fit import Fit, Population, Slot
from ordcheck.formula.algebra import peel_all
from ordcheck.formula.expr import ZERO, Array, Expr, apply, latent, record_inputs, total
from ordcheck.formula.form import Form
from ordcheck.formula.program import Block
from ordcheck.integration import far_tails, rules
from ordcheck.integration.averaging import average
from ordcheck.integration.batches import Batch, Evaluator, Panel
from ordcheck.integration.ladder import Ladder, Resolution, SubjectRule
from ordcheck.integration.prediction import Prediction
from ordcheck.integration.randomness import Randomness
from ordcheck.integration.refinement import PILOT_DRAWS, Errors, Integrand, Refinement
from ordcheck.integration.simulation import Simulator
from ordcheck.integration.smoothed_link import smoothed_link
from ordcheck.partitions import first_of_each, joint_codes

_RECORDS_REFINED_TOGETHER = 64  # a long series need not be held in memory at all nodes at once
_RECORDS_FOR_GAUSS = 200  # among so many, some record shows it if a draw's formula is too sharp
_GAUSS_MARGIN = 2.0


class Marginal:
    """Integrates each distinct record, by formula where that is possible and else on nodes."""

    def __init__(self, fit: Fit, population: Population, tolerance: float) -> None:
        self.units: Array | None = fit.records.subject
        self._y, self._simulator = fit.records.y, Simulator(population, fit.records)
        reduced, variance, self._table_error = _collapse_additive_effects(population, tolerance)
        self._evaluator = Evaluator(reduced, fit.records, variance)
        self._errors = np.full(fit.draws.size, tolerance)

        # Records with equal inputs are computed once. `_place` says where each one's result is.
        order = np.argsort(Randomness.of(fit, 0).record_rank)
        kind = joint_codes(record_inputs([variance, *reduced.expressions]).values(), len(order))
        distinct = order[np.sort(first_of_each(kind[order]))]
        self._place, self._n_distinct = kind, len(distinct)

        groups = _groups(distinct, fit.records.subject)
        ladder = Ladder.of(reduced, conditioned=False)
        self._refinement = Refinement(
            self._evaluator, ladder, groups, tolerance - self._table_error, "marginal"
        )
        starts = self._refinement.starts(distinct, fit.draws, self._pilot_integrand)
        self._plan = self._refinement.plan(distinct, starts)
        self._tail_rule = _usual_rule(ladder, starts[groups[distinct]])
        self._gauss = self._admit_gauss(fit, distinct, groups)
        self.cost = len(distinct) * len(self._gauss[0]) if self._gauss else self._plan.cost

    def error(self, draws: Array) -> float:
        """Return the bound on the error of any probability at some draws."""
        return float(self._errors[draws].max())

    def predict(self, block: Block, out: Array | None = None) -> Prediction:
        """Predict the observed records."""
        if self._n_distinct == len(self._y):
            out = self._integrate(block, out)
        else:
            out = self._integrate(block).take(self._place, axis=1, out=out, mode="clip")
        exact_logs = partial(
            far_tails.averaged_logs,
            self._evaluator,
            self._tail_rule,
            block,
            smoothed=self._table_error > 0,
        )
        return Prediction(self._y, out, exact_logs)

    def replicate(self, block: Block, observed: Prediction, random: Randomness) -> Prediction:
        """Simulate new subjects with the same design."""
        return replace(observed, y=self._simulator.responses(block, random))

    def _integrate(self, block: Block, out: Array | None = None) -> Array:
        """Return the distinct records' probabilities, within the tolerance at every draw."""
        out = self._room(block) if out is None else out
        if self._gauss is None:
            errors = self._on_lattices(block, out)
        else:
            errors = self._on_gauss(block, *self._gauss, out)
            if (doubtful := ~(errors <= self._refinement.tolerance)).any():
                again = block.take(doubtful)
                redone = self._room(again)
                errors[doubtful] = self._on_lattices(again, redone)
                out[doubtful] = redone
        self._errors[block.ids] = errors + self._table_error
        return out

    def _room(self, block: Block) -> Array:
        return np.empty((len(block.ids), self._n_distinct, self._evaluator.n_categories - 1))

    def _average(self, batch: Batch, rule: rules.Rule, out: Array) -> Array:
        at_nodes, smoothed = batch.at(*rule.shared()), self._table_error > 0
        return average(batch, at_nodes, out, rule, places=self._place, smoothed=smoothed)

    def _integrand(self, out: Array, batch: Batch, rule: SubjectRule) -> Errors:
        coarseness = self._average(batch, rule.rule, out)
        return Errors(coarseness, np.full_like(coarseness, rule.prior_beyond))

    def _pilot_integrand(self, block: Block) -> Integrand:
        return partial(self._integrand, self._room(block))

    def _on_lattices(self, block: Block, out: Array) -> Array:
        return self._refinement.run(self._plan, block, partial(self._integrand, out)).errors

    def _on_gauss(self, block: Block, rule: rules.Rule, panels: list[Panel], out: Array) -> Array:
        errors = np.zeros(len(block.ids))
        for panel in panels:
            for batch in self._evaluator.batch(block, panel).split(len(rule)):
                found = self._average(batch, rule, out).max(axis=1)
                errors[batch.draws] = np.maximum(errors[batch.draws], found)
        return errors

    def _admit_gauss(
        self, fit: Fit, distinct: Array, groups: Array
    ) -> tuple[rules.Rule, list[Panel]] | None:
        """Return a pair of Gauss-Hermite rules that can go first, if the formula is that mild.

        They need a fraction of the lattices' nodes, but see little of the tails. So they must
        match the lattices at the pilot draws, and a draw at which the two differ in any record
        is left to the lattices entirely.
        """
        ladder, tolerance = self._refinement.ladder, self._refinement.tolerance
        if not ladder.dimension or ladder.may_jump or len(distinct) < _RECORDS_FOR_GAUSS:
            return None
        pilots = fit.draws.block(fit.draws.spread(PILOT_DRAWS))
        reference, found = self._room(pilots), self._room(pilots)
        self._on_lattices(pilots, reference)
        order = 2
        while 3 * (order + 1) ** ladder.dimension * len(distinct) < self._plan.cost:
            pair = (rules.gauss_hermite(ladder.dimension, n) for n in (order, order + 1))
            rule = rules.Rule.of([ladder.with_classes(points) for points in pair], _GAUSS_MARGIN)
            panels = list(self._evaluator.panels(distinct, groups, len(rule)))
            errors = self._on_gauss(pilots, rule, panels, found)
            if max(errors.max(), np.abs(found - reference).max()) <= tolerance / 2:
                return rule, panels
            order += 1
        return None


def _groups(distinct: Array, subject: Array) -> Array:
    """Return the group of each distinct record: a stretch of one subject's, in the given order."""
    is_first = np.diff(subject[distinct], prepend=-1) != 0
    rank = np.arange(len(distinct)) - np.flatnonzero(is_first)[is_first.cumsum() - 1]
    groups = np.zeros(len(subject), int)
    groups[distinct] = (rank % _RECORDS_REFINED_TOGETHER == 0).cumsum() - 1
    return groups


def _usual_rule(ladder: Ladder, starts: Array) -> rules.Rule:
    """Return one copy of the finest rule at which any record starts."""
    rule = ladder.at(Resolution(*max(starts.tolist())))
    assert rule
    return rule.rule.first_copy()


def _collapse_additive_effects(
    population: Population, tolerance: float
) -> tuple[Population, Expr, float]:
    """Sum the additive normal effects into one, and integrate it without nodes where possible.

    Returns what is left, the variance left to the smoothed link, and that table's error.
    """
    link, (*cutpoints, predictor) = population.form.link, population.form.terms
    if link is None:
        return population, ZERO, 0.0
    normal = [index for index, slot in enumerate(population.slots) if not slot.classes]
    predictor, coefficients = peel_all(predictor, normal)
    variance = total(apply(np.square, c) for c in coefficients.values())
    if link == "probit" and not predictor.latents:
        scale = apply(np.sqrt, variance + 1)
        terms = tuple(term / scale for term in (*cutpoints, predictor))
        return replace(population, form=Form(link, terms)), ZERO, 0.0
    error = smoothed_link(link)[1]
    if error <= tolerance / 4:
        return replace(population, form=Form(link, (*cutpoints, predictor))), variance, error
    predictor += apply(np.sqrt, variance) * latent(len(population.slots))
    return Population(Form(link, (*cutpoints, predictor)), (*population.slots, Slot())), ZERO, 0.0
