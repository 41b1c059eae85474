"""The rows of a report, with the false-alarm rate shared among them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ordcheck.errors import listing
from ordcheck.fit import Records
from ordcheck.formula.expr import Array
from ordcheck.verdict import wording
from ordcheck.verdict.probe import Answer

_SHARES = {
    "calibration": 0.10,
    "time": 0.22,
    "covariate": 0.14,
    "proportional odds": 0.32,
    "dependence": 0.14,
    "effects": 0.08,
}


def rows(answers: Sequence[Answer], alpha: float) -> list[dict[str, Any]]:
    """Share alpha among the kinds of test, and then within each, leaving out the powerless."""
    weights = defaultdict[str, float](float)
    for a in answers:
        weights[a.question.kind] += a.question.weight * bool(a.outcome.df)
    whole = sum(_SHARES[kind] for kind, weight in weights.items() if weight)

    def share(a: Answer) -> float:
        kind = a.question.kind
        return _SHARES[kind] / whole * a.question.weight / weights[kind] if a.outcome.df else 1.0

    return [row(a, share(a), alpha) for a in answers]


def row(a: Answer, share: float, alpha: float) -> dict[str, Any]:
    """Adjust a p-value for its share of alpha, as Sidak does."""
    raw = a.outcome.pvalue
    pvalue = float(-np.expm1(np.log1p(-raw) / share)) if raw < 1 else 1.0
    mcse = a.outcome.mcse * (1 - pvalue) / (1 - raw) / share if raw < 1 else 0.0
    return {
        "check": a.question.check,
        "variable": a.question.variable,
        "level": a.level,
        "pvalue": pvalue,
        "flagged": pvalue < alpha,
        "finding": wording.sentence(a, pvalue, mcse, alpha),
        "kind": a.question.kind,
        "decides": True,
        "cutpoint": a.finding.cutpoint,
        "stratum": a.finding.stratum,
        "region": a.finding.region,
        "raw_pvalue": raw,
        "mcse": mcse,
        "df": a.outcome.df,
        "fitted_share": a.outcome.fitted_share,
    }


def validity_row(records: Records, level: str, zeros: Array) -> dict[str, Any]:
    """Return the row that reports the records whose responses the model calls impossible."""
    finding = "The probabilities are ordered, finite and positive for every response."
    if zeros.any():
        finding = (
            f"The responses of {np.count_nonzero(zeros)} records have a probability of zero, or "
            f"all but zero: rows {listing(records.obs[zeros])}."
        )
    return {
        "check": "validity",
        "variable": records.response,
        "level": level,
        "pvalue": float(not zeros.any()),
        "flagged": bool(zeros.any()),
        "finding": finding,
        "kind": "validity",
        "decides": True,
        "stratum": "",
        "region": {},
        "df": 0,
    }
