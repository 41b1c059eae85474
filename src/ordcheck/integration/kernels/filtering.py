"""The compiled loop that weights a rule's nodes by the likelihood of a subject's records.

A node's weight is `scale * recent`. `recent` is the likelihood of the latest records; before it
can underflow, it is folded into `log_scale`. So a node that a long series has made negligible can
still come back.
"""

import math
from typing import NamedTuple

import numpy as np

from ordcheck.formula.expr import Array
from ordcheck.integration.kernels.averaging import pool
from ordcheck.integration.kernels.compiling import helper, kernel
from ordcheck.integration.kernels.links import LOGIT, NO_LINK, apply_link, exp

SAME_VISIT, NEW_VISIT, NEW_OCCASION = range(3)
FLOOR = 1e-200
"""The least likelihood of one record, so that an impossible one leaves the weights defined."""
_FOLD_BELOW = 1e-100
# Within these sizes, exp(predictor - cutpoint) can be a product of two factors.
_MODEST_CUTPOINT, _MODEST_PREDICTOR = 50.0, 600.0


class Formula(NamedTuple):
    """The model at the nodes; the arrays broadcast to (draw, subject, visit, ...)."""

    link: int
    cutpoints: Array
    values: Array
    """(..., 1, node), the predictor; or without a link (..., category, node), probabilities."""


class Nodes(NamedTuple):
    """A rule in equally long copies; within each, an occasion's own effects change fastest."""

    log_weights: Array
    """Broadcasts to (draw, subject, node)."""
    n_copies: int
    occasion_weights: Array
    """(copy, node of the occasion's effects)."""
    rim: Array
    """One at the outermost nodes."""


class Histories(NamedTuple):
    """The subjects' records, and what to do with them."""

    draws: Array
    rows: Array
    counts: Array
    y: Array
    """Broadcasts to (draw of the block, record)."""
    steps: Array
    """How each record follows the one before it."""
    uniforms: Array
    """Empty, or (draw of the block, record): picks a node for each record."""
    first: int
    """The first visit to predict."""
    leave_out: bool


class Results(NamedTuple):
    """What is written: by draw of the block and record, or else by draw and subject."""

    categories: Array
    at_drawn_node: Array
    log_likelihood: Array
    """(draw, subject, copy)."""
    weights: Array
    """(draw, subject, node), or empty: those that a next record would use."""
    scatter: Array
    """Raised to the copies' sum of squared deviations in any cumulative probability."""
    rim_share: Array
    """Raised to the rim's share of the weights in any prediction."""
    final_rim_share: Array
    """The rim's share given all the records."""


class _Weights(NamedTuple):
    log_scale: Array
    scale: Array
    recent: Array


@helper
def _logit_categories(odds: Array, predictor: Array, work: Array, p: Array) -> None:
    """Fill p[category, node] from exp(-cutpoints): one exponential per node, no cancellation."""
    previous = odds[0]
    for q in range(len(predictor)):
        work[0, q] = exp(min(max(predictor[q], -_MODEST_PREDICTOR), _MODEST_PREDICTOR))
        p[0, q] = work[1, q] = 1 / (1 + previous * work[0, q])
    for k in range(1, len(odds)):
        factor = odds[k]
        for q in range(len(predictor)):
            cumulative = 1 / (1 + factor * work[0, q])
            p[k, q] = max(previous - factor, 0.0) * work[0, q] * work[1, q] * cumulative
            work[1, q] = cumulative
        previous = factor
    for q in range(len(predictor)):
        p[len(odds), q] = previous * work[0, q] * work[1, q]


@helper
def _any_categories(link: int, cutpoints: Array, predictor: Array, work: Array, p: Array) -> None:
    """Fill p[category, node] for any link and cutpoints, by differences in the nearer tail."""
    for q in range(len(predictor)):
        work[0, q], work[1, q] = 0.0, 1.0
    below, above = work[2], work[3]
    for k in range(len(cutpoints)):
        apply_link(link, cutpoints[k], predictor, below, above)
        for q in range(len(predictor)):
            p[k, q] = max(below[q] - work[0, q] if work[0, q] < 0.5 else work[1, q] - above[q], 0.0)
            work[0, q], work[1, q] = below[q], above[q]
    for q in range(len(predictor)):
        p[len(cutpoints), q] = work[1, q]


@helper
def _categories(
    link: int, cutpoints: Array, values: Array, odds: Array, work: Array, p: Array
) -> None:
    """Fill p[category, node] for one record."""
    if link == NO_LINK:
        for k in range(len(p)):
            for q in range(p.shape[1]):
                p[k, q] = max(values[k, q], 0.0)
    elif link == LOGIT and max(-cutpoints[0], cutpoints[-1]) <= _MODEST_CUTPOINT:
        _logit_categories(odds, values[0], work, p)
    else:
        _any_categories(link, cutpoints, values[0], work, p)


