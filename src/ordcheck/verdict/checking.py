"""Choosing the level and the draws, and running every test."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from ordcheck.diagnostics.history import History
from ordcheck.diagnostics.intervals import probability
from ordcheck.diagnostics.metrics import BY_KNOWLEDGE, level_table
from ordcheck.diagnostics.run import Options, Run
from ordcheck.diagnostics.strata import as_names
from ordcheck.errors import listing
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
from ordcheck.verdict.dependence_probes import dependence_probes
from ordcheck.verdict.effect_tests import effect_answers
from ordcheck.verdict.probe import Question, answer
from ordcheck.verdict.views import View

_TEST_DRAWS, _SIDE_DRAWS, _COMPARISON_DRAWS = 1000, 400, 100
_VALIDITY_DRAWS, _NODE_BUDGET = 20, 10**9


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
    fit, records = whole.fit, whole.fit.records
    run = replace(whole, tolerance=whole.tolerance or tolerance_for_tests(fit))
    level, notes = _deciding_level(run)
    affordable = int(np.clip(_NODE_BUDGET // run.predictor(level).cost, _SIDE_DRAWS, _TEST_DRAWS))
    run = run.thinned(options.get("num_samples") or affordable)
    names = [n for n in dict.fromkeys([*fit.covariates, *as_names(by)]) if n != records.time]
    random, history = Randomness.of(fit, random_seed), History(records) if records.time else None

    learning = history if level == "sequential" and fit.integrated else None
    probes = [*calibration_probes(records), *covariate_probes(records, names, learning)]
    probes += dependence_probes(records, history) if history and level != "marginal" else []
    probes += [overall_probe(records, learning)] if fit.external else []
    fixed = Randomness.of(fit, 0)  # no verdict hangs on a seed
    rows = table.rows([*answer(run, level, probes, fixed), *effect_answers(whole)], alpha)
    rows.append(_validity_row(run, level))
    beside = replace(run.thinned(_SIDE_DRAWS), tolerance=whole.tolerance or 1e-3)
    if history and fit.integrated and level != "marginal" and _is_available(beside, "marginal"):
        rows.append(_marginal_row(beside, history, random, alpha, len(probes)))

    few = run.thinned(_COMPARISON_DRAWS)
    compared = [name for name in BY_KNOWLEDGE if _is_available(few, name)]
    tests = pd.DataFrame(rows).sort_values(
        ["decides", "pvalue"], ascending=[False, True], kind="stable"
    )
    levels = level_table(few, compared, ci_prob)
    return Report(tests.reset_index(drop=True), levels, alpha, level, tuple(notes), fit)


def _is_available(run: Run, level: str) -> bool:
    try:
        return not run.fit.refusal(level) and bool(run.predictor(level))
    except NotConvergedError:
        return False


def _deciding_level(run: Run) -> tuple[str, list[str]]:
    """Return the level that the verdict rests on, and what limits the verdict."""
    fit, notes = run.fit, []
    level = "sequential"
    if not _is_available(run, level):
        level = "marginal" if fit.refusal("conditional") else "conditional"
        if fit.records.time:
            reason = fit.refusal("sequential") or "its integral does not converge."
            notes.append(f"The verdict rests on the {level} level, not the sequential: {reason}")
        else:
            notes.append(
                f"No time was given, so the verdict rests on the {level} level, and trends in time "
                "and serial dependence were not tested. Pass time= to the reader."
            )
    if level == "marginal":
        notes.append("At this level, dropout that depends on the responses can look like misfit.")
    if fit.external:
        notes.append("These records are new to the posterior, so this is external validation.")
    if fit.crossed:
        notes.append(f"Effects held at their draws, not integrated: {listing(fit.crossed)}.")
    return level, notes


def _validity_row(run: Run, level: str) -> dict[str, Any]:
    """Report responses that the model calls impossible; invalid probabilities are refused."""
    few, predictor, records = run.thinned(_VALIDITY_DRAWS), run.predictor(level), run.fit.records
    (zeros,) = few.total(
        lambda b: [(predictor.predict(b).log_observed() < -600).sum(axis=0)], predictor.cost, level
    )
    return table.validity_row(records, level, zeros > 0)


def _marginal_row(
    run: Run, history: History, random: Randomness, alpha: float, n_tests: int
) -> dict[str, Any]:
    """Show the marginal residuals by time beside the verdict, which they never decide."""
    records = run.fit.records
    question = Question("residuals by time and cutpoint", "time", str(records.time), 1)
    probe = cell_probe(question, View(records, [time_variable(records).stratum]))
    (found,) = answer(run, "marginal", [probe], random)
    found = replace(found, outcome=replace(found.outcome, partly_fitted=False))  # no prior hint
    row = table.row(found, 1 / n_tests, alpha)
    notes = [
        row["finding"],
        wording.dropout_note(records, history),
        "This does not decide the verdict.",
    ]
    return row | {"flagged": False, "decides": False, "finding": " ".join(filter(None, notes))}
