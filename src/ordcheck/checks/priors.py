"""The test of what the model should fit by construction.

A likelihood alone would bring its own scores to zero. If they are far from zero over the draws,
then something else holds the parameters where they are: a prior, or a sampler that has not found
the posterior.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ordcheck._typing import Array
from ordcheck.checks.cell_findings import CellFindings
from ordcheck.checks.centre import Centre
from ordcheck.checks.parameters import Parameters
from ordcheck.checks.predicted import location
from ordcheck.checks.residual_tests import Measured, ResidualTest
from ordcheck.checks.results import Finding, Hypothesis, TestResult
from ordcheck.checks.variables import Variable, unlearnt
from ordcheck.diagnostics.analysis import Analysis
from ordcheck.errors import listing
from ordcheck.fit import Fit
from ordcheck.model.records import Records
from ordcheck.stats.reference import fitted_gap
from ordcheck.stats.visits import Visits

_MOST_KEPT = 0.25  # where the scores are not known, a trend that keeps less is taken for one
_MOST_NAMED = 3
_WORTH_NAMING = 0.5  # of the largest


def prior_test(
    records: Records, names: Sequence[str], centre: Centre | None, learnt_from: Visits | None
) -> ResidualTest:
    """Return the model's own scores; without a centre, the trends in its columns stand for them."""
    everyone = CellFindings(records, [])
    test = ResidualTest(
        hypothesis=Hypothesis("prior or sampler", "prior", records.response, weight=1),
        residual=location,
        is_projected=False,
        locate=everyone.sums,
        describe=lambda sums, _: everyone.largest(sums),
    )
    if centre:
        return replace(test, residual=lambda _: centre.scores)
    trends = [np.ones((1, len(records))), *(Variable.of(records, name).trend for name in names)]
    return replace(test, features=unlearnt(np.concatenate(trends), learnt_from))


def prior_result(
    analysis: Analysis,
    level: str,
    test: ResidualTest,
    measured: Measured,
    findings: Sequence[Finding],
) -> TestResult:
    """Test the gap, name the parameters, and point to where it shows among some findings."""
    most_kept = 1.0 if test.features is None else _MOST_KEPT
    tested, directions = fitted_gap(measured.sums, measured.v_rep, most_kept)
    overall = test.describe(measured.places, np.empty(0))
    place = max([overall, *findings], key=lambda finding: finding.salience)
    parameters, hypothesis = Parameters.of(analysis.fit), test.hypothesis
    values = parameters.at(analysis.ids)
    varies = np.flatnonzero(values.std(axis=0) > 0)
    if not tested.df or not len(varies):
        return TestResult(hypothesis, level, replace(tested, df=0, statistic=0.0), place)

    sds = values[:, varies].std(axis=0)
    standardised = (values[:, varies] - values[:, varies].mean(axis=0)) / sds
    shifts, pulls = _shifts_and_pulls(standardised, measured.sums.reshape(len(values), -1) @ directions)
    moved = [
        f"{parameters.label(varies[i])} about {abs(shifts[i] * sds[i]):.2g} "
        + ("higher" if shifts[i] > 0 else "lower")
        for i in _leading(np.abs(shifts), parameters.variables[varies])
    ]
    variables = parameters.variables[varies]
    held = [str(variables[i]) for i in _leading(np.abs(pulls), variables)]
    finding = replace(
        place,
        text=f"the model does not fit what it should by construction: {place.text}. These records "
        f"alone would put {', '.join(moved)}",
        cause="prior or sampler",
        advice=_advice(analysis.fit, held),
    )
    named = variables[_leading(np.abs(shifts), variables)]
    hypothesis = replace(hypothesis, variable=", ".join(dict.fromkeys([*held, *named])))
    return TestResult(hypothesis, level, tested, finding)


def _shifts_and_pulls(parameters: Array, scores: Array) -> tuple[Array, Array]:
    """Return how far each parameter would move to close the gap, and the likelihood's slope in it.

    At a posterior's centre, that slope is balanced by the prior's.
    """
    gap = scores.mean(axis=0)
    shifts = -gap @ np.linalg.lstsq(scores - gap, parameters, rcond=None)[0]
    return shifts, np.linalg.lstsq(parameters, (gap - scores) @ gap, rcond=1e-4)[0]


def _leading(sizes: Array, variables: Array) -> list[int]:
    """Return the largest element of each of the few variables that stand out."""
    firsts: dict[str, int] = {}
    for i in np.argsort(-sizes, kind="stable"):
        if sizes[i] >= _WORTH_NAMING * sizes.max():
            firsts.setdefault(variables[i], int(i))
    return list(firsts.values())[:_MOST_NAMED]


def _advice(fit: Fit, held: Sequence[str]) -> str:
    others = f"whether {listing(fit.design.endpoints)} pulls the other way, and " * bool(fit.design.endpoints)
    return (
        f"Widen the prior of {' and '.join(held)}, and sample again; if it is wide already, check "
        f"{others}the sampler."
    )
