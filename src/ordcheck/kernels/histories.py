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
def _fill(table: Array, value: float) -> None:
    for i in range(table.shape[0]):
        for q in range(table.shape[1]):
            table[i, q] = value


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
    moves, absorbed, series_of, starts = chain
    n_states, is_per_node = len(absorbed), evidence.shape[4] > 1
    occupancy = np.empty((series_of.max() + 1, n_states, n_nodes))
    following, p = np.empty((n_states, n_nodes)), np.empty((n_categories, n_nodes))
    work = np.empty((4, n_nodes))
    for d in range(n_draws):
        own, e_d = broadcast(d, len(layout.rows)), broadcast(d, len(evidence))
        for s in range(n_subjects):
            e_s = broadcast(s, evidence.shape[1])
            for v in range(min(layout.counts[own, s], n_positions)):
                row, mixed = layout.rows[own, s, v], categories[d, s, v]
                is_first, shares = starts[row], occupancy[series_of[row]]
                _fill(mixed, 0.0)
                _fill(following, 0.0)
                if is_first:
                    _fill(shares, 1.0)
                for state in range(1 if is_first else n_states):
                    at = v * n_states + state
                    _transition(model, d, s, at, -1 if is_first else absorbed[state], work, p)
                    e_at = broadcast(at, evidence.shape[2])
                    for k in range(n_categories):
                        to, e_k = moves[is_first, state, k], broadcast(k, evidence.shape[3])
                        for q in range(n_nodes):
                            p[k, q] *= shares[state, q]
                            mixed[k, q] += p[k, q]
                        if is_per_node:
                            for q in range(n_nodes):
                                following[to, q] += p[k, q] * evidence[e_d, e_s, e_at, e_k, q]
                        else:
                            e = evidence[e_d, e_s, e_at, e_k, 0]
                            for q in range(n_nodes):
                                following[to, q] += p[k, q] * e
                _normalise(following, factors[d, s, v], shares)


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
                row = rows[v]
                series, is_first, seen = chain.series[row], chain.is_first[row], responses[row]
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
                        instead, as_seen = (
                            likelihood[later, state],
                            likelihood[later, states[later]],
                        )
                        for q in range(n_nodes):
                            weighted[k, q] = min(
                                weighted[k, q] * (instead[q] / as_seen[q]), 1 / FLOOR
                            )
                        state = chain.moves[0, state, responses[rows[later]]]
                _normalise(weighted, work[0], weighted)


@helper
def _category(cumulative: Array, d: int, s: int, at: int, k: int) -> float:
    upper = cumulative[d, s, at, k] if k < cumulative.shape[3] else 1.0
    return max(upper - (cumulative[d, s, at, k - 1] if k else 0.0), 0.0)


@kernel
def draw_histories(
    cumulative: Array, chain: Chain, layout: Layout, evidence: Array, uniforms: Array, out: Array
) -> None:
    """Draw responses, given P(Y <= k) at one value of the effects and the evidence at all records.

    It goes backwards to weight each response by the evidence still to come, and forwards to draw.
    `uniforms` and `out` are (draw of the block, record).
    """
    n_draws, n_subjects, _, _ = cumulative.shape
    moves, absorbed, series_of, starts = chain
    _, n_states, n_categories = moves.shape
    totals = np.empty((layout.rows.shape[2], n_states, n_categories))
    to_come = np.empty((series_of.max() + 1, n_states))
    current = np.zeros(len(to_come), np.intp)
    for d in range(n_draws):
        draw, own = layout.draws[d], broadcast(d, len(layout.rows))
        e_d = broadcast(d, len(evidence))
        for s in range(n_subjects):
            count, e_s = layout.counts[own, s], broadcast(s, evidence.shape[1])
            _fill(to_come, 1.0)
            for v in range(count - 1, -1, -1):
                row, largest = layout.rows[own, s, v], FLOOR
                series, is_first = series_of[row], starts[row]
                for state in range(n_states):
                    at, total = v * n_states + state, 0.0
                    e_at = broadcast(at, evidence.shape[2])
                    certain = -1 if is_first else absorbed[state]
                    for k in range(n_categories):
                        p = _category(cumulative, d, s, at, k)
                        p = p if certain < 0 else 1.0 * (k == certain)
                        e = evidence[e_d, e_s, e_at, broadcast(k, evidence.shape[3]), 0]
                        total += p * e * to_come[series, moves[is_first, state, k]]
                        totals[v, state, k] = total
                    largest = max(largest, total)
                for state in range(n_states):
                    to_come[series, state] = totals[v, state, n_categories - 1] / largest

            for v in range(count):
                row = layout.rows[own, s, v]
                series, is_first = series_of[row], starts[row]
                state, response = 0 if is_first else current[series], 0
                target = uniforms[draw, row] * totals[v, state, n_categories - 1]
                for k in range(n_categories - 1):
                    response += target > totals[v, state, k]
                out[draw, row], current[series] = response, moves[is_first, state, response]