@helper
def _is_possible(link: int, cutpoints: Array, y: int) -> bool:
    """Tell whether a link gives a category a positive probability, however small."""
    lower = cutpoints[y - 1] if y > 0 else -math.inf
    upper = cutpoints[y] if y < len(cutpoints) else math.inf
    return link != NO_LINK and lower < upper


@helper
def _rescale(weights: _Weights) -> float:
    """Set `scale` from `log_scale`, with a largest value of one; return the log of the divisor."""
    largest = -math.inf
    for q in range(len(weights.scale)):
        largest = max(largest, weights.log_scale[q])
    for q in range(len(weights.scale)):
        gap = weights.log_scale[q] - largest
        weights.scale[q] = exp(gap) if gap > -690 else 0.0
    return largest


@helper
def _fold(weights: _Weights, n_inner: int) -> float:
    """Move `recent` into the scale, except for how it varies with the occasion's effects."""
    for start in range(0, len(weights.recent), n_inner):
        largest = 0.0
        for q in range(start, start + n_inner):
            largest = max(largest, weights.recent[q])
        log_largest = math.log(largest)
        for q in range(start, start + n_inner):
            weights.recent[q] /= largest
            weights.log_scale[q] += log_largest
    return _rescale(weights)


@helper
def _multiply(recent: Array, likelihood: Array) -> bool:
    """Multiply by a record's likelihood, and tell whether a product nears underflow."""
    n_small = 0
    for q in range(len(recent)):
        recent[q] *= max(likelihood[q], FLOOR)
        n_small += recent[q] < _FOLD_BELOW
    return n_small > 0


@helper
def _rests_on_floor(weights: _Weights, likelihood: Array) -> bool:
    """Tell whether nodes at which a likelihood was floored have more than a trace of the weight."""
    floored = total = 0.0
    for q in range(len(likelihood)):
        weight = weights.scale[q] * weights.recent[q]
        total += weight
        floored += weight if likelihood[q] <= FLOOR else 0.0
    return floored > 1e-10 * total


@helper
def _end_occasion(recent: Array, occasion_weights: Array, within: Array) -> None:
    """Average `recent` over the occasion's effects; `within` gets its ratio to that average."""
    n_copies, n_inner = occasion_weights.shape
    for start in range(0, len(recent), n_inner):
        copy, mean = start * n_copies // len(recent), 0.0
        for r in range(n_inner):
            mean += occasion_weights[copy, r] * recent[start + r]
        for r in range(n_inner):
            within[start + r] = recent[start + r] / mean
            recent[start + r] = mean


@helper
def _current(weights: _Weights, out: Array) -> None:
    for q in range(len(out)):
        out[q] = weights.scale[q] * weights.recent[q]


@helper
def _rim_share(weights: Array, rim: Array) -> float:
    outermost = total = 0.0
    for q in range(len(weights)):
        outermost += weights[q] * rim[q]
        total += weights[q]
    return outermost / total


