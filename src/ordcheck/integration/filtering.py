"""Going through subjects' records on a given rule, conditioning on each in turn."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ordcheck.fit import Population
from ordcheck.formula.algebra import peel_all
from ordcheck.formula.expr import ONE, ZERO, Array, apply, latent
from ordcheck.formula.form import Form
from ordcheck.formula.program import Block
from ordcheck.integration.batches import Batch
from ordcheck.integration.kernels import filtering as kernel
from ordcheck.integration.kernels.compiling import dense
from ordcheck.integration.kernels.links import LINK_CODES
from ordcheck.integration.ladder import Ladder, SubjectRule
from ordcheck.integration.placement import Placement, stages
from ordcheck.integration.refinement import Errors
from ordcheck.integration.sequences import Sequences

_BEYOND_RIM = 0.5  # what lies beyond the rim moves a result by less than this share of its weight
# Where an effect stops mattering, the copies agree on the predictions even if they all step over
# a narrow edge or mode. They still differ in the likelihood, and this share of that error counts.
_UNRESOLVED = 0.06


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


class Filter:
    """Holds the results for one block of draws, and fills them in batch by batch.

    It conditions on the observed responses or on `y`, (draw, record). With `uniforms` of that
    shape it also draws a node for each record, by the weights that the record's prediction uses.
    """

    def __init__(
        self,
        ladder: Ladder,
        sequences: Sequences,
        quantity: str,
        block: Block,
        y: Array | None = None,
        uniforms: Array | None = None,
    ) -> None:
        self._ladder, self._sequences, self._quantity = ladder, sequences, quantity
        self._y = dense(np.atleast_2d(sequences.y if y is None else y), dtype=int)
        self._uniforms = np.empty((0, 0)) if uniforms is None else dense(uniforms)
        shape = (len(block.ids), len(sequences.y), sequences.n_categories)
        self.categories = np.empty(shape)
        self.at_drawn_node = np.empty((0, 0, 0) if uniforms is None else shape)
        self.log_likelihood = np.empty((len(block.ids), len(sequences.twin)))

    def __call__(self, batch: Batch, rule: SubjectRule) -> Errors:
        """Go through the records in stages, each on nodes placed by the stage before."""
        n_draws, n_subjects, n_visits = batch.shape
        pairs = (n_draws, n_subjects)
        results = kernel.Results(
            self.categories,
            self.at_drawn_node,
            np.empty((*pairs, rule.rule.n_copies)),
            np.empty((0, 0, 0)),
            *np.zeros((3, *pairs)),
        )
        placement, left_behind, start = Placement.at_prior(self._ladder, rule), np.zeros(pairs), 0
        *ends, _ = stages(self._ladder, n_visits)
        for end in ends:
            weights = np.empty((*pairs, len(rule)))
            self._stage(batch, placement, start, end, results._replace(weights=weights))
            placement, start = placement.moved(weights), end
            left_behind += placement.left_behind
        self._stage(batch, placement, start, n_visits, results)

        log_likelihood, its_scatter = _pooled(results.log_likelihood)
        if self._quantity == "log-likelihood":
            subjects = self._sequences.subject[batch.rows[..., 0]]
            self.log_likelihood[batch.draws[:, None], subjects] = log_likelihood
            # The nodes' weights sum to one without the part of the prior that is beyond them.
            beyond = _BEYOND_RIM * results.final_rim_share + rule.prior_beyond
            return Errors(rule.rule.error(its_scatter), beyond + left_behind)
        coarseness = rule.rule.error(np.maximum(results.scatter, _UNRESOLVED**2 * its_scatter))
        return Errors(coarseness, _BEYOND_RIM * results.rim_share + left_behind)

    def _stage(
        self, batch: Batch, placement: Placement, start: int, end: int, results: kernel.Results
    ) -> None:
        """Condition on the records before `end`, and predict those that are due."""
        at_nodes, rule = batch.first(end).at(placement.nodes, placement.log_weights), placement.rule
        is_last = end == batch.shape[2]
        first = {"sequential": start, "held_out": 0 if is_last else end}.get(self._quantity, end)
        cutpoints = dense(at_nodes.cutpoints, (batch.shape[0], *at_nodes.cutpoints.shape[1:]))
        kernel.condition(
            kernel.Formula(LINK_CODES[batch.evaluator.link], cutpoints, at_nodes.values),
            np.exp(-cutpoints.clip(-700, 700)),
            kernel.Nodes(
                dense(at_nodes.log_weights), rule.rule.n_copies, rule.occasion_weights, rule.rim
            ),
            kernel.Histories(
                batch.draws,
                dense(batch.rows, dtype=int),
                dense(batch.counts, dtype=int),
                self._y,
                self._sequences.steps,
                self._uniforms,
                first,
                self._sequences.leave_out,
            ),
            results,
        )


@np.errstate(invalid="ignore")
def _pooled(copies: Array) -> tuple[Array, Array]:
    """Return the copies' mean and sum of squared deviations; all at minus infinity, they agree."""
    mean = copies.mean(axis=-1)
    squares = ((copies - mean[..., None]) ** 2).sum(axis=-1)
    return mean, np.where(np.isneginf(copies).all(axis=-1), 0.0, squares)
