"""Mean residuals over cells, with their intervals and bands: the engine of every summary."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import xarray as xr

from ordcheck.diagnostics import sums
from ordcheck.diagnostics.cell_means import cell_means
from ordcheck.diagnostics.cell_variance import CellVariance, cell_variance
from ordcheck.diagnostics.intervals import interval
from ordcheck.diagnostics.layout import Layout
from ordcheck.diagnostics.per_draw import require_memory
from ordcheck.diagnostics.run import SAMPLE_DIMS, Run
from ordcheck.errors import OrdcheckError
from ordcheck.formula.expr import Array
from ordcheck.integration.randomness import Randomness

MAX_CELLS, SPARSE_COUNT, SPARSE_SUBJECTS = 3000, 5, 5


@dataclass(frozen=True)
class Settings:
    """The widths of a summary's intervals, and its random numbers."""

    ci_prob: float
    envelope_prob: float
    random: Randomness


def require_few_cells(run: Run, layout: Layout) -> None:
    """Refuse a layout whose covariance, or means per draw, would be too large."""
    size = layout.n_columns * layout.n_cells
    if size > MAX_CELLS:
        raise OrdcheckError(
            f"That makes {size} cells, and the limit is {MAX_CELLS}. Use fewer bins, or fewer "
            "variables in by=."
        )
    require_memory("The summary", 12 * len(run.ids) * size)


def summarise(run: Run, layout: Layout, settings: Settings, level: str) -> xr.Dataset:
    """Return the summary of one level."""
    require_few_cells(run, layout)
    means = cell_means(run, level, layout, settings.random)
    variance = cell_variance(run, level, layout, settings.random, means)
    residual, n_records = means.observed - means.predicted, means.counts.mean(axis=0)
    p = np.nansum(means.predicted, axis=0) / (means.counts > 0).sum(axis=0).clip(1)
    p = np.full_like(p, 0.5) if layout.kind == "quantile" else p
    skewness = (1 - 2 * p) / np.sqrt(n_records * p * (1 - p)).clip(1e-9)  # that of a binomial
    simultaneous, fitted = _simultaneous(run, residual, variance, skewness, settings.envelope_prob)
    few_events = n_records * np.minimum(p, 1 - p) < SPARSE_COUNT

    per_draw = {"observed": means.observed, "predicted": means.predicted, "residual": residual}
    bounds = {
        "credible": interval(residual, settings.ci_prob),
        "band": interval(means.replicated_residual, settings.ci_prob),
        "simultaneous_band": simultaneous,
    }
    support = {
        "n_records": n_records,
        "n_subjects": variance.n_subjects,
        "sparse": few_events | (variance.n_subjects < SPARSE_SUBJECTS),
        "fitted_share": fitted,
    }
    return xr.Dataset(
        {name: layout.label(run.by_chain(x), SAMPLE_DIMS) for name, x in per_draw.items()}
        | {name: layout.label(x, after=("ci_bound",)) for name, x in bounds.items()}
        | {name: layout.label(x) for name, x in support.items()},
        layout.all_coords | run.coords,
        {"kind": layout.kind, "ci_prob": settings.ci_prob, "envelope_prob": settings.envelope_prob},
    )


def _simultaneous(
    run: Run, residual: Array, variance: CellVariance, skewness: Array, prob: float
) -> tuple[Array, Array]:
    """Return the band of the posterior mean residuals, and the cells' fitted shares."""
    filled = 1 - np.isnan(residual).mean(axis=0)
    used = filled > 0
    reference = sums.Reference.of(
        variance.drawn[..., used],
        variance.v_rep[np.ix_(used, used)],
        external=run.fit.external,
    )
    band, fitted = np.full((len(used), 2), np.nan), np.full(len(used), np.nan)
    offsets = np.stack(reference.half_widths(skewness[used], prob), axis=-1)
    band[used] = (variance.mean[used, None] + offsets) / filled[used, None]
    fitted[used] = reference.fitted
    return band, fitted
