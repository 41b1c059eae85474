"""The marginal level: effects integrated over their population distribution."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from ordcheck.fit import Fit, Population, Slot
from ordcheck.formula.algebra import peel_all
from ordcheck.formula.expr import ZERO, Array, Expr, apply, latent, record_inputs, total
from ordcheck.formula.form import Form
from ordcheck.formula.program import Block
from ordcheck.integration import rules
from ordcheck.integration.averaging import Averager
from ordcheck.integration.pilot import out_of_reach, pilot_draws
from ordcheck.integration.prediction import Prediction
from ordcheck.integration.randomness import Randomness
from ordcheck.integration.simulation import Simulator
from ordcheck.integration.smoothed_link import smoothed_link
from ordcheck.integration.tiles import Evaluator
from ordcheck.partitions import first_of_each, joint_codes

_MAX_PRODUCT_DIMENSION, _SEARCHED_RECORDS = 3, 200
_SAFETY = 0.5  # the pilot's share of the tolerance; the rest is for the draws it did not see
Rungs = tuple[int, ...]


class Marginal:
    """Integrates with the smallest rule found to meet the tolerance."""

    def __init__(self, fit: Fit, population: Population, tolerance: float) -> None:
        self.units: Array | None = fit.records.subject
        self._simulator = Simulator(population, fit.records)
        reduced, variance, self.error = _collapse_additive_effects(population, tolerance)
        evaluator, smoothed = Evaluator(reduced, fit.records, variance), self.error > 0
        inputs = record_inputs([variance, *reduced.expressions]).values()
        kind = joint_codes(inputs, len(fit.records))

        def averager(rule: rules.Rule, source: Array) -> Averager:
            return Averager(evaluator, fit.records, rule, smoothed=smoothed, source=source)

        def pilot(rule: rules.Rule, source: Array) -> Array:
            return averager(rule, source).predict(pilot_draws(fit, population)).cumulative

        source = first_of_each(kind)[kind]
        rule, error = _choose_rule(reduced, pilot, source, tolerance, tolerance - self.error)
        self._averager = averager(rule, source)
        self.error += error
        self.cost = self._averager.cost

    def predict(self, block: Block, out: Array | None = None) -> Prediction:
        """Predict the observed records."""
        return self._averager.predict(block, out)

    def replicate(self, block: Block, observed: Prediction, random: Randomness) -> Prediction:
        """Simulate new subjects with the same design."""
        return replace(observed, y=self._simulator.responses(block, random))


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


def _choose_rule(
    population: Population,
    pilot: Callable[[rules.Rule, Array], Array],
    source: Array,
    tolerance: float,
    allowed: float,
) -> tuple[rules.Rule, float]:
    """Return a rule for all the slots, and its distance from a much finer one."""
    used = frozenset[int]().union(*(term.latents for term in population.form.terms))
    classes = [i for i, slot in enumerate(population.slots) if slot.classes]
    normal = sorted(used.difference(classes))
    enumerations = [rules.enumeration(len(population.slots[i].classes)) for i in classes]
    by_product = len(normal) <= _MAX_PRODUCT_DIMENSION

    def rule(rungs: Rungs) -> rules.Rule:
        if by_product:
            part = rules.product([rules.line(rung) for rung in rungs]).without(allowed / 50)
        else:
            part = rules.sobol(len(normal), 7 + rungs[0])
        full = rules.product([part, *enumerations])
        nodes = np.zeros((len(population.slots), len(full)))
        nodes[normal + classes] = full.nodes
        return rules.Rule(nodes, full.weights)

    def size(rungs: Rungs) -> float:
        return np.prod([len(rules.line(r)) for r in rungs]) if by_product else 2 ** (7 + rungs[0])

    def distance(records: Array) -> Callable[[Rungs, Sequence[int]], float]:
        result = cache(lambda rungs: pilot(rule(rungs), records))
        return lambda rungs, axes: float(
            np.abs(result(rungs) - result(_climb(rungs, axes, 2))).max()
        )

    rungs: Rungs = (1,) * len(normal) if by_product else (0,)
    axes, target = range(len(rungs)), _SAFETY * allowed
    if not normal:
        return rule(rungs), 0.0
    distinct = np.unique(source)
    sample = distinct[:: -(-len(distinct) // _SEARCHED_RECORDS)]
    # Search on a sample of the records; then confirm on all, and go on there if need be.
    for measure in distance(np.resize(sample, len(source))), distance(source):
        while (error := measure(rungs, axes)) > target:
            errors = [measure(rungs, [axis]) for axis in axes]
            worst = [axis for axis in axes if errors[axis] >= min(max(errors), target)]
            rungs = _climb(rungs, worst if max(errors) > target / (2 * len(axes)) else axes, 1)
            if size(_climb(rungs, axes, 2)) > rules.MAX_NODES * (4 if by_product else 1):
                raise out_of_reach("marginal", tolerance, error)
    return rule(rungs), error


def _climb(rungs: Rungs, axes: Sequence[int], steps: int) -> Rungs:
    return tuple(rung + steps * (axis in axes) for axis, rung in enumerate(rungs))
