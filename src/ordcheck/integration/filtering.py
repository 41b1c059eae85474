"""Going through subjects' records on given rules, conditioning on each in turn."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ordcheck.fit import Population
from ordcheck.formula.algebra import peel_all
from ordcheck.formula.expr import ONE, ZERO, Array, apply, latent
from ordcheck.formula.form import Form
from ordcheck.formula.links import LINKS
from ordcheck.formula.program import Block
from ordcheck.integration import conditioning_kernel as kernel
from ordcheck.integration.compiled import dense
from ordcheck.integration.placement import Nodes
from ordcheck.integration.sequences import Sequences
from ordcheck.integration.tiles import Evaluator, Piece, tables

_NO_UNIFORMS = np.empty((0, 0, 0))


def with_matrix_product(population: Population) -> Population:
    """Sum the predictor's linear terms in one pass over the nodes, in place of two for each."""
    link, (*cutpoints, predictor) = population.form.link, population.form.terms
    rest, slopes = peel_all(predictor, range(len(population.slots))) if link else (predictor, {})
    if len(slopes) < 2:
        return population
    inside, outside = (ZERO, rest) if rest.latents else (rest, ZERO)
    terms = apply(_matrix_product, inside, *slopes.values(), ONE, *map(latent, slopes))
    return replace(population, form=Form(link, (*cutpoints, terms + outside)))


def _matrix_product(*arrays: Array) -> Array:
    """Multiply slopes (draw, subject, visit, 1) by as many nodes (draw, subject, 1, node)."""
    slopes, nodes = arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]
    matrix = np.concatenate(np.broadcast_arrays(*slopes), axis=3)
    return matrix @ np.concatenate(np.broadcast_arrays(*nodes), axis=2)


class Filtered(NamedTuple):
    """Category probabilities by record, and log-likelihoods by subject; draws come first."""

    categories: Array
    log_likelihood: Array


class Filter:
    """Conditions groups of subjects, each on its own nodes; other subjects' results are zero."""

    def __init__(
        self, evaluator: Evaluator, sequences: Sequences, groups: list[tuple[Nodes, Array]]
    ) -> None:
        self._evaluator, self._sequences = evaluator, sequences
        self._tiles = [
            (nodes, evaluator.tile(*table))
            for nodes, subjects in groups
            for table in tables(sequences.of(subjects), sequences.subject, len(nodes.rule))
        ]
        self.cost = sum(len(nodes.rule) * tile.rows.size for nodes, tile in self._tiles)

    def __call__(
        self, block: Block, y: Array | None = None, uniforms: Array | None = None
    ) -> Filtered:
        """Condition on the observed responses or on `y`; `uniforms` draw one node per record."""
        sequences = self._sequences
        shape = (len(block.ids), len(sequences.y))
        categories = np.zeros((*shape, self._evaluator.n_categories))
        log_likelihood = np.zeros((shape[0], len(sequences.twin)))
        y = np.broadcast_to(sequences.y if y is None else y, shape)
        for nodes, tile in self._tiles:
            real = np.arange(tile.rows.shape[1]) < tile.counts[:, None]
            steps = np.full((len(real), real.shape[1] + 1), kernel.NEW_VISIT)
            steps[:, :-1] = sequences.steps[tile.rows]
            rows, subjects = tile.rows[real], sequences.subject[tile.rows[:, 0]]
            for piece in self._evaluator.pieces(block, tile, len(nodes.rule)):
                own = piece.draws, tile.rows
                drawn = _NO_UNIFORMS if uniforms is None else dense(uniforms[own])
                result = self._in_stages(
                    piece, nodes, dense(y[own], dtype=int), steps, tile.counts, drawn
                )
                categories[piece.draws, rows] = result.categories[:, real]
                log_likelihood[piece.draws, subjects] = result.log_likelihood
        return Filtered(categories, log_likelihood)

    def _in_stages(
        self, piece: Piece, nodes: Nodes, y: Array, steps: Array, counts: Array, uniforms: Array
    ) -> Filtered:
        """Go through the records in stages, each on nodes placed by the stage before."""
        link, leave_out = self._evaluator.link, self._sequences.leave_out
        *lead, n_visits = piece.shape
        result = Filtered(np.empty((*piece.shape, self._evaluator.n_categories)), np.empty(lead))
        (points, weights), start = nodes.prior(), 0
        for end in nodes.stages(n_visits):
            values = piece.first(end).at(points, weights)
            weights = np.broadcast_to(values.weights, (*lead, len(nodes.rule))).copy()
            kernel.condition(
                LINKS[link].code if link else kernel.NO_LINK,
                dense(values.cutpoints, (*lead, end, values.cutpoints.shape[-1])),
                dense(values.at_nodes),
                weights,
                nodes.occasion_weights,
                y,
                steps,
                np.minimum(counts, end),
                (0 if end == n_visits else end) if leave_out else start,
                leave_out,
                uniforms,
                *result,
            )
            if end < n_visits:
                (points, weights), start = nodes.near(points, weights), end
        return result
