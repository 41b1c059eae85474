"""Choosing the level and the draws, and running every test."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from ordcheck.diagnostics.history import History
from ordcheck.diagnostics.intervals import probability
from ordcheck.diagnostics.metrics import BY_KNOWLEDGE, level_table
from ordcheck.diagnostics.run import Options, Run
from ordcheck.diagnostics.strata import as_names
from ordcheck.fit import Fit
from ordcheck.integration.randomness import Randomness, Seed
from ordcheck.integration.refinement import NotConvergedError
from ordcheck.integration.tolerance import tolerance_for_tests
from ordcheck.report import Report
from ordcheck.verdict import table, wording
from ordcheck.verdict.calibration_probes import calibration_probes
from ordcheck.verdict.covariate_probes import (
    cell_probe,
    covariate_probes,
    overall_probe,
    time_variable,
)
from ordcheck.verdict.dependence_probes import dependence_probes, exchangeable_probe
from ordcheck.verdict.effect_tests import effect_answers
from ordcheck.verdict.probe import Probe, Question, answer
from ordcheck.verdict.views import View

_TEST_DRAWS, _SIDE_DRAWS, _COMPARISON_DRAWS = 1000, 400, 100
_VALIDITY_DRAWS, _NODE_BUDGET = 20, 10**9
_SIDE_TOLERANCE = 1e-3


def check(
    fit: Any,
    *,
    by: str | Sequence[str] | None = None,
    alpha: float = 0.05,
    ci_prob: float | None = None,
    random_seed: Seed = None,
    **options: Unpack[Options],
) -> Report:
    """Test the model, and say what is wrong and where.

    The tests cover calibration per cutpoint; residuals by time, by covariate, and by time within
    groups; proportional odds; serial dependence; and the effects' distribution. They allow for
    estimation, for dependence within subjects and for their own number. They rest on the
    sequential level, or on the conditional one if the fit has no time.

    Parameters
    ----------
    fit : Fit, InferenceData or DataTree
    by : str or sequence of str, optional
        Columns to test besides those that the model uses.
    alpha : float
        The chance of any false alarm.
    ci_prob : float, optional
        For the level comparison; by default ArviZ's ``stats.ci_prob``.
    random_seed : int or numpy.random.Generator, optional
        For the marginal test that is shown beside the verdict. The verdict does not depend on it.
    **options
        See `Options`. By default the tests use 1,000 draws (down to 400 for a large problem), and
        a `tolerance` that is small beside their sampling error.

    Returns
    -------
    Report
    """
    alpha, ci_prob = probability("alpha", alpha), probability("ci_prob", ci_prob)
    whole = Run.of(fit, options)
    fit = whole.fit
    run = replace(whole, tolerance=whole.tolerance or tolerance_for_tests(fit))
    names = [n for n in dict.fromkeys([*fit.covariates, *as_names(by)]) if n != fit.records.time]
    num_samples, obstacle = options.get("num_samples"), fit.refusal("sequential")
    level = "sequential"
    try:
        rows = [] if obstacle else _deciding_rows(whole, run, level, names, alpha, num_samples)
    except NotConvergedError as error:
        obstacle = f"its integral does not converge. {error}"
    if obstacle:
        level = "marginal" if fit.refusal("conditional") else "conditional"
        rows = _deciding_rows(whole, run, level, names, alpha, num_samples)

    if fit.records.time and fit.integrated and level != "marginal" and not fit.refusal("marginal"):
        beside = replace(whole.thinned(_SIDE_DRAWS), tolerance=whole.tolerance or _SIDE_TOLERANCE)
        n_tests = sum(row["kind"] not in ("effects", "validity") for row in rows)
        with suppress(NotConvergedError):
            rows.append(_marginal_row(beside, Randomness.of(fit, random_seed), alpha, n_tests))
    tests = pd.DataFrame(rows).sort_values(
        ["decides", "pvalue"], ascending=[False, True], kind="stable"
    )
    levels = _levels_within_reach(run.thinned(_COMPARISON_DRAWS), ci_prob)
    notes = wording.limits(fit, level, obstacle)
    return Report(tests.reset_index(drop=True), levels, alpha, level, tuple(notes), fit)


def _deciding_rows(
    whole: Run, run: Run, level: str, names: Sequence[str], alpha: float, num_samples: int | None
) -> list[dict[str, Any]]:
    """Run the tests that decide the verdict."""
    affordable = int(np.clip(_NODE_BUDGET // run.predictor(level).cost, _SIDE_DRAWS, _TEST_DRAWS))
    run = run.thinned(num_samples or affordable)
    fixed = Randomness.of(run.fit, 0, names)  # no verdict hangs on a seed
    answers = answer(run, level, _probes(run.fit, level, names, fixed), fixed)
    return [*table.rows([*answers, *effect_answers(whole)], alpha), _validity_row(run, level)]


def _probes(fit: Fit, level: str, names: Sequence[str], random: Randomness) -> list[Probe]:
    records = fit.records
    history = History(records) if records.time else None
    learning = history if level == "sequential" and fit.integrated else None
    probes = [*calibration_probes(records), *covariate_probes(records, names, learning)]
    if history and history.rank.any() and level != "marginal":
        probes += dependence_probes(records, history, bool(fit.integrated))
    elif fit.population and not fit.integrated and len(records.subjects) < len(records):
        probes.append(exchangeable_probe(records, random.record_rank))
    return probes + ([overall_probe(records, learning)] if fit.external else [])


def _levels_within_reach(run: Run, ci_prob: float) -> pd.DataFrame:
    """Compare the levels that are not refused, and whose integrals converge."""
    tables = []
    for level in BY_KNOWLEDGE:
        if not run.fit.refusal(level):
            with suppress(NotConvergedError):
                tables.append(level_table(run, level, ci_prob))
    levels = pd.concat(tables)
    levels.attrs = run.attrs(list(levels.index)) | {"ci_prob": ci_prob}
    return levels


def _validity_row(run: Run, level: str) -> dict[str, Any]:
    """Report responses that the model calls impossible; invalid probabilities are refused."""
    few, predictor, records = run.thinned(_VALIDITY_DRAWS), run.predictor(level), run.fit.records
    (zeros,) = few.total(
        lambda b: [(predictor.predict(b).log_observed() < -600).sum(axis=0)], predictor.cost, level
    )
    return table.validity_row(records, level, zeros > 0)


def _marginal_row(run: Run, random: Randomness, alpha: float, n_tests: int) -> dict[str, Any]:
    """Show the marginal residuals by time beside the verdict, which they never decide."""
    records = run.fit.records
    question = Question("residuals by time and cutpoint", "time", str(records.time), 1)
    probe = cell_probe(question, View(records, [time_variable(records).stratum]))
    (found,) = answer(run, "marginal", [probe], random)
    found = replace(found, outcome=replace(found.outcome, partly_fitted=False))  # no prior hint
    row = table.row(found, 1 / n_tests, alpha)
    notes = [
        row["finding"],
        wording.dropout_note(records, History(records)),
        "This does not decide the verdict.",
    ]
    return row | {"flagged": False, "decides": False, "finding": " ".join(filter(None, notes))}
