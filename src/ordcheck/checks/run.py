"""Choosing the level and the draws, and running every test."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ordcheck._typing import Array, Seed
from ordcheck.checks import wording
from ordcheck.checks.calibration import calibration_tests
from ordcheck.checks.cell_findings import CellFindings
from ordcheck.checks.covariates import cell_test, covariate_tests, overall_test, time_variable
from ordcheck.checks.dependence import dependence_tests, exchangeable_test
from ordcheck.checks.effects import effect_results
from ordcheck.checks.multiplicity import shares_of_alpha
from ordcheck.checks.residual_tests import ResidualTest, run_tests
from ordcheck.checks.results import Hypothesis
from ordcheck.checks.rows import Row, row_of, validity_row
from ordcheck.diagnostics.analysis import Analysis
from ordcheck.diagnostics.metrics import by_knowledge, level_table
from ordcheck.diagnostics.selection import require_no_outcome
from ordcheck.errors import listing
from ordcheck.fit import POPULATION_LEVELS, Fit
from ordcheck.model.draws import Block
from ordcheck.prediction.randomness import Randomness
from ordcheck.prediction.refinement import NotConvergedError
from ordcheck.prediction.tolerance import USUAL_TOLERANCE, tolerance_for_tests
from ordcheck.stats.visits import Visits

TEST_DRAWS = 1000  # more would hardly move a p-value
_LEAST_TEST_DRAWS = 400  # for a large problem, and for the test that does not decide
_NODE_BUDGET = 10**9  # evaluations of the formula, some seconds' work, before draws are given up
_TRANSITION_BUDGET = 4 * 10**9  # likewise, of moves from a state to a category
_COMPARISON_DRAWS = 100  # the scores by level only describe, and the held-out level is slow
_LEAST_COMPARISON_DRAWS = 10
_VALIDITY_DRAWS = 20  # a response that the model rules out is ruled out at nearly every draw
_LOG_IMPOSSIBLE = -600  # a probability under 1e-260 is zero for any practical purpose


class Tested(NamedTuple):
    """Every test's row, the level that the verdict rests on, and what limits it."""

    table: pd.DataFrame
    level: str
    notes: tuple[str, ...]


def run_every_test(
    analysis: Analysis, by: Sequence[str], alpha: float, num_samples: int | None, seed: Seed
) -> Tested:
    """Test at the sequential level if that can be computed, and else at the next best."""
    fit = analysis.fit
    for name in by:
        require_no_outcome(fit, name)
    names = [name for name in dict.fromkeys([*fit.covariates, *by]) if name != fit.records.time]
    level, obstacle = "sequential", fit.refusal("sequential") or _other_endpoints(fit)
    if not obstacle:
        try:
            rows = _deciding_rows(analysis, level, names, alpha, num_samples)
        except NotConvergedError as error:
            obstacle = f"its integral does not converge. {error}"
    if obstacle:
        level = "marginal" if fit.refusal("conditional") else "conditional"
        rows = _deciding_rows(analysis, level, names, alpha, num_samples)

    (population,) = analysis.level_names(None, ["marginal"])
    has_own_row = population in POPULATION_LEVELS and population != level and fit.has_memory
    if fit.records.time and has_own_row:
        n_tests = sum(row["kind"] not in ("effects", "validity") for row in rows)
        few = replace(analysis, tolerance=analysis.tolerance or USUAL_TOLERANCE)
        few = few.thinned(_LEAST_TEST_DRAWS)
        with suppress(NotConvergedError):
            if _affordable(few, population) >= len(few.ids):
                rows.append(
                    _population_row(few, population, Randomness.of(fit, seed), alpha, n_tests)
                )

    table = pd.DataFrame(rows)
    table = table.sort_values(["decides", "pvalue"], ascending=[False, True], kind="stable")
    return Tested(table.reset_index(drop=True), level, tuple(wording.limits(fit, level, obstacle)))


def _other_endpoints(fit: Fit) -> str | None:
    """Say why the verdict must be given the effects, if another endpoint may decide who is seen."""
    design, dropout = fit.design, fit.dropout
    differs = dropout or np.ptp(np.bincount(fit.records.subject))
    is_explained = design.dropout is not None or (dropout and dropout.variable)
    suspects = (dropout and dropout.through) or (
        design.endpoints if differs and not is_explained else ()
    )
    if not suspects or fit.refusal("conditional"):
        return None
    return (
        f"{listing(suspects)} shares the subjects' effects, and may decide which of their records "
        "exist. If it does not, say so with dropout=True or dropout=False."
    )


