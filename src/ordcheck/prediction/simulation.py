"""Simulating whole subjects, with the visits of the real ones."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from ordcheck._typing import Array
from ordcheck.kernels.compiling import dense
from ordcheck.kernels.filtering import FLOOR
from ordcheck.kernels.histories import draw_histories
from ordcheck.model.draws import Block
from ordcheck.model.evaluation import Program
from ordcheck.model.population import Population, units
from ordcheck.model.records import Records
from ordcheck.prediction.averaging import at_one_node
from ordcheck.prediction.batches import AtNodes, Batch, Evaluator, Panel
from ordcheck.prediction.filtering import Filter
from ordcheck.prediction.histories import over_histories
from ordcheck.prediction.ladder import SubjectRule
from ordcheck.prediction.probabilities import sample_categories
from ordcheck.prediction.randomness import EFFECTS, EXITS, NODES, RESPONSES, Randomness


class Simulator:
    """Gives each subject fresh effects, shared by its records, and then responses."""

    def __init__(self, population: Population, records: Records) -> None:
        self._population, self._subject = population, records.subject
        self._evaluator = Evaluator(population, records)
        self._panels = list(self._evaluator.panels(records.in_order, records.subject, 1))
        self._classes = [Program(x.classes) if x.classes else None for x in population.latents]

    def responses(self, block: Block, random: Randomness) -> Array:
        """Return simulated categories, (draw, record)."""
        latents, uniforms = self._latents(block, random), random.per_record(block, RESPONSES)
        y = np.empty(uniforms.shape, int)
        for panel in self._panels:
            for batch in self._evaluator.batch(block, panel).split(1):
                draws, first_rows = batch.draws[:, None, None], batch.rows[..., :1]
                own = [
                    z[draws, batch.rows if variable.per_occasion else first_rows, None]
                    for z, variable in zip(latents, self._population.latents, strict=True)
                ]
                _respond(batch, batch.at(own), uniforms, y)
        return y

    def _latents(self, block: Block, random: Randomness) -> list[Array]:
        """Return each latent variable, (draw, record)."""
        generators, n_states = random.generators(block, EFFECTS), self._population.n_states
        latents = []
        for variable, classes in zip(self._population.latents, self._classes, strict=True):
            unit = self._population.units(variable, random.subject_rank[self._subject])
            z = np.stack([rng.standard_normal(unit.max() + 1) for rng in generators])[:, unit]
            if classes:
                p = classes.table(block, len(unit) * n_states)[:, ::n_states]
                z = sample_categories(p.cumsum(axis=-1)[..., :-1], special.ndtr(z)).astype(float)
            latents.append(z)
        return latents


class SimulatorWithDropout:
    """Simulates subjects who stay as long as the real ones did, and leave where those left.

    The real subjects' follow-up is a sample from the model's, so these replicates need no planned
    visits. Their effects are drawn from the filter's nodes, weighted by that follow-up.
    """

    def __init__(
        self, population: Population, records: Records, exits: Array, rules: Filter
    ) -> None:
        self._evaluator, self._exits, self._rules = Evaluator(population, records), exits, rules
        self._occasion = (
            np.zeros(len(records), int) if population.occasion is None else population.occasion
        )
        self._subject = records.subject

    @cached_property
    def _panels(self) -> list[tuple[Panel, SubjectRule]]:
        return list(self._rules.panels(self._evaluator))

    def responses(self, block: Block, random: Randomness) -> Array:
        """Return simulated categories, (draw, record)."""
        subject = random.subject_rank[self._subject]
        exit_draw, node_draw = (
            random.per_unit(block, EXITS, subject),
            random.per_unit(block, EFFECTS, subject),
        )
        occasion_draw = random.per_unit(block, NODES, units(subject, self._occasion))
        has_stayed, has_left = exit_draw >= self._exits[1], exit_draw >= self._exits[0]
        has_left &= ~has_stayed
        uniforms = random.per_record(block, RESPONSES)
        y = np.empty(uniforms.shape, int)
        for panel, rule in self._panels:
            nodes = rule.rule.first_copy()
            for batch in self._evaluator.batch(block, panel).split(len(nodes)):
                place = batch.draws[:, None, None], batch.rows
                follow_up = partial(_with_follow_up, batch, has_stayed[place], has_left[place])
                at_nodes = follow_up(batch.at(*nodes.shared()))
                _, factors = over_histories(batch, at_nodes)
                chosen = _drawn_nodes(
                    at_nodes.log_weights,
                    np.log(np.maximum(factors, FLOOR)),
                    self._occasion[batch.rows],
                    rule.occasion_weights[0],
                    node_draw[place][..., 0],
                    occasion_draw[place],
                )
                _respond(
                    batch, follow_up(batch.at(list(nodes.nodes[:, chosen, None]))), uniforms, y
                )
        return y


def _respond(batch: Batch, at_effects: AtNodes, uniforms: Array, out: Array) -> None:
    cumulative, evidence = at_one_node(batch.evaluator.link, at_effects), at_effects.evidence
    draw_histories(cumulative, batch.evaluator.chain, batch.layout, evidence, uniforms, out)


def _with_follow_up(batch: Batch, has_stayed: Array, has_left: Array, at_nodes: AtNodes) -> AtNodes:
    """Replace the chances of staying by those of what happened: staying, leaving or neither."""
    stayed, left = (
        x.repeat(batch.evaluator.n_states, axis=2)[..., None, None] for x in (has_stayed, has_left)
    )
    staying = at_nodes.evidence
    return replace(
        at_nodes, evidence=dense(np.where(stayed, staying, np.where(left, 1 - staying, 1.0)))
    )


def _drawn_nodes(
    log_weights: Array,
    log_factors: Array,
    occasion: Array,
    occasion_weights: Array,
    subject_draw: Array,
    occasion_draw: Array,
) -> Array:
    """Draw a node for each subject or, where occasions have effects, for each position."""
    size = len(occasion_weights)
    if size == 1:
        return _pick(log_weights + log_factors.sum(axis=2), subject_draw)[..., None]

    def nested(x: Array) -> Array:
        return x.reshape(*x.shape[:-1], -1, size)

    is_in = occasion[..., None, :] == np.arange(occasion.max() + 1)[:, None]
    by_occasion = nested(is_in @ log_factors) + np.log(occasion_weights)
    log_prior = special.logsumexp(nested(log_weights), axis=-1)
    own = _pick(log_prior + special.logsumexp(by_occasion, axis=-1).sum(axis=2), subject_draw)
    draws, subjects, _ = np.indices((*own.shape, 1))
    within = by_occasion[draws, subjects, occasion, own[..., None]]
    return own[..., None] * size + _pick(within, occasion_draw)


def _pick(log_weights: Array, uniforms: Array) -> Array:
    """Draw positions along the last axis."""
    totals = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True)).cumsum(axis=-1)
    return (totals[..., :-1] < (uniforms * totals[..., -1])[..., None]).sum(axis=-1)
