"""From a design's lagged inputs to the Markov element of some records, or to the reason for none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ordcheck._typing import Array
from ordcheck.errors import listing
from ordcheck.fit import Fit
from ordcheck.model import expressions as expr
from ordcheck.model.design import Design, Input
from ordcheck.model.evaluation import Program
from ordcheck.model.expressions import Expr, Parameter
from ordcheck.model.markov import Markov
from ordcheck.model.partitions import count
from ordcheck.model.population import Population
from ordcheck.readers.dropout import with_dropout
from ordcheck.readers.infer.response_functions import are_close
from ordcheck.readers.lagged import by_category, earlier_responses, has_series

_MOST_STATES = 128  # each costs as much as a model without a Markov element
_LEAST_SERIES = 8  # with fewer, a baseline may equal the first response by luck
_SUMMING_LEVELS = ("marginal", "on_study", "held_out")
_IN_THE_MODEL = "give the model the earlier response itself, and compute the rest inside it"


class NoSumError(Exception):
    """The histories cannot be summed over; the message goes on from "X is lagged"."""

    def __init__(self, found: Input | str, cause: str) -> None:
        super().__init__(cause)
        self.name = found if isinstance(found, str) else found.name


def with_histories(
    fit: Fit,
    template: Population | None,
    values: Mapping[Input, Array],
    leaves: Mapping[Input, Expr] | None = None,
) -> Fit:
    """Return a fit with its dropout and Markov element, or with the levels refused that need them.

    Each of the design's inputs has `values` at the fit's records. In the `template` it is its own
    leaf, unless `leaves` says otherwise.
    """
    fit = with_dropout(replace(fit, markov=None, dropout=None))
    if template is None or not fit.design.lagged or "marginal" in fit.refusals:
        return fit
    leaves = leaves or {found: found.leaf for found in values if found.leaf}
    try:
        return replace(fit, markov=_markov(fit, template, values, leaves))
    except NoSumError as error:
        reason = _reason(fit.design, error)
        return replace(fit, refusals=dict.fromkeys(_SUMMING_LEVELS, reason) | dict(fit.refusals))


def _markov(
    fit: Fit, template: Population, values: Mapping[Input, Array], leaves: Mapping[Input, Expr]
) -> Markov | None:
    records, lagged = fit.records, [found for found in fit.design.inputs if found.is_lagged]
    if not lagged:
        raise NoSumError(
            fit.design.lagged[0], "but which of the model's inputs hold it is not known"
        )
    if len(records) == count(records.series):
        return None
    if not has_series(records):
        how = "without time=" if records.times is None else "where records of one item share a time"
        raise NoSumError(lagged[0], f"and which response came before is not known {how}")
    absorbing = fit.dropout.absorbing if fit.dropout else fit.design.absorbing
    absorbing = tuple(np.setdiff1d(absorbing, records.y[records.previous][records.previous >= 0]))
    observed = {leaves[found]: x for found, x in values.items()}
    tables_of: dict[str, dict[Expr, Array]] = {"previous": {}, "first": {}}
    for found in lagged:
        table = _counterfactuals(fit, found, values, absorbing)
        assert found.function
        _require_no_circle(fit, found, template, observed, leaves[found], table)
        is_first = records.previous < 0
        table[is_first] = values[found][is_first, None]
        tables_of[found.function.response][leaves[found]] = table
    markov = Markov.of(
        template, records, observed, tables_of["previous"], tables_of["first"], absorbing
    )
    if markov.n_states > _MOST_STATES:
        raise NoSumError(
            lagged[0], f"which makes {markov.n_states} states, and the limit is {_MOST_STATES}"
        )
    return markov


def _counterfactuals(
    fit: Fit, found: Input, values: Mapping[Input, Array], absorbing: Sequence[int]
) -> Array:
    """Return an input after each category, once it is known wherever a series can go on."""
    records, x, later = fit.records, values[found], fit.records.previous >= 0
    if found.function is None:
        raise NoSumError(
            found,
            "but is no function of the previous or the first response that ordcheck can sum over: "
            "a recoding, alone or with one covariate",
        )
    table, y = (
        by_category(found.function, records, values),
        earlier_responses(records)[found.function.response],
    )
    table[:, list(absorbing)] = table[:, [y[later].min()]]  # never used, but must be valid
    if isinstance(found.leaf, Parameter):
        size = fit.draws.trial_block()[found.leaf.source].shape[1]
        table[(table < 0) | (table > size - 0.5)] = np.nan
    if (unknown := np.isnan(table[later]).any(axis=0)).any():
        raise NoSumError(
            found,
            f"but the records do not show what it would be after a {found.function.response} "
            f"response of {listing(records.categories[unknown])}. To sum over histories, {_IN_THE_MODEL}",
        )
    if not are_close(table[later, y[later]], x[later]):
        raise NoSumError(
            found, f"but in this table it is not {found.function}, as in the fitted one"
        )
    return table


def _require_no_circle(
    fit: Fit,
    found: Input,
    template: Population,
    observed: Mapping[Expr, Array],
    leaf: Expr,
    table: Array,
) -> None:
    """Refuse a model in which a series' first response predicts itself."""
    firsts = np.flatnonzero(fit.records.previous < 0)
    y, x = fit.records.y[firsts], observed[leaf][firsts]
    if len(firsts) < _LEAST_SERIES or count(x) == 1 or not are_close(table[firsts, y], x):
        return
    typical = {expr.latent(i): expr.ONE for i in range(len(template.latents))}

    def at_start(own: Array) -> Array:
        inputs = {node: values[firsts] for node, values in observed.items()} | {leaf: own}
        leaves = {node: expr.with_values(node, values) for node, values in inputs.items()}
        roots = expr.substitute(template.expressions, typical | leaves)
        return Program(roots).table(fit.draws.trial_block(), len(firsts))

    other = table[firsts, np.roll(y, 1)]
    if not are_close(at_start(np.where(np.isnan(other), x, other)), at_start(x)):
        raise NoSumError(
            found,
            "and at a subject's first record it is made from that very response, so the model "
            "cannot simulate a subject. Leave the baseline records out of the fit",
        )


def _reason(design: Design, error: NoSumError) -> str:
    name = error.name
    if "lagged" in design.stated:
        cause, correction = f"{name} is lagged: made from the subject's earlier responses", ""
    else:
        cause = f"the subject's earlier responses predict {name}, as if it were lagged"
        correction = " If nothing in the model is made from earlier responses, pass lagged=[]."
    with_time = "" if design.time else ", with time="
    return f"{cause}, {error}. The sequential level is exact here{with_time}.{correction}"
