"""The compiled loops that average a cumulative link over nodes.

Each writes the weighted mean over nodes of link(cutpoint - predictor) to `out[draw, row]`. Arrays
are (draw, subject, visit, ...), and the small ones broadcast from axes of length one.
"""

import math

import numba
import numpy as np

from ordcheck.formula.expr import Array
from ordcheck.integration.compiled import kernel
from ordcheck.integration.link_kernel import apply_link
from ordcheck.integration.smoothed_link import HALF_WIDTH, ROWS, STEPS_PER_SD


@kernel
def average_exact(
    link: int, cutpoints: Array, predictor: Array, weights: Array, rows: Array, out: Array
) -> None:
    """Average the link itself."""
    n_draws, n_subjects, n_visits, n_nodes = predictor.shape
    values, unused = np.empty(rows.size), np.empty(rows.size)
    means = np.empty(rows.size)
    for d in range(n_draws):
        for k in range(out.shape[2]):
            for q in range(n_nodes):
                for s in range(n_subjects):
                    cs = min(s, cutpoints.shape[1] - 1)
                    for v in range(n_visits):
                        cutpoint = cutpoints[d, cs, min(v, cutpoints.shape[2] - 1), k]
                        values[s * n_visits + v] = cutpoint - predictor[d, s, v, q]
                apply_link(link, values, unused)
                for s in range(n_subjects):
                    weight = weights[min(d, len(weights) - 1), min(s, weights.shape[1] - 1), q]
                    for v in range(n_visits):
                        i = s * n_visits + v
                        means[i] = weight * values[i] + (means[i] if q else 0.0)
                        out[d, rows[s, v], k] = min(means[i], 1.0)


@kernel
def average_smoothed(
    table: Array,
    link_mean: float,
    link_variance: float,
    variance: Array,
    cutpoints: Array,
    predictor: Array,
    weights: Array,
    rows: Array,
    out: Array,
) -> None:
    """Average the tabulated link, which is itself averaged over a shift with some variance."""
    n_draws, n_subjects, n_visits, n_nodes = predictor.shape
    last = table.shape[1] - 1.001
    for d in range(n_draws):
        for s in range(n_subjects):
            wd, ws = min(d, weights.shape[0] - 1), min(s, weights.shape[1] - 1)
            cs, vs = min(s, cutpoints.shape[1] - 1), min(s, variance.shape[1] - 1)
            for v in range(n_visits):
                cv, row = min(v, cutpoints.shape[2] - 1), rows[s, v]
                extra = variance[d, vs, min(v, variance.shape[2] - 1)]
                scale = 1 / math.sqrt(link_variance + extra)
                share = math.sqrt(link_variance) * scale * (ROWS - 1)
                i = min(int(share), ROWS - 2)
                below, above, up = table[i], table[i + 1], share - i
                scale *= STEPS_PER_SD
                for k in range(out.shape[2]):
                    mean, cutpoint = 0.0, cutpoints[d, cs, cv, k] - link_mean
                    for q in range(n_nodes):
                        x = (cutpoint - predictor[d, s, v, q]) * scale + HALF_WIDTH * STEPS_PER_SD
                        x = min(x, last) if x > 0 else 0.0
                        j = numba.uint32(x)
                        left = below[j] + up * (above[j] - below[j])
                        right = below[j + 1] + up * (above[j + 1] - below[j + 1])
                        mean += weights[wd, ws, q] * (left + (x - j) * (right - left))
                    out[d, row, k] = min(mean, 1.0)
