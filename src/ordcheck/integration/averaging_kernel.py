"""The compiled loop that averages a cumulative link over nodes."""

import math

import numba

from ordcheck.formula.expr import Array
from ordcheck.formula.links import LOGIT, PROBIT
from ordcheck.integration.compiled import helper, kernel
from ordcheck.integration.smoothed_link import HALF_WIDTH, ROWS, STEPS_PER_SD


@helper
def _exact(link: int, x: float) -> float:
    if link == LOGIT:
        return 1 / (1 + math.exp(-x))
    if link == PROBIT:
        return math.erfc(-x * math.sqrt(0.5)) / 2
    return -math.expm1(-math.exp(x))


@kernel
def average_link(
    link: int,
    table: Array,
    link_mean: float,
    link_variance: float,
    cutpoints: Array,
    predictor: Array,
    variance: Array,
    weights: Array,
    rows: Array,
    out: Array,
) -> None:
    """Write the weighted mean over nodes of link(cutpoint - predictor) to `out[draw, row]`.

    With a table, each node is also averaged over a normal shift of the given variance. Arrays
    are (draw, subject, visit, ...), and the small ones broadcast from axes of length one.
    """
    n_draws, n_subjects, n_visits, n_nodes = predictor.shape
    last = table.shape[1] - 1.001
    for d in range(n_draws):
        for s in range(n_subjects):
            wd, ws = min(d, weights.shape[0] - 1), min(s, weights.shape[1] - 1)
            cs, vs = min(s, cutpoints.shape[1] - 1), min(s, variance.shape[1] - 1)
            for v in range(n_visits):
                cv, row = min(v, cutpoints.shape[2] - 1), rows[s, v]
                if len(table) == 1:
                    for k in range(out.shape[2]):
                        mean = 0.0
                        for q in range(n_nodes):
                            x = cutpoints[d, cs, cv, k] - predictor[d, s, v, q]
                            mean += weights[wd, ws, q] * _exact(link, x)
                        out[d, row, k] = mean
                    continue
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
                    out[d, row, k] = mean
