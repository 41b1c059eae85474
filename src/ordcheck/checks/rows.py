"""The rows of a report's table: first the numbers and the status, and from those the sentence."""

from __future__ import annotations

from typing import Any

from ordcheck._typing import Array
from ordcheck.checks import wording
from ordcheck.checks.multiplicity import sidak
from ordcheck.checks.results import Status, TestResult
from ordcheck.model.records import Records

Row = dict[str, Any]

# With fewer effective draws, in all or for each sum, V_post is too noisy to be subtracted well.
_LEAST_DRAWS, _DRAWS_PER_SUM = 100, 10


def row_of(result: TestResult, share: float, alpha: float) -> Row:
    """Return a test's row, given its share of alpha."""
    hypothesis, tested, finding = result.hypothesis, result.chi_square, result.finding
    pvalue, mcse = sidak(tested.pvalue, tested.mcse, share)
    if tested.df:
        status = Status.MISFIT if pvalue < alpha else Status.NO_MISFIT
    else:
        status = Status.FITTED if tested.n_sums else Status.TOO_FEW_RECORDS
    few_draws = bool(tested.df and tested.ess < max(_LEAST_DRAWS, _DRAWS_PER_SUM * tested.df))
    borderline = abs(pvalue - alpha) < 2 * mcse
    return {
        "check": hypothesis.check,
        "variable": hypothesis.variable,
        "level": result.level,
        "pvalue": pvalue,
        "flagged": status is Status.MISFIT,
        "finding": wording.sentences(result, status, few_draws=few_draws, borderline=borderline),
        "kind": hypothesis.kind,
        "decides": True,
        "cutpoint": finding.cutpoint,
        "stratum": finding.stratum,
        "region": finding.region,
        "raw_pvalue": tested.pvalue,
        "mcse": mcse,
        "df": tested.df,
        "fitted_share": tested.fitted_share,
        "status": status.value,
        "few_draws": few_draws,
        "borderline": borderline,
    }


def validity_row(records: Records, level: str, impossible: Array) -> Row:
    """Return the row that reports the records whose responses the model calls impossible."""
    status = Status.MISFIT if impossible.any() else Status.NO_MISFIT
    return {
        "check": "validity",
        "variable": records.response,
        "level": level,
        "pvalue": float(status is Status.NO_MISFIT),
        "flagged": status is Status.MISFIT,
        "finding": wording.validity(records.obs[impossible]),
        "kind": "validity",
        "decides": True,
        "stratum": "",
        "region": {},
        "df": 0,
        "status": status.value,
        "few_draws": False,
        "borderline": False,
    }