def levels_within_reach(analysis: Analysis, ci_prob: float) -> pd.DataFrame:
    """Compare the levels that are not refused, and whose integrals converge."""
    few, tables = _at_test_tolerance(analysis).thinned(_COMPARISON_DRAWS), []
    for level in by_knowledge(few.fit):
        with suppress(NotConvergedError):
            n_draws = max(_affordable(few, level), _LEAST_COMPARISON_DRAWS)
            tables.append(level_table(few.thinned(n_draws), level, ci_prob))
    levels = pd.concat(tables)
    levels.attrs = few.attrs(list(levels.index)) | {"ci_prob": ci_prob}
    return levels


def _affordable(analysis: Analysis, level: str) -> int:
    """Return the draws that a result beside the verdict may take, as summing histories is slow."""
    fit = analysis.fit
    if not fit.markov or level in ("conditional", "sequential"):
        return fit.draws.size
    return _TRANSITION_BUDGET // (analysis.level(level).cost * len(fit.records.categories))


def _at_test_tolerance(analysis: Analysis) -> Analysis:
    return replace(analysis, tolerance=analysis.tolerance or tolerance_for_tests(analysis.fit))


def _deciding_rows(
    all_draws: Analysis, level: str, names: Sequence[str], alpha: float, num_samples: int | None
) -> list[Row]:
    """Run the tests that decide the verdict, and share alpha among them."""
    analysis = _at_test_tolerance(all_draws)
    affordable = np.clip(_NODE_BUDGET // analysis.level(level).cost, _LEAST_TEST_DRAWS, TEST_DRAWS)
    analysis = analysis.thinned(num_samples or int(affordable))
    fixed = Randomness.of(analysis.fit, 0, names)  # no verdict hangs on a seed

    tests = _residual_tests(analysis.fit, level, names, fixed)
    results = [*run_tests(analysis, level, tests, fixed), *effect_results(all_draws)]
    shares = shares_of_alpha(results)
    rows = [row_of(result, share, alpha) for result, share in zip(results, shares, strict=True)]
    return [*rows, validity_row(analysis.fit.records, level, _impossible(analysis, level))]


def _residual_tests(
    fit: Fit, level: str, names: Sequence[str], random: Randomness
) -> list[ResidualTest]:
    records = fit.records
    visits = None if records.times is None else Visits(records.subject, records.times)
    learnt_from = visits if level == "sequential" and fit.integrated else None
    tests = [*calibration_tests(records), *covariate_tests(records, names, learnt_from)]
    if visits and visits.rank.any() and level != "marginal":
        tests += dependence_tests(records, visits, bool(fit.integrated))
    elif fit.population and not fit.integrated and len(records.subjects) < len(records):
        tests.append(exchangeable_test(records, random.record_rank))
    if fit.external:
        tests.append(overall_test(records, learnt_from))
    return tests


def _impossible(analysis: Analysis, level_name: str) -> Array:
    """Tell which responses the model calls impossible; invalid probabilities are refused."""
    level = analysis.level(level_name)

    def of_block(block: Block) -> list[Array]:
        return [(level.predict(block).log_observed() < _LOG_IMPOSSIBLE).sum(axis=0)]

    (n_draws,) = analysis.thinned(_VALIDITY_DRAWS).total(of_block, level.cost, level_name)
    return n_draws > 0


def _population_row(
    analysis: Analysis, level: str, random: Randomness, alpha: float, n_tests: int
) -> Row:
    """Show a population level's residuals by time beside the verdict, which they never decide."""
    records = analysis.fit.records
    hypothesis = Hypothesis("residuals by time and cutpoint", "time", str(records.time), weight=1)
    cells = CellFindings(records, [time_variable(records).stratum])
    (result,) = run_tests(analysis, level, [cell_test(hypothesis, cells, records)], random)
    # Dropout explains a misfit here better than a prior does, so leave out the remark on priors.
    result = replace(result, chi_square=replace(result.chi_square, partly_fitted=False))
    row = row_of(result, 1 / n_tests, alpha)
    notes = [
        row["finding"],
        wording.population_note(analysis.fit),
        "This does not decide the verdict.",
    ]
    return row | {"flagged": False, "decides": False, "finding": " ".join(filter(None, notes))}
