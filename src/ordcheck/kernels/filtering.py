"""The compiled loop that weights a rule's nodes by the likelihood of a subject's records.

A node's weight is `scale * recent`. `recent` is the likelihood of the latest records; before it
can underflow, it is folded into `log_scale`. So a node that a long series has made negligible can
still come back.
"""

import math
from typing import NamedTuple

import numpy as np

from ordcheck._typing import Array
from ordcheck.kernels.averaging import pool
from ordcheck.kernels.compiling import broadcast, helper, kernel
from ordcheck.kernels.links import NO_LINK, exp, fill_categories

SAME_VISIT, NEW_VISIT, NEW_OCCASION = range(3)
"""How a record follows the one before it. A new occasion is a new visit too."""
FLOOR = 1e-200
"""The least likelihood of one record, so that an impossible one leaves the weights defined."""
_FOLD_BELOW = 1e-100  # times FLOOR, this is still a float


class Model(NamedTuple):
    """The model at the nodes; the arrays broadcast to (draw, subject, position, ...)."""

    link: int
    cutpoints: Array
    odds: Array
    """exp(-cutpoints), which the logit link uses in their place."""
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
    """The batch's positions in the block of draws."""
    rows: Array
    """Broadcasts to (draw, subject, position): each subject's records, in order."""
    counts: Array
    """Broadcasts to (draw, subject): how many of those there are."""
    y: Array
    """Broadcasts to (draw of the block, record)."""
    steps: Array
    """How each record follows the one before it."""
    factors: Array
    """Empty, or (draw, subject, position, node): takes the place of a response's likelihood."""
    uniforms: Array
    """Empty, or (draw of the block, record): picks a node for each record."""
    first_due: int
    """The first position to predict; those before it are only conditioned on."""
    leave_out: bool
    """Whether a record is predicted from all the others, and not from the earlier ones."""


class Results(NamedTuple):
    """What is written: by draw of the block and record, or else by draw and subject."""

    categories: Array
    """The predictions."""
    at_drawn_node: Array
    """The probabilities at the node that `uniforms` picked."""
    log_likelihood: Array
    """(draw, subject, copy)."""
    weights: Array
    """(draw, subject, node), or empty: those that a next record would use."""
    scatter: Array
    """The running maximum of the copies' sum of squared deviations in a prediction."""
    rim_share: Array
    """The running maximum of the rim's share of the weights in any prediction."""
    final_rim_share: Array
    """The rim's share given all the records."""


class _Weights(NamedTuple):
    log_scale: Array
    scale: Array
    recent: Array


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
def _fold(weights: _Weights, n_occasion_nodes: int) -> float:
    """Move `recent` into the scale, except for how it varies with the occasion's effects."""
    for start in range(0, len(weights.recent), n_occasion_nodes):
        largest = 0.0
        for q in range(start, start + n_occasion_nodes):
            largest = max(largest, weights.recent[q])
        log_largest = math.log(largest)
        for q in range(start, start + n_occasion_nodes):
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
    n_copies, n_occasion_nodes = occasion_weights.shape
    for start in range(0, len(recent), n_occasion_nodes):
        copy, mean = start * n_copies // len(recent), 0.0
        for r in range(n_occasion_nodes):
            mean += occasion_weights[copy, r] * recent[start + r]
        for r in range(n_occasion_nodes):
            within[start + r] = recent[start + r] / mean
            recent[start + r] = mean


@helper
def _current(weights: _Weights, out: Array) -> None:
    """Write the weights as they stand."""
    for q in range(len(out)):
        out[q] = weights.scale[q] * weights.recent[q]


@helper
def _rim_share(weights: Array, rim: Array) -> float:
    """Return the weight of the outermost nodes; much of it means that the rule is too narrow."""
    outermost = total = 0.0
    for q in range(len(weights)):
        outermost += weights[q] * rim[q]
        total += weights[q]
    return outermost / total


@helper
def _predict(p: Array, weights: Array, means: Array, out: Array) -> float:
    """Write sum(weights * p) / sum(weights), averaged over the rule's copies.

    Returns the copies' largest scatter in a cumulative probability, which measures the error.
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


@helper
def _start(weights: _Weights, log_prior: Array) -> float:
    """Set the weights to the prior's; return the log of what they were divided by."""
    for q in range(len(log_prior)):
        weights.log_scale[q], weights.recent[q] = log_prior[q], 1.0
    return _rescale(weights)


@helper
def _log_totals(weights: Array, log_divisor: float, out: Array) -> None:
    """Write the log of each copy's total weight: after the last record, the log-likelihood."""
    size = len(weights) // len(out)
    for c in range(len(out)):
        total = 0.0
        for q in range(c * size, (c + 1) * size):
            total += weights[q]
        out[c] = math.log(total) + log_divisor


@helper
def _without_record(scale: Array, likelihood: Array, within_occasion: Array, out: Array) -> None:
    """Write the weights given all records but one, by dividing its likelihood out again."""
    for q in range(len(out)):
        out[q] = scale[q] * within_occasion[q] / max(likelihood[q], FLOOR)


