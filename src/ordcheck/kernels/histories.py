"""The compiled loops over the responses that a subject might have given.

Each series of a subject's records is a Markov chain once the effects are fixed. The model's arrays
have a position for every record and state, with the states changing fastest. Without a Markov
element there is one state.
"""

from typing import NamedTuple

import numpy as np

from ordcheck._typing import Array
from ordcheck.kernels.compiling import broadcast, helper, kernel
from ordcheck.kernels.filtering import FLOOR, Model
from ordcheck.kernels.links import fill_categories


class Chain(NamedTuple):
    """How the state that a model remembers follows the responses."""

    moves: Array
    """(2, state, category): the state after a later record, and after the first of a series."""
    absorbed: Array
    """For each state, the category that must follow it, or -1."""
    series: Array
    """For each record, the number of its series among its subject's."""
    is_first: Array
    """One at the first record of a series, whose inputs are alike in all states."""


class Layout(NamedTuple):
    """A batch's records; see `Histories`."""

    draws: Array
    rows: Array
    counts: Array


@helper
def _transition(
    model: Model, d: int, s: int, at: int, absorbed: int, work: Array, p: Array
) -> None:
    """Fill p[category, node] for the record and state at a position."""
    link, cutpoints, odds, values = model
    if absorbed >= 0:
        for k in range(len(p)):
            for q in range(p.shape[1]):
                p[k, q] = k == absorbed
    else:
        place = d, broadcast(s, cutpoints.shape[1]), broadcast(at, cutpoints.shape[2])
        fill_categories(link, cutpoints[place], values[d, s, at], odds[place], work, p)


@helper
def _evidence_at(evidence: Array, d: int, s: int, at: int) -> Array:
    shape = evidence.shape
    return evidence[broadcast(d, shape[0]), broadcast(s, shape[1]), broadcast(at, shape[2])]


@helper
def _clear(table: Array) -> None:
    for i in range(table.shape[0]):
        for q in range(table.shape[1]):
            table[i, q] = 0.0


@helper
def _normalise(masses: Array, totals: Array, out: Array) -> None:
    """Write the sum over the first axis of (state, node), and each state's share of it."""
    for q in range(len(totals)):
        totals[q] = 0.0
    for state in range(len(masses)):
        for q in range(len(totals)):
            totals[q] += masses[state, q]
    for state in range(len(masses)):
        for q in range(len(totals)):
            out[state, q] = masses[state, q] / max(totals[q], FLOOR)


@kernel
def sum_over_histories(
    model: Model, chain: Chain, layout: Layout, evidence: Array, categories: Array, factors: Array
) -> None:
    """Run the forward algorithm at each node.

    `evidence` broadcasts to (draw, subject, position and state, category, node). A record's
    `categories` are given the evidence at the earlier records of its series. Its `factors` are the
    chance of its own evidence, given the same.
    """
    n_draws, n_subjects, n_positions, n_categories, n_nodes = categories.shape
    n_states, is_per_node = len(chain.absorbed), evidence.shape[4] > 1
    occupancy = np.empty((chain.series.max() + 1, n_states, n_nodes))
    following, certain = np.empty((n_states, n_nodes)), np.ones(n_nodes)
    p, work = np.empty((n_categories, n_nodes)), np.empty((4, n_nodes))
    for d in range(n_draws):
        own = broadcast(d, len(layout.rows))
        for s in range(n_subjects):
            for v in range(min(layout.counts[own, s], n_positions)):
                row, mixed = layout.rows[own, s, v], categories[d, s, v]
                series, is_first = chain.series[row], chain.is_first[row]
                _clear(mixed)
                _clear(following)
                for state in range(1 if is_first else n_states):
                    at, absorbed = v * n_states + state, -1 if is_first else chain.absorbed[state]
                    _transition(model, d, s, at, absorbed, work, p)
                    share = certain if is_first else occupancy[series, state]
                    e = _evidence_at(evidence, d, s, at)
                    for k in range(n_categories):
                        to, own_k = chain.moves[is_first, state, k], broadcast(k, len(e))
                        for q in range(n_nodes):
                            mass = share[q] * p[k, q]
                            mixed[k, q] += mass
                            following[to, q] += mass * (e[own_k, q] if is_per_node else e[own_k, 0])
                _normalise(following, factors[d, s, v], occupancy[series])


