"""Each draw's observed, predicted and replicated means over cells."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from ordcheck.diagnostics import cell_kernels
from ordcheck.diagnostics.layout import Layout
from ordcheck.diagnostics.run import Run
from ordcheck.formula.expr import Array
from ordcheck.formula.program import Block
from ordcheck.integration.kernels.compiling import dense
from ordcheck.integration.prediction import Prediction, Predictor
from ordcheck.integration.randomness import Randomness

_COUNT, _PREDICTED, _OBSERVED, _REPLICATED = range(4)


class CellMeans(NamedTuple):
    """Arrays (draw, column and cell); a mean is NaN where its cell is empty."""

    counts: Array
    predicted: Array
    observed: Array
    replicated_residual: Array


def cell_means(run: Run, level: str, layout: Layout, random: Randomness) -> CellMeans:
    """Return the means at every draw."""
    predictor = run.predictor(level)
    compute = partial(_block_means, layout, predictor, random)
    parts = run.collect(compute, predictor.cost, f"{level} summary")
    return CellMeans(*(part.reshape(len(part), -1) for part in parts))


def _block_means(
    layout: Layout, predictor: Predictor, random: Randomness, block: Block
) -> CellMeans:
    observed = predictor.predict(block)
    replicate = predictor.replicate(block, observed, random)
    if replicate.cumulative is observed.cumulative:
        real = fake = _totals(layout, observed, observed.y, replicate.y)
    else:
        real, fake = _totals(layout, observed, observed.y), _totals(layout, replicate, replicate.y)
    with np.errstate(invalid="ignore"):
        return CellMeans(
            real[..., _COUNT],
            real[..., _PREDICTED] / real[..., _COUNT],
            real[..., _OBSERVED] / real[..., _COUNT],
            (fake[..., _REPLICATED] - fake[..., _PREDICTED]) / fake[..., _COUNT],
        )


def _totals(layout: Layout, prediction: Prediction, *responses: Array) -> Array:
    """Return (draw, column, cell, 4): counts, predictions, and the first and last outcomes."""
    cells = dense(layout.cells(prediction), dtype=np.int32)
    y = np.stack([np.broadcast_to(x, prediction.cumulative.shape[:2]) for x in responses])

    def add_up(values: Array) -> Array:
        out = np.zeros((len(values), layout.n_columns, layout.n_cells, 4))
        cell_kernels.add_up(cells, layout.outcomes, y, dense(values), out)
        return out

    totals = add_up(layout.predicted(prediction))
    if layout.kind == "quantile":  # these outcomes do not follow from the category alone
        own = np.array([add_up(layout.residuals(prediction, x))[..., _PREDICTED] for x in y])
        totals[..., _OBSERVED], totals[..., _REPLICATED] = own[[0, -1]]
    elif layout.refit:
        own = layout.refit(prediction, totals[..., _COUNT], *y)
        totals[..., _OBSERVED], totals[..., _REPLICATED] = own[[0, -1]]
    return totals if layout.blend is None else layout.blend.T @ totals
