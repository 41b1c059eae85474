"""Listing the tests of a fit, and running them at one level."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ordcheck.checks.alternatives import Alternatives
from ordcheck.checks.calibration import calibration_tests
from ordcheck.checks.centre import Centre, centre_of
from ordcheck.checks.covariates import ColumnTests
from ordcheck.checks.delay import delay_tests
from ordcheck.checks.dependence import dependence_tests, exchangeable_test
from ordcheck.checks.effects import drawn_effect_results, effect_tests
from ordcheck.checks.link import link_tests, widening_score
from ordcheck.checks.priors import prior_result, prior_test
from ordcheck.checks.residual_tests import ResidualTest, measure
from ordcheck.checks.results import Hypothesis, TestResult
from ordcheck.checks.transitions import transition_test
from ordcheck.diagnostics.analysis import Analysis
from ordcheck.diagnostics.parameters import Parameters
from ordcheck.fit import Fit
from ordcheck.prediction.randomness import Randomness
from ordcheck.stats.visits import Visits

TEST_DRAWS = 1000  # more would hardly move a p-value
LEAST_TEST_DRAWS = 400  # for a large problem
_NODE_BUDGET = 10**9  # evaluations of the formula, some seconds' work, before draws are given up


class Battery(NamedTuple):
    """The results, and what it takes to run their tests again."""

    results: list[TestResult]
    tests: dict[Hypothesis, ResidualTest]
    centre: Centre | None


def run_battery(analysis: Analysis, level: str, by: Sequence[str], all_draws: bool) -> Battery:
    """Run the tests that decide the verdict; on enough draws, unless all are asked for."""
    fit, centre = analysis.fit, centre_of(analysis, level)
    enough = np.clip(_NODE_BUDGET // analysis.level(level).cost, LEAST_TEST_DRAWS, TEST_DRAWS)
    few = analysis if all_draws else analysis.thinned(centre.n_draws if centre else int(enough))
    random = Randomness.of(fit, 0, fit.covariates)  # no verdict hangs on a seed, or on `by`

    records = fit.records
    visits = None if records.times is None else Visits(records.subject, records.times)
    learnt_from = visits if level == "sequential" and fit.integrated else None
    alternatives = Alternatives(analysis, level, centre) if centre else None
    widening = widening_score(records, alternatives) if alternatives else None
    columns = ColumnTests(records, learnt_from, widening)
    tests = [
        *calibration_tests(records, n_moving=0 if centre else len(Parameters.of(fit))),
        *(
            test
            for name in dict.fromkeys([*_used(fit), *by])
            for test in columns.of(name, name in _used(fit))
        ),
        *_history_tests(fit, level, visits, random),
    ]
    if alternatives:
        tests += delay_tests(fit, alternatives, learnt_from)
    if fit.external:  # nothing was fitted to these records, so every direction can be tested
        tests = [replace(x, is_projected=False) for x in (*tests, columns.overall())]
    if alternatives:
        tests += [*link_tests(records, alternatives), *effect_tests(fit, alternatives)]
    priors = [] if fit.external else [prior_test(records, _used(fit), centre, learnt_from)]

    measured = measure(few, level, [*tests, *priors], centre, random)
    pairs = zip(tests, measured, strict=False)
    results = [x.result(test, level, external=fit.external) for test, x in pairs]
    by_hypothesis = {test.hypothesis: test for test in tests}
    for test in priors:
        shifts = [x for x in results if x.hypothesis.check.startswith("residuals by")]
        findings = [x.finding for x in shifts if x.hypothesis.variable in _used(fit)]
        results.append(prior_result(few, level, test, measured[-1], findings))
        by_hypothesis[results[-1].hypothesis] = test
    results += drawn_effect_results(analysis, list(by_hypothesis))
    return Battery(results, by_hypothesis, centre)


def _used(fit: Fit) -> list[str]:
    """Return the time, and the columns that the model uses."""
    return [name for name in dict.fromkeys([fit.records.time, *fit.covariates]) if name]


def _history_tests(
    fit: Fit, level: str, visits: Visits | None, random: Randomness
) -> list[ResidualTest]:
    records = fit.records
    if visits and visits.rank.any() and level != "marginal":
        return [*dependence_tests(records, visits, bool(fit.integrated)), transition_test(fit)]
    if fit.population and not fit.integrated and len(records.subjects) < len(records):
        return [exchangeable_test(records, random.record_rank)]
    return []
