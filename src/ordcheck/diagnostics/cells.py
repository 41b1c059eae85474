"""Mean residuals over cells, with their intervals and bands: the engine of every summary."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from ordcheck.diagnostics import cell_kernels, quantiles, sums
from ordcheck.diagnostics.intervals import BOUNDS, interval
from ordcheck.diagnostics.per_record import require_memory
from ordcheck.diagnostics.run import SAMPLE_DIMS, Run
from ordcheck.errors import OrdcheckError
from ordcheck.formula.expr import Array
from ordcheck.formula.program import Block
from ordcheck.integration.compiled import dense
from ordcheck.integration.prediction import Prediction
from ordcheck.integration.randomness import Randomness

KINDS = {"cumulative": "cutpoint", "category": "category", "quantile": None}
MAX_CELLS, SPARSE_COUNT, SPARSE_SUBJECTS = 3000, 5, 5
_COUNT, _PREDICTED, _OBSERVED, _REPLICATED = range(4)


@dataclass(frozen=True)
class Layout:
    """What is averaged, and over which cells."""

    kind: str
    coords: dict[str, Any]
    dims: tuple[str, ...]
    """Without the cutpoint or category."""
    n_cells: int
    cells: Callable[[Prediction], Array]
    """Returns cell numbers that broadcast to (draw, column, record); -1 is no cell."""
    blend: Array | None = None
    """(cell, reported cell): weights that smooth the cells."""
    refit: Callable[..., list[Array]] | None = None
    """Returns, for predictions and some responses, smoothed outcomes (draw, column, record)."""


@dataclass(frozen=True)
class Settings:
    """The widths of a summary's intervals, and its random numbers."""

    ci_prob: float
    envelope_prob: float
    random: Randomness


def _scores(kind: str, prediction: Prediction) -> tuple[Array, Array]:
    """Return what each category counts for in each column, and the predicted means."""
    size = prediction.cumulative.shape[2] + 1
    if kind == "cumulative":
        return np.triu(np.ones((size, size - 1))), prediction.cumulative
    return np.eye(size), prediction.categories


def _residuals(kind: str, prediction: Prediction, y: Array) -> Array:
    if kind == "quantile":
        other = Prediction(y, prediction.cumulative, prediction.exact_logs)
        return quantiles.expected_normal_score(other)[..., None]
    outcomes, predicted = _scores(kind, prediction)
    return outcomes[y] - predicted


def _totals(layout: Layout, prediction: Prediction, *responses: Array) -> Array:
    """Return (draw, column, cell, 4): counts, predictions, and the first and last outcomes."""
    cells = dense(layout.cells(prediction), dtype=np.int32)
    y = np.stack([np.broadcast_to(x, prediction.cumulative.shape[:2]) for x in responses])

    def add_up(outcomes: Array, values: Array) -> Array:
        out = np.zeros((len(values), values.shape[2], layout.n_cells, 4))
        cell_kernels.add_up(cells, dense(outcomes), y, dense(values), out)
        return out

    if layout.kind == "quantile":
        own = [_residuals(layout.kind, prediction, x) for x in y]
        outcomes, predicted = np.zeros((prediction.cumulative.shape[2] + 1, 1)), 0 * own[0]
    else:
        own = [x.swapaxes(1, 2) for x in layout.refit(prediction, *y)] if layout.refit else []
        outcomes, predicted = _scores(layout.kind, prediction)
    totals = add_up(outcomes, predicted)
    if own:
        totals[..., _OBSERVED] = add_up(outcomes, own[0])[..., _PREDICTED]
        totals[..., _REPLICATED] = add_up(outcomes, own[-1])[..., _PREDICTED]
    return totals if layout.blend is None else np.einsum("dkcx,cr->dkrx", totals, layout.blend)


def _block_means(layout: Layout, predictor: Any, random: Randomness, block: Block) -> list[Array]:
    """Return counts, predicted and observed means, and a replicate's mean residual."""
    observed = predictor.predict(block)
    replicate = predictor.replicate(block, observed, random)
    if replicate.cumulative is observed.cumulative:
        real = fake = _totals(layout, observed, observed.y, replicate.y)
    else:
        real, fake = _totals(layout, observed, observed.y), _totals(layout, replicate, replicate.y)
    with np.errstate(invalid="ignore"):
        return [
            real[..., _COUNT],
            real[..., _PREDICTED] / real[..., _COUNT],
            real[..., _OBSERVED] / real[..., _COUNT],
            (fake[..., _REPLICATED] - fake[..., _PREDICTED]) / fake[..., _COUNT],
        ]