@kernel
def given_all_others(
    model: Model, chain: Chain, layout: Layout, y: Array, categories: Array, factors: Array
) -> None:
    """Write each record's probabilities given the rest of its series, and its likelihood.

    Had a record had another response, the later ones would have started from other states. So each
    category is weighted by how much likelier it would have made them.
    """
    n_draws, n_subjects, n_positions, n_categories, n_nodes = categories.shape
    n_states = len(chain.absorbed)
    likelihood = np.empty((n_positions, n_states, n_nodes))
    states, current = np.empty(n_positions, np.intp), np.zeros(chain.series.max() + 1, np.intp)
    p, work = np.empty((n_categories, n_nodes)), np.empty((4, n_nodes))
    for d in range(n_draws):
        own, responses = broadcast(d, len(layout.rows)), y[broadcast(layout.draws[d], len(y))]
        for s in range(n_subjects):
            rows, count = layout.rows[own, s], min(layout.counts[own, s], n_positions)
            for v in range(count):
                series, is_first, seen = (
                    chain.series[rows[v]],
                    chain.is_first[rows[v]],
                    responses[rows[v]],
                )
                states[v] = 0 if is_first else current[series]
                current[series] = chain.moves[is_first, states[v], seen]
                for state in range(1 if is_first else n_states):
                    absorbed = -1 if is_first else chain.absorbed[state]
                    out = categories[d, s, v] if state == states[v] else p
                    _transition(model, d, s, v * n_states + state, absorbed, work, out)
                    for q in range(n_nodes):
                        likelihood[v, state, q] = max(out[seen, q], FLOOR)
                for q in range(n_nodes):
                    factors[d, s, v, q] = categories[d, s, v, seen, q]

            for v in range(count):
                weighted = categories[d, s, v]
                for k in range(n_categories):
                    state = chain.moves[chain.is_first[rows[v]], states[v], k]
                    for later in range(v + 1, count):
                        if chain.series[rows[later]] != chain.series[rows[v]]:
                            continue
                        if state == states[later]:  # the two histories have met
                            break
                        for q in range(n_nodes):
                            ratio = (
                                likelihood[later, state, q] / likelihood[later, states[later], q]
                            )
                            weighted[k, q] = min(weighted[k, q] * ratio, 1 / FLOOR)
                        state = chain.moves[0, state, responses[rows[later]]]
                _normalise(weighted, work[0], weighted)


@kernel
def draw_histories(
    model: Model, chain: Chain, layout: Layout, evidence: Array, uniforms: Array, out: Array
) -> None:
    """Draw responses given one value of the effects, and the evidence at all records.

    It goes backwards to weight each response by the evidence still to come, and forwards to draw.
    `uniforms` and `out` are (draw of the block, record).
    """
    n_draws, n_subjects, _, _, _ = model.values.shape
    _, n_states, n_categories = chain.moves.shape
    n_positions, n_series = layout.rows.shape[2], chain.series.max() + 1
    cumulative = np.empty((n_positions, n_states, n_categories))
    to_come, current = np.empty((n_series, n_states)), np.zeros(n_series, np.intp)
    p, work = np.empty((n_categories, 1)), np.empty((4, 1))
    for d in range(n_draws):
        own, draw = broadcast(d, len(layout.rows)), layout.draws[d]
        for s in range(n_subjects):
            rows, count = layout.rows[own, s], layout.counts[own, s]
            to_come[:] = 1.0
            for v in range(count - 1, -1, -1):
                series, is_first, largest = chain.series[rows[v]], chain.is_first[rows[v]], FLOOR
                for state in range(n_states):
                    at, absorbed = v * n_states + state, -1 if is_first else chain.absorbed[state]
                    _transition(model, d, s, at, absorbed, work, p)
                    e, total = _evidence_at(evidence, d, s, at), 0.0
                    for k in range(n_categories):
                        later = to_come[series, chain.moves[is_first, state, k]]
                        total += p[k, 0] * e[broadcast(k, len(e)), 0] * later
                        cumulative[v, state, k] = total
                    largest = max(largest, total)
                for state in range(n_states):
                    to_come[series, state] = cumulative[v, state, -1] / largest

            for v in range(count):
                series, is_first = chain.series[rows[v]], chain.is_first[rows[v]]
                state, response = 0 if is_first else current[series], 0
                target = uniforms[draw, rows[v]] * cumulative[v, state, -1]
                for k in range(n_categories - 1):
                    response += target > cumulative[v, state, k]
                out[draw, rows[v]] = response
                current[series] = chain.moves[is_first, state, response]