@kernel
def condition(model: Model, nodes: Nodes, histories: Histories, out: Results) -> None:
    """Predict each subject's records, from `first_due` on, given the earlier or all the others.

    A response that is possible, but too improbable to weight the nodes by, counts as all the
    weight being on the rim: only wider nodes could help.
    """
    link, cutpoints, odds, values = model
    n_draws, n_subjects, n_positions, _, n_nodes = values.shape
    n_categories, n_occasion_nodes = out.categories.shape[2], nodes.occasion_weights.shape[1]
    goes_back = histories.leave_out and histories.first_due < n_positions

    # The way back needs every record's probabilities; otherwise one row is used again and again.
    p = np.empty((n_positions if goes_back else 1, n_categories, n_nodes))
    within_occasion = np.ones((n_positions if goes_back and n_occasion_nodes > 1 else 1, n_nodes))
    work, means = np.empty((4, n_nodes)), np.empty((n_categories + 2, nodes.n_copies))
    weights = _Weights(np.empty(n_nodes), np.empty(n_nodes), np.empty(n_nodes))
    given_seen = np.empty(n_nodes)  # the weights given the records that a prediction may see

    for d in range(n_draws):
        draw, layout = histories.draws[d], broadcast(d, len(histories.rows))
        y = histories.y[broadcast(draw, len(histories.y))]
        log_priors = nodes.log_weights[broadcast(d, len(nodes.log_weights))]
        for s in range(n_subjects):
            rows, n_records = histories.rows[layout, s], histories.counts[layout, s]
            count = min(n_records, n_positions)
            log_divisor = _start(weights, log_priors[broadcast(s, len(log_priors))])
            scatter, rim_share, underflowed, impossible = 0.0, 0.0, False, False

            # Forwards: predict each record, then multiply the weights by its likelihood.
            for v in range(count):
                row, kept = rows[v], broadcast(v, len(p))
                is_due = v >= histories.first_due and not histories.leave_out
                if histories.steps[row] == NEW_OCCASION:
                    ended = within_occasion[broadcast(v - 1, len(within_occasion))]
                    _end_occasion(weights.recent, nodes.occasion_weights, ended)
                if histories.steps[row] != SAME_VISIT and not histories.leave_out:
                    _current(weights, given_seen)
                    if is_due:
                        share = 1.0 if underflowed else _rim_share(given_seen, nodes.rim)
                        rim_share = max(rim_share, share)
                place = d, broadcast(s, cutpoints.shape[1]), broadcast(v, cutpoints.shape[2])
                fill_categories(link, cutpoints[place], values[d, s, v], odds[place], work, p[kept])
                if is_due:
                    prediction = out.categories[draw, row]
                    scatter = max(scatter, _predict(p[kept], given_seen, means, prediction))
                    if len(histories.uniforms):
                        node = _draw_node(given_seen, histories.uniforms[draw, row])
                        for k in range(n_categories):
                            out.at_drawn_node[draw, row, k] = p[kept, k, node]
                likelihood = (
                    histories.factors[d, s, v] if len(histories.factors) else p[kept, y[row]]
                )
                if _multiply(weights.recent, likelihood):
                    log_divisor = _fold(weights, n_occasion_nodes)
                    if _rests_on_floor(weights, likelihood):
                        is_possible = _is_possible(link, cutpoints[place], y[row])
                        underflowed |= is_possible
                        impossible |= not is_possible

            # The stage may end inside a visit, whose other records must not see these.
            next_step = histories.steps[rows[count]] if count < n_records else NEW_OCCASION
            last_occasion = broadcast(count - 1, len(within_occasion))
            if next_step == NEW_OCCASION and n_occasion_nodes > 1:
                ended = within_occasion[last_occasion]
                _end_occasion(weights.recent, nodes.occasion_weights, ended)
            if next_step != SAME_VISIT:
                _current(weights, given_seen)
            if len(out.weights):
                for q in range(n_nodes):
                    out.weights[d, s, q] = given_seen[q]
            log_factor = -math.inf if impossible else log_divisor
            _log_totals(given_seen, log_factor, out.log_likelihood[d, s])
            out.final_rim_share[d, s] = 1.0 if underflowed else _rim_share(given_seen, nodes.rim)

            # Backwards, for the held-out level: take each record out of the weights in turn.
            if goes_back:
                _fold(weights, n_occasion_nodes)
                occasion = last_occasion
                for v in range(count - 1, -1, -1):
                    row, within = rows[v], within_occasion[occasion]
                    _without_record(weights.scale, p[v, y[row]], within, given_seen)
                    prediction = out.categories[draw, row]
                    scatter = max(scatter, _predict(p[v], given_seen, means, prediction))
                    share = 1.0 if underflowed and count > 1 else _rim_share(given_seen, nodes.rim)
                    rim_share = max(rim_share, share)
                    if histories.steps[row] == NEW_OCCASION:
                        occasion = broadcast(v - 1, len(within_occasion))

            out.scatter[d, s] = max(out.scatter[d, s], scatter)
            out.rim_share[d, s] = max(out.rim_share[d, s], rim_share)
