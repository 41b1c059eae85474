"""The compiled loop that weights nodes by the likelihood of a subject's other records."""

import math

import numpy as np

from ordcheck.formula.expr import Array
from ordcheck.formula.links import LOGIT
from ordcheck.integration.compiled import exp, helper, kernel
from ordcheck.integration.link_kernel import apply_link

NO_LINK = -1
SAME_VISIT, NEW_VISIT, NEW_OCCASION = range(3)
_TINY = 1e-280  # floors a likelihood, so that an impossible record leaves the weights defined


@helper
def _logit_categories(cutpoints: Array, predictor: Array, work: Array, p: Array) -> None:
    """Fill p[category, node] with one exponential per node, and no cancellation in the tails."""
    last = len(cutpoints)
    centre = min(max(cutpoints[last // 2], -1e6), 1e6)
    previous = math.exp(min(centre - cutpoints[0], 300.0))
    for q in range(len(predictor)):
        work[0, q] = exp(min(predictor[q] - centre, 300.0))
        p[0, q] = work[1, q] = 1 / (1 + previous * work[0, q])
    for k in range(1, last + 1):
        factor = math.exp(min(centre - cutpoints[k], 300.0)) if k < last else 0.0
        for q in range(len(predictor)):
            cumulative = 1 / (1 + factor * work[0, q])
            p[k, q] = (previous - factor) * work[0, q] * work[1, q] * cumulative
            work[1, q] = cumulative
        previous = factor


@helper
def _other_categories(link: int, cutpoints: Array, predictor: Array, work: Array, p: Array) -> None:
    """Fill p[category, node] for probit or cloglog, taking differences in the nearer tail."""
    for q in range(len(predictor)):
        work[0, q], work[1, q] = 0.0, 1.0
    below, above = work[5], work[6]
    for k in range(len(cutpoints)):
        for q in range(len(predictor)):
            below[q] = cutpoints[k] - predictor[q]
        apply_link(link, below, above)
        for q in range(len(predictor)):
            p[k, q] = max(below[q] - work[0, q] if work[0, q] < 0.5 else work[1, q] - above[q], 0.0)
            work[0, q], work[1, q] = below[q], above[q]
    for q in range(len(predictor)):
        p[len(cutpoints), q] = work[1, q]


@helper
def _multiply(source: Array, factor: Array, scale: float, out: Array) -> float:
    """Set out = scale * source * factor, and return its sum."""
    total = 0.0
    for q in range(len(out)):
        out[q] = scale * source[q] * max(factor[q], _TINY)
        total += out[q]
    return total


@helper
def _expect(p: Array, weights: Array, scale: float, out: Array) -> None:
    for k in range(len(p)):
        mean = 0.0
        for q in range(len(weights)):
            mean += weights[q] * p[k, q]
        out[k] = scale * mean


@helper
def _end_occasion(values: Array, before: Array, after: Array) -> None:
    """Sum out an occasion's effects with the weights `before`, and spread over `after`."""
    for start in range(0, len(values), len(before)):
        total = 0.0
        for r in range(len(before)):
            total += before[r] * values[start + r]
        for r in range(len(before)):
            values[start + r] = total * after[r]


@kernel
def condition(
    link: int,
    cutpoints: Array,
    values: Array,
    weights: Array,
    occasion_weights: Array,
    y: Array,
    steps: Array,
    counts: Array,
    first: int,
    leave_out: bool,
    uniforms: Array,
    out: Array,
    log_likelihood: Array,
) -> None:
    """Predict each subject's records, from `first` on, given the earlier or all the others.

    `values` is (draw, subject, visit, 1, node), the predictor, or without a link the category
    probabilities. `weights` (draw, subject, node) enter as the prior and leave as what the next
    record would use. With `uniforms`, each visit is predicted at one node drawn by its weight.
    """
    n_draws, n_subjects, n_visits, _, n_nodes = values.shape
    stored = n_visits if leave_out else 1
    p = np.empty((stored, out.shape[3], n_nodes))
    used = np.empty((stored, n_nodes))
    work = np.empty((7, n_nodes))
    running, ones, joint = work[2], work[3], work[4]
    for q in range(n_nodes):
        ones[q] = 1.0
    flat = ones[: len(occasion_weights)]
    for d in range(n_draws):
        for s in range(n_subjects):
            total = _multiply(weights[d, s], ones, 1.0, running)
            log_total, node, i = math.log(total), 0, 0
            for v in range(counts[s] + 1):
                i = min(v, stored - 1)
                if steps[s, v] == NEW_OCCASION:
                    _end_occasion(running, flat, occasion_weights)
                if v == counts[s]:
                    source = used[i] if steps[s, v] == SAME_VISIT else running
                    _multiply(source, ones, 1.0, weights[d, s])
                    break
                if steps[s, v] != SAME_VISIT:
                    _multiply(running, ones, 1 / total, used[i])
                if link == LOGIT:
                    _logit_categories(cutpoints[d, s, v], values[d, s, v, 0], work, p[i])
                elif link != NO_LINK:
                    _other_categories(link, cutpoints[d, s, v], values[d, s, v, 0], work, p[i])
                else:
                    for k in range(out.shape[3]):
                        _multiply(values[d, s, v, k], ones, 1.0, p[i, k])
                if v >= first and len(uniforms):
                    node, left = 0, uniforms[d, s, v] - used[i, 0]
                    while left > 0 and node < n_nodes - 1:
                        node += 1
                        left -= used[i, node]
                    for k in range(out.shape[3]):
                        out[d, s, v, k] = p[i, k, node]
                elif v >= first and not leave_out:
                    _expect(p[i], used[i], 1.0, out[d, s, v])
                total = _multiply(running, p[i, y[d, s, v]], 1 / total, running)
                log_total += math.log(total)
            log_likelihood[d, s] = log_total
            if not leave_out or first >= n_visits:
                continue
            total = _multiply(ones, ones, 1.0, running)  # now the likelihood of later records
            for v in range(counts[s] - 1, -1, -1):
                scale = 1 / _multiply(used[v], running, 1.0, joint)
                _expect(p[v], joint, scale, out[d, s, v])
                total = _multiply(running, p[v, y[d, s, v]], 1 / total, running)
                if steps[s, v] == NEW_OCCASION:
                    _end_occasion(running, occasion_weights, flat)
