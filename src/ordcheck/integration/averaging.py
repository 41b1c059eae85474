"""Probabilities averaged over nodes whose weights do not depend on any response."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ordcheck.fit import Records
from ordcheck.formula.expr import Array
from ordcheck.formula.links import LINKS
from ordcheck.formula.program import Block
from ordcheck.integration import far_tails, rules
from ordcheck.integration.averaging_kernel import average_exact, average_smoothed
from ordcheck.integration.compiled import dense
from ordcheck.integration.prediction import Prediction, sample_categories
from ordcheck.integration.randomness import RESPONSES, Randomness
from ordcheck.integration.smoothed_link import smoothed_link
from ordcheck.integration.tiles import Evaluator, Piece, Values, tables


class Averager:
    """Averages a form over one rule; with a rule of one point, it just evaluates the form."""

    error = 0.0
    units: Array | None = None

    def __init__(
        self,
        evaluator: Evaluator,
        records: Records,
        rule: rules.Rule = rules.POINT,
        *,
        smoothed: bool = False,
        source: Array | None = None,
    ) -> None:
        """Plan the work; `source` names, for each record, an equal one to be computed instead."""
        self._evaluator, self._rule, self._smoothed = evaluator, rule, smoothed
        self._y, self._subject = records.y, records.subject
        computed = np.arange(len(records)) if source is None else np.unique(source)
        self._source = None if len(computed) == len(records) else source
        self._computed = computed
        # Where each record's result is kept, until it is copied to the records that equal it.
        self._place = np.searchsorted(computed, np.arange(len(records)))
        ordered = computed[np.argsort(records.subject[computed], kind="stable")]
        self._tiles = [evaluator.tile(*t) for t in tables(ordered, records.subject, len(rule))]
        self.cost = len(computed) * len(rule)

    def predict(self, block: Block, out: Array | None = None) -> Prediction:
        """Predict the observed records."""
        if self._source is None:
            out = self.cumulative(block, self._at_rule, out)
        else:
            distinct = self.cumulative(block, self._at_rule)
            out = distinct.take(self._place[self._source], axis=1, out=out, mode="clip")
        return Prediction(self._y, out, partial(self._exact_logs, block))

    def replicate(self, block: Block, observed: Prediction, random: Randomness) -> Prediction:
        """Simulate each record independently."""
        y = sample_categories(observed.cumulative, random.per_record(block, RESPONSES))
        return Prediction(y, observed.cumulative, observed.exact_logs)

    def cumulative(
        self, block: Block, evaluate: Callable[[Piece], Values], out: Array | None = None
    ) -> Array:
        """Return the distinct records' cumulative probabilities, given how to evaluate a piece."""
        if out is None:
            out = np.empty((len(block.ids), len(self._computed), self._evaluator.n_categories - 1))
        for tile in self._tiles:
            places = self._place[tile.rows]
            for piece in self._evaluator.pieces(block, tile, len(self._rule)):
                self._average(evaluate(piece), places, out[piece.draws])
        return out

    def _at_rule(self, piece: Piece) -> Values:
        nodes: Sequence[Array] = list(self._rule.nodes[:, None, None, None])
        return piece.at(nodes, self._rule.weights[None, None])

    def _average(self, values: Values, places: Array, out: Array) -> None:
        if (name := self._evaluator.link) is None:
            p = np.einsum("dsvkq,dsq->dsvk", values.at_nodes[..., :-1, :], values.weights)
            out[:, places] = p.cumsum(axis=-1).clip(0, 1)
            return
        link, draws = LINKS[name], len(out)
        cutpoints = dense(values.cutpoints, (draws, *values.cutpoints.shape[1:]))
        arrays = cutpoints, dense(values.at_nodes[..., 0, :]), dense(values.weights), places, out
        if self._smoothed:
            variance = dense(values.variance, (draws, *values.variance.shape[1:]))
            average_smoothed(smoothed_link(name)[0], link.mean, link.variance, variance, *arrays)
        else:
            average_exact(link.code, *arrays)

    def _exact_logs(self, block: Block, draws: Array, records: Array) -> Array:
        """Redo a few probabilities in logs, with no table and no cancellation."""
        logs = np.empty((len(draws), self._evaluator.n_categories))
        n_nodes = len(self._rule) * (len(far_tails.SHIFTS) if self._smoothed else 1)
        distinct = np.unique(records)
        for rows, counts in tables(distinct, np.arange(len(self._y)), n_nodes):
            wanted = np.isin(records, rows)
            tile = self._evaluator.tile(rows, counts)
            for piece in self._evaluator.pieces(block, tile, n_nodes):
                here = wanted & (draws >= piece.draws.start) & (draws < piece.draws.stop)
                if here.any():
                    values = self._at_rule(piece)
                    at_nodes = far_tails.log_categories(self._evaluator.link, values)
                    found = far_tails.log_mean(at_nodes, values.weights[:, :, None])
                    row = np.searchsorted(rows[:, 0], records[here])
                    logs[here] = found[draws[here] - piece.draws.start, row, 0]
        return logs