@helper
def _predict(p: Array, weights: Array, means: Array, out: Array) -> float:
    """Write the copies' mean prediction, and return their largest scatter in a cumulative one.

    `means` is room for a value per category and copy, and two rows more.
    """
    n_categories, n_copies = len(p), means.shape[1]
    size = np.uint64(len(weights) // n_copies)
    inverse_total, cumulative = means[n_categories], means[n_categories + 1]
    for c in range(n_copies):
        total, start = 0.0, np.uint64(c) * size
        for k in range(n_categories):
            mass = 0.0
            for q in range(start, start + size):
                mass += weights[q] * p[k, q]
            means[k, c] = mass
            total += mass
        inverse_total[c], cumulative[c] = 1 / total, 0.0
    scatter = 0.0
    for k in range(n_categories):
        mean = 0.0
        for c in range(n_copies):
            mean += means[k, c] * inverse_total[c]
            cumulative[c] += means[k, c] * inverse_total[c]
        out[k] = mean / n_copies
        scatter = max(scatter, pool(cumulative)[1])
    return scatter if math.isfinite(out[0]) else math.inf


@helper
def _draw_node(weights: Array, uniform: float) -> int:
    total = 0.0
    for q in range(len(weights)):
        total += weights[q]
    node, left = 0, uniform * total - weights[0]
    while left > 0 and node < len(weights) - 1:
        node += 1
        left -= weights[node]
    return node


@kernel
def condition(
    formula: Formula, odds: Array, nodes: Nodes, histories: Histories, out: Results
) -> None:
    """Predict each subject's records, from `first` on, given the earlier or all the others.

    `odds` is exp(-cutpoints). A response that is possible, but too improbable to weight the nodes
    by, counts as all the weight being on the rim: only wider nodes could help.
    """
    link, cutpoints, values = formula
    n_draws, n_subjects, n_visits, _, n_nodes = values.shape
    n_categories, n_inner = out.categories.shape[2], nodes.occasion_weights.shape[1]
    leaves_out = histories.leave_out and histories.first < n_visits
    p = np.empty((n_visits if leaves_out else 1, n_categories, n_nodes))
    within = np.empty((n_visits if leaves_out and n_inner > 1 else 1, n_nodes))
    work, means = np.empty((4, n_nodes)), np.empty((n_categories + 2, nodes.n_copies))
    weights = _Weights(np.empty(n_nodes), np.empty(n_nodes), np.empty(n_nodes))
    used = np.empty(n_nodes)
    for d in range(n_draws):
        draw, rd = histories.draws[d], min(d, len(histories.rows) - 1)
        y = histories.y[min(draw, len(histories.y) - 1)]
        for s in range(n_subjects):
            rows, count = histories.rows[rd, s], min(histories.counts[rd, s], n_visits)
            prior = nodes.log_weights[min(d, len(nodes.log_weights) - 1)]
            for q in range(n_nodes):
                weights.log_scale[q], weights.recent[q] = prior[min(s, len(prior) - 1), q], 1.0
            log_divisor = _rescale(weights)
            scatter, rim_share, underflowed, impossible = 0.0, 0.0, False, False

            for v in range(count):
                row, i = rows[v], min(v, len(p) - 1)
                if histories.steps[row] == NEW_OCCASION:
                    ended = within[min(v - 1, len(within) - 1)]
                    _end_occasion(weights.recent, nodes.occasion_weights, ended)
                if histories.steps[row] != SAME_VISIT and not histories.leave_out:
                    _current(weights, used)
                    if v >= histories.first:
                        share = 1.0 if underflowed else _rim_share(used, nodes.rim)
                        rim_share = max(rim_share, share)
                cs, cv = min(s, cutpoints.shape[1] - 1), min(v, cutpoints.shape[2] - 1)
                cuts = cutpoints[d, cs, cv]
                _categories(link, cuts, values[d, s, v], odds[d, cs, cv], work, p[i])
                if v >= histories.first and not histories.leave_out:
                    scatter = max(scatter, _predict(p[i], used, means, out.categories[draw, row]))
                    if len(histories.uniforms):
                        node = _draw_node(used, histories.uniforms[draw, row])
                        for k in range(n_categories):
                            out.at_drawn_node[draw, row, k] = p[i, k, node]
                if _multiply(weights.recent, p[i, y[row]]):
                    log_divisor = _fold(weights, n_inner)
                    if _rests_on_floor(weights, p[i, y[row]]):
                        underflowed |= _is_possible(link, cuts, y[row])
                        impossible |= not _is_possible(link, cuts, y[row])

            # The stage may end inside a visit, whose other records must not see these.
            goes_on = count < histories.counts[rd, s]
            step = histories.steps[rows[count]] if goes_on else NEW_OCCASION
            if step == NEW_OCCASION and n_inner > 1:
                ended = within[min(count - 1, len(within) - 1)]
                _end_occasion(weights.recent, nodes.occasion_weights, ended)
            if step != SAME_VISIT:
                _current(weights, used)
            if len(out.weights):
                for q in range(n_nodes):
                    out.weights[d, s, q] = used[q]
            size = n_nodes // nodes.n_copies
            for c in range(nodes.n_copies):
                total = 0.0
                for q in range(c * size, (c + 1) * size):
                    total += used[q]
                log_total = -math.inf if impossible else math.log(total) + log_divisor
                out.log_likelihood[d, s, c] = log_total
            out.final_rim_share[d, s] = 1.0 if underflowed else _rim_share(used, nodes.rim)

            if leaves_out:
                _fold(weights, n_inner)
                occasion = min(count - 1, len(within) - 1)
                for v in range(count - 1, -1, -1):
                    row = rows[v]
                    for q in range(n_nodes):
                        used[q] = weights.scale[q] / max(p[v, y[row], q], FLOOR)
                    if n_inner > 1:
                        for q in range(n_nodes):
                            used[q] *= within[occasion, q]
                    scatter = max(scatter, _predict(p[v], used, means, out.categories[draw, row]))
                    share = 1.0 if underflowed and count > 1 else _rim_share(used, nodes.rim)
                    rim_share = max(rim_share, share)
                    if histories.steps[row] == NEW_OCCASION:
                        occasion = v - 1
            out.scatter[d, s] = max(out.scatter[d, s], scatter)
            out.rim_share[d, s] = max(out.rim_share[d, s], rim_share)
