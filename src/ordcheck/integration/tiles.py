"""Evaluating a form at nodes, a cache-sized piece at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ordcheck.errors import OrdcheckError, listing
from ordcheck.fit import Population, Records
from ordcheck.formula.algebra import latent_free_inputs
from ordcheck.formula.expr import ZERO, Array, Expr, latent
from ordcheck.formula.program import Block, Program
from ordcheck.integration.compiled import dense

TILE_SIZE = 2**17
_ROUNDING = 1e-7  # a model's own probabilities may be this far below zero
_NEGLIGIBLE_WEIGHT = 1e-5  # nodes this light in total may fall outside the model's domain


@dataclass(frozen=True)
class Tile:
    """Records as a table (subject, visit); a short row repeats its last record."""

    rows: Array
    counts: Array
    bound: list[Any]


@dataclass(frozen=True)
class Values:
    """A form at nodes; each array broadcasts to (draw, subject, visit, ...)."""

    cutpoints: Array
    at_nodes: Array
    """(..., 1, node), the predictor; or (..., category, node), the probabilities."""
    variance: Array
    weights: Array
    """(draw, subject, node)."""


def tables(records: Array, subject: Array, n_nodes: int) -> Iterator[tuple[Array, Array]]:
    """Lay out records, which are sorted by subject, as tables of subjects with similar counts."""
    starts = np.flatnonzero(np.diff(subject[records], prepend=-1))
    counts = np.diff(starts, append=len(records))
    unit = 2 ** np.maximum(np.log2(counts).astype(int) - 2, 0)
    widths = -(-counts // unit) * unit
    for width in np.unique(widths):
        members = np.flatnonzero(widths == width)
        pieces = min(len(members), -(-len(members) * width * n_nodes // TILE_SIZE))
        for part in np.array_split(members, pieces):
            offsets = np.minimum(np.arange(width), counts[part, None] - 1)
            yield records[starts[part, None] + offsets], counts[part]


class Evaluator:
    """A population's form, split into what needs the nodes and what does not."""

    def __init__(self, population: Population, records: Records, variance: Expr = ZERO) -> None:
        self.link, slots = population.form.link, population.slots
        self.n_categories, self.obs = len(records.categories), records.obs
        outputs = [variance, *population.expressions]
        inputs = latent_free_inputs(outputs)
        self._before = Program(inputs)
        self.after = Program(outputs, [*inputs, *map(latent, range(len(slots)))])
        self.classes = [len(slot.classes) for slot in slots]

    def tile(self, rows: Array, counts: Array) -> Tile:
        """Prepare a table of records."""
        return Tile(rows, counts, self._before.bind(rows))

    def pieces(self, block: Block, tile: Tile, n_nodes: int) -> Iterator[Piece]:
        """Cut a block's draws so that a tile at all nodes stays small."""
        inputs = self._before.at(block, tile.bound)
        width = 1 if self.link else self.n_categories
        step = max(1, TILE_SIZE // (tile.rows.size * n_nodes * width))
        for start in range(0, len(block.ids), step):
            draws = slice(start, start + step)
            part = [x[draws] if len(x) > 1 else x for x in inputs]
            yield Piece(self, draws, block.names[draws], tile.rows, part)


@dataclass(frozen=True)
class Piece:
    """Some draws and a table of records, ready to be evaluated at any nodes."""

    evaluator: Evaluator
    draws: slice
    names: Array
    rows: Array
    inputs: list[Array]

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of draws, subjects and visits."""
        return len(self.names), *self.rows.shape

    def first(self, visits: int) -> Piece:
        """Keep each subject's first visits."""
        inputs = [x[:, :, :visits] if x.ndim == 4 else x for x in self.inputs]
        return Piece(self.evaluator, self.draws, self.names, self.rows[:, :visits], inputs)

    def at(self, nodes: Sequence[Array], weights: Array | None = None) -> Values:
        """Evaluate at the nodes of a rule, or without weights at one given point per record."""
        evaluator, size = self.evaluator, self.evaluator.n_categories
        variance, *terms = evaluator.after.run([*self.inputs, *nodes])
        if weights is None:
            weights = np.ones((1, 1, 1))
        else:
            weights = self._times_class_probabilities(weights, nodes, terms[size:])
        shape = (*self.shape, weights.shape[-1])
        if evaluator.link:
            cutpoints = np.concatenate(np.broadcast_arrays(*terms[: size - 1]), axis=-1)
            at_nodes = dense(terms[size - 1], shape)[..., None, :]
            unordered = ~(cutpoints[..., 1:] >= cutpoints[..., :-1] - _ROUNDING).all(axis=-1)
            self._refuse(unordered, "the cutpoints are not in increasing order, or are NaN")
            self._refuse(np.isnan(cutpoints[..., 0] + variance[..., 0]), "they are NaN")
        else:
            cutpoints = np.zeros((1, 1, 1, 1))
            at_nodes = np.stack([np.broadcast_to(p, shape) for p in terms[:size]], axis=-2)
        return Values(cutpoints, self._valid(at_nodes, weights), variance[..., 0], weights)

    def _times_class_probabilities(
        self, weights: Array, nodes: Sequence[Array], probabilities: list[Array]
    ) -> Array:
        remaining = iter(probabilities)
        for node, size in zip(nodes, self.evaluator.classes, strict=True):
            if size:
                chosen = sum((node == c) * next(remaining)[:, :, :1] for c in range(size))
                weights = weights * np.asarray(chosen)[:, :, 0]
        return weights

    def _valid(self, at_nodes: Array, weights: Array) -> Array:
        """Refuse values that make no probabilities, unless only at nodes of negligible weight."""
        floor = -np.inf if self.evaluator.link else -_ROUNDING
        if self.evaluator.link is None:
            unnormalised = np.abs(at_nodes.sum(axis=-2) - 1) > 1e-4
            self._refuse(self._heavy(unnormalised, weights), "they do not sum to one")
        if at_nodes.min() >= floor:
            return at_nodes
        self._refuse(self._heavy(np.isnan(at_nodes).any(axis=-2), weights), "they are NaN")
        negative = self._heavy((at_nodes < floor).any(axis=-2), weights)
        self._refuse(negative, "a category's is negative, as when cumulative ones are unordered")
        return np.where(at_nodes >= floor, at_nodes, 0.0)

    @staticmethod
    def _heavy(bad: Array, weights: Array) -> Array:
        return (bad * weights[:, :, None]).sum(axis=-1) > _NEGLIGIBLE_WEIGHT

    def _refuse(self, bad: Array, cause: str) -> None:
        if not bad.any():
            return
        bad = np.broadcast_to(bad, self.shape)
        draws = [f"(chain {c}, draw {d})" for c, d in self.names[bad.any(axis=(1, 2))]]
        records = np.unique(self.evaluator.obs[self.rows[bad.any(axis=0)]])
        raise OrdcheckError(
            f"The model's probabilities are not valid: {cause}. This was first seen at "
            f"{', '.join(draws[:5])}, in records {listing(records)}. Constrain the model so that "
            "every value of its effects gives valid probabilities; nothing is sorted or clipped."
        )
