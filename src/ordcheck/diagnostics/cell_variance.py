"""How the cells' mean residuals vary under the model and across draws."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ordcheck.diagnostics import sums
from ordcheck.diagnostics.cell_means import CellMeans
from ordcheck.diagnostics.layout import Layout
from ordcheck.diagnostics.run import Run
from ordcheck.formula.expr import Array
from ordcheck.formula.program import Block
from ordcheck.integration.prediction import Prediction, Predictor
from ordcheck.integration.randomness import Randomness

_MEMBERSHIP_DRAWS, _POSTERIOR_DRAWS = 64, 1000


class CellVariance(NamedTuple):
    """What the simultaneous band is made from; an empty cell counts as zero."""

    mean: Array
    """Of a replicate's mean residuals."""
    v_rep: Array
    drawn: Array
    """(chain, draw, cell): values whose covariance is V_post."""
    n_subjects: Array


def cell_variance(
    run: Run, level: str, layout: Layout, random: Randomness, means: CellMeans
) -> CellVariance:
    """Return the variances of a summary, mostly from a few of the draws."""
    predictor, label = run.predictor(level), f"{level} bands"
    few = run.thinned(_MEMBERSHIP_DRAWS if layout.by_prediction else 1)
    members = partial(_block_members, layout, predictor, run.fit.records.subject)
    shares, subjects, n_filled = few.total(members, predictor.cost, label)
    n_subjects, replicated = subjects / n_filled.clip(1), np.nan_to_num(means.replicated_residual)
    drawn = run.by_chain(np.nan_to_num(means.observed - means.predicted))
    if layout.refit:  # not a sum over records, so only whole replicates tell
        centred = replicated - replicated.mean(axis=0)
        v_rep = centred.T @ centred / max(len(centred) - 1, 1)
        return CellVariance(replicated.mean(axis=0), v_rep, drawn, n_subjects)

    # A run of tied predictions that changes bins between draws makes V_post erratic. So where a
    # prediction has not seen its own record, each record is held at its mean share of each bin.
    weights = None
    if layout.by_prediction and level in ("marginal", "sequential"):
        filled = (means.counts > 0).mean(axis=0)
        weights = (shares * (filled / n_filled.clip(1))).tocsr()
        thinned = run.thinned(_POSTERIOR_DRAWS)
        held = partial(_block_held_means, layout, predictor, weights)
        drawn = thinned.by_chain(thinned.collect(held, predictor.cost, label)[0])
    few = sums.covariance_run(run, simulated=predictor.units is not None)
    compute = partial(_block_covariance, layout, predictor, random, weights)
    v_rep = few.total(compute, predictor.cost, label)[0] / len(few.ids)
    missed = np.where(np.diag(v_rep) > 0, 0, (replicated**2).mean(axis=0))  # seldom filled
    return CellVariance(0 * missed, v_rep + np.diag(missed), drawn, n_subjects)


def _membership(layout: Layout, prediction: Prediction) -> tuple[Any, Array]:
    """Return a matrix ((draw, record, column), cell) of ones, and the counts (draw, cell)."""
    (draws, size), width = prediction.cumulative.shape[:2], layout.n_columns
    cells = np.broadcast_to(layout.cells(prediction), (draws, width, size)).swapaxes(1, 2)
    columns = (cells.clip(0) + layout.n_cells * np.arange(width)).ravel()
    entries = (cells >= 0).ravel().astype(float), columns, np.arange(len(columns) + 1)
    matrix = sparse.csr_array(entries, (len(columns), width * layout.n_cells))
    return matrix, (_by_runs(matrix, size * width) @ layout.blending).toarray()


def _by_runs(matrix: Any, length: int, data: Array | None = None) -> Any:
    """Add up runs of consecutive rows, optionally with other values in the same places."""
    entries = matrix.data if data is None else data, matrix.indices, matrix.indptr[::length]
    return sparse.csr_array(entries, (matrix.shape[0] // length, matrix.shape[1]))


def _as_shares(matrix: Any, counts: Array) -> Any:
    """Divide a membership matrix by its cells' counts at each draw."""
    own = np.take_along_axis(counts, matrix.indices.reshape(len(counts), -1), axis=1)
    return _by_runs(matrix, 1, matrix.data / own.ravel().clip(1e-300))


def _block_members(layout: Layout, predictor: Predictor, subject: Array, block: Block) -> list[Any]:
    """Return sums over draws: records' shares of cells, cells' subjects, and filled cells."""
    matrix, counts = _membership(layout, predictor.predict(block))
    draws, size = len(counts), len(subject) * layout.n_columns
    by_subject = sums.summing(subject, draws) @ _by_runs(matrix, layout.n_columns) @ layout.blending
    over_draws = sums.summing(np.tile(np.arange(size), draws), 1)
    return [
        over_draws @ _as_shares(matrix, counts),
        (by_subject > 0).sum(axis=0),
        (counts > 0).sum(axis=0),
    ]


def _block_held_means(
    layout: Layout, predictor: Predictor, weights: Any, block: Block
) -> list[Array]:
    prediction = predictor.predict(block)
    return [layout.residuals(prediction, prediction.y).reshape(len(block.ids), -1) @ weights]


def _block_covariance(
    layout: Layout, predictor: Predictor, random: Randomness, weights: Any, block: Block
) -> list[Array]:
    """Return V_rep, summed over draws, under fixed weights or else each draw's own cells."""
    prediction, after = predictor.predict(block), None
    if predictor.units is not None:
        prediction = predictor.replicate(block, prediction, random)
    if weights is not None:
        matrix = sparse.vstack([weights] * len(block.ids), format="csr")
    else:
        matrix, counts = _membership(layout, prediction)
        if layout.blend is None:
            matrix = _as_shares(matrix, counts)
        else:  # blended cells are the same at every draw, and cheaper to blend afterwards
            after = layout.blending.toarray() / counts[0].clip(1e-300)
    entries = np.diff(matrix.indptr)

    def weigh(values: Array) -> Any:
        return _by_runs(matrix, layout.n_columns, matrix.data * np.repeat(values.ravel(), entries))

    column = np.arange(layout.n_columns).repeat(layout.n_cells)
    if layout.kind == "cumulative":
        v_rep = sums.cumulative_covariance(weigh, prediction.cumulative, column)
    elif layout.kind == "category":
        v_rep = sums.category_covariance(weigh, prediction.categories, column)
    else:
        v_rep = sums.enumerated_covariance(
            lambda k: weigh(layout.residuals(prediction, k)), prediction.categories
        )
    if predictor.units is not None:
        replicated = weigh(layout.residuals(prediction, prediction.y))
        v_rep += sums.covariance_within_units(replicated, predictor.units)
    return [v_rep if after is None else after.T @ v_rep @ after]
