"""How the cells' mean residuals vary under the model, and how many subjects support them."""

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
from ordcheck.integration.prediction import Predictor
from ordcheck.integration.randomness import Randomness


class CellVariance(NamedTuple):
    """The moments of a replicate's mean residuals, an empty cell counting as zero."""

    mean: Array
    v_rep: Array
    n_subjects: Array


def cell_variance(
    run: Run, level: str, layout: Layout, random: Randomness, means: CellMeans
) -> CellVariance:
    """Return the moments, from a few of the draws."""
    predictor = run.predictor(level)
    few = sums.covariance_run(run, simulated=predictor.units is not None)
    compute = partial(_block_sums, layout, predictor, random, run.fit.records.subject)
    v_rep, subjects, n_filled = few.total(compute, predictor.cost, f"{level} bands")
    n_subjects, replicated = subjects / n_filled.clip(1), np.nan_to_num(means.replicated_residual)
    if layout.refit:  # not a sum over records, so only whole replicates tell
        centred = replicated - replicated.mean(axis=0)
        v_rep = centred.T @ centred / max(len(centred) - 1, 1)
        return CellVariance(replicated.mean(axis=0), v_rep, n_subjects)
    # A bin of predictions can be empty at some draws, even at all of the few.
    scale = np.sqrt((means.counts > 0).mean(axis=0) / n_filled.clip(1))
    missed = np.where(n_filled == 0, (replicated**2).mean(axis=0), 0)
    return CellVariance(0 * scale, v_rep * np.outer(scale, scale) + np.diag(missed), n_subjects)


def _block_sums(
    layout: Layout, predictor: Predictor, random: Randomness, subject: Array, block: Block
) -> list[Array]:
    """Return V_rep, the cells' numbers of subjects, and whether they are filled, over draws."""
    prediction, replicate = predictor.predict(block), None
    if predictor.units is not None:
        prediction = predictor.replicate(block, prediction, random)
        replicate = prediction.y
    (draws, size), width = prediction.cumulative.shape[:2], layout.n_columns
    cells = np.broadcast_to(layout.cells(prediction), (draws, width, size)).swapaxes(1, 2)
    columns = (cells.clip(0) + layout.n_cells * np.arange(width)).ravel()
    starts = np.arange(0, len(columns) + 1, width)

    def matrix(values: Array) -> Any:
        shape = draws * size, width * layout.n_cells
        return sparse.csr_array(((values * (cells >= 0)).ravel(), columns, starts), shape)

    blend = sparse.eye_array(layout.n_cells) if layout.blend is None else layout.blend
    blend = sparse.kron(sparse.eye_array(width), blend, format="csr")
    present = matrix(np.ones(1))
    counts = (sums.summing(np.zeros(size, int), draws) @ present @ blend).toarray()
    subjects = (sums.summing(subject, draws) @ present @ blend > 0).sum(axis=0)
    shares = np.divide(1, counts, out=np.zeros_like(counts), where=counts > 0)
    # Blended cells are the same at every draw, so they are blended and averaged afterwards.
    blended = layout.blend is not None
    weights = 1.0 if blended else np.take_along_axis(shares, columns.reshape(draws, -1), axis=1)
    weights = np.broadcast_to(weights, (draws, size * width)).reshape(cells.shape)
    v_rep = sums.replicate_covariance(
        lambda y: matrix(layout.residuals(prediction, y) * weights),
        prediction,
        replicate,
        predictor.units,
    )
    if blended:
        v_rep = blend.T @ v_rep @ blend * np.outer(shares[0], shares[0])
    return [v_rep, subjects, (counts > 0).sum(axis=0)]