def _block_support(
    layout: Layout, predictor: Any, random: Randomness, subject: Array, block: Block
) -> list[Array]:
    """Return V_rep of the mean residuals, and the cells' numbers of subjects and of draws filled."""
    prediction = predictor.predict(block)
    replicate = None
    if predictor.units is not None:
        prediction = predictor.replicate(block, prediction, random)
        replicate = prediction.y
    draws, size = prediction.cumulative.shape[:2]
    width = 1 if layout.kind == "quantile" else len(_scores(layout.kind, prediction)[0].T)
    cells = np.broadcast_to(layout.cells(prediction), (draws, width, size)).swapaxes(1, 2)
    inside = cells >= 0
    row = np.nonzero(inside.reshape(-1, width))[0]
    column = (cells + layout.n_cells * np.arange(width))[inside]
    blend = np.eye(1) if layout.blend is None else layout.blend
    blend = sparse.kron(sparse.eye_array(width * layout.n_cells // len(blend)), blend, format="csr")

    def matrix(values: Array, rows: Array) -> Any:
        return sparse.csr_array((values, (rows, column)), (draws * size, blend.shape[0])) @ blend

    draw, ones = row // size, np.ones(len(row))
    counts = matrix(ones, draw)[:draws].toarray()
    subjects = (matrix(ones, draw * size + subject[row % size]) > 0).sum(axis=0)
    weights = np.divide(1, counts, out=np.zeros_like(counts), where=counts > 0)

    def terms(y: Array | int) -> Any:
        result = matrix(_residuals(layout.kind, prediction, np.asarray(y))[inside], row).tocoo()
        result.data *= weights[result.row // size, result.col]
        return result.tocsr()

    v_rep = sums.replicate_covariance(terms, prediction, replicate, predictor.units)
    return [v_rep, subjects, (counts > 0).sum(axis=0)]


def summarise(run: Run, level: str, layout: Layout, settings: Settings) -> xr.Dataset:
    """Return the summary of one level."""
    records, predictor, column = run.fit.records, run.predictor(level), KINDS[layout.kind]
    labels = {"cutpoint": records.categories[:-1], "category": records.categories}
    width = len(labels[column]) if column else 1
    if width * layout.n_cells > MAX_CELLS * (1 if layout.blend is None else 2):
        raise OrdcheckError(
            f"That makes {width * layout.n_cells} cells, and the limit is {MAX_CELLS}. Use fewer "
            "bins, or fewer variables in by=."
        )
    require_memory("The summary", 12 * len(run.ids) * width * layout.n_cells)
    means = partial(_block_means, layout, predictor, settings.random)
    per_draw = run.collect(means, predictor.cost, f"{level} summary")
    count, predicted, observed, replicated = (x.reshape(len(x), -1) for x in per_draw)
    residual, filled = observed - predicted, (count > 0).mean(axis=0)

    few = sums.covariance_run(run, simulated=predictor.units is not None)
    support = partial(_block_support, layout, predictor, settings.random, records.subject)
    v_rep, n_subjects, n_filled = few.total(support, predictor.cost, f"{level} bands")

    with np.errstate(all="ignore"):
        mean_predicted = np.nansum(predicted, axis=0) / (count > 0).sum(axis=0)
        n_records = count.mean(axis=0)
        v_rep, centre = _moments(layout, v_rep, n_filled, replicated, filled)
        reference = sums.Reference.of(
            run.by_chain(np.nan_to_num(residual))[..., filled > 0],
            v_rep[np.ix_(filled > 0, filled > 0)],
            external=run.fit.external,
        )
        p = np.full_like(filled, 0.5) if layout.kind == "quantile" else mean_predicted
        skewness = np.nan_to_num((1 - 2 * p) / np.sqrt(n_records * p * (1 - p)))
        simultaneous, fitted = np.full((len(filled), 2), np.nan), np.full(len(filled), np.nan)
        widths = reference.half_widths(skewness[filled > 0], settings.envelope_prob)
        simultaneous[filled > 0], fitted[filled > 0] = np.stack(widths, axis=-1), reference.fitted
        n_subjects = n_subjects / n_filled.clip(1)
    thin = ~(n_records * np.minimum(p, 1 - p) >= SPARSE_COUNT) | (n_subjects < SPARSE_SUBJECTS)

    coords = layout.coords | run.coords | {"ci_bound": BOUNDS}
    coords |= {column: np.asarray(labels[column])} if column else {}
    shape = (width, *(len(coords[dim]) for dim in layout.dims))

    def labelled(values: Array, before: tuple[str, ...] = (), after: tuple[str, ...] = ()) -> Any:
        full = values.reshape(*values.shape[: len(before)], *shape, *[2] * len(after))
        array = xr.Variable((*before, column or "_", *layout.dims, *after), full)
        return array.transpose(*before, *layout.dims, ...) if column else array.squeeze("_")

    drawn = {"observed": observed, "predicted": predicted, "residual": residual}
    bounds = {
        "credible": interval(residual, settings.ci_prob),
        "band": interval(replicated, settings.ci_prob),
        "simultaneous_band": (centre[:, None] + simultaneous) / filled.clip(1e-300)[:, None],
    }
    plain = {
        "n_records": n_records,
        "n_subjects": n_subjects,
        "sparse": thin,
        "fitted_share": fitted,
    }
    return xr.Dataset(
        {name: labelled(run.by_chain(x), SAMPLE_DIMS) for name, x in drawn.items()}
        | {name: labelled(x, after=("ci_bound",)) for name, x in bounds.items()}
        | {name: labelled(x) for name, x in plain.items()},
        coords,
        {"kind": layout.kind, "ci_prob": settings.ci_prob, "envelope_prob": settings.envelope_prob},
    )


def _moments(
    layout: Layout, v_rep: Array, n_filled: Array, replicated: Array, filled: Array
) -> tuple[Array, Array]:
    """Return V_rep and the mean of a replicate's residuals, an empty cell counting as zero."""
    replicated = np.nan_to_num(replicated)
    if layout.refit:  # not a sum over records, so only whole replicates tell
        centred = replicated - replicated.mean(axis=0)
        return centred.T @ centred / max(len(centred) - 1, 1), replicated.mean(axis=0)
    # A bin of predictions can be empty at some draws, and so at all those used for V_rep.
    scale = np.sqrt(filled / n_filled.clip(1))
    missed = np.where(n_filled == 0, (replicated**2).mean(axis=0), 0)
    return v_rep * np.outer(scale, scale) + np.diag(missed), np.zeros_like(filled)
