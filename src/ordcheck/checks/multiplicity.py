"""Sharing the false-alarm rate among the tests."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ordcheck.checks.results import Hypothesis, TestResult

# More goes to the faults that are common and hard to see. The shares were set by simulation; see
# docs/error-rates.md.
_SHARES = {
    "calibration": 0.10,
    "time": 0.22,
    "covariate": 0.14,
    "proportional odds": 0.32,
    "dependence": 0.14,
    "effects": 0.08,
}


def shares_of_alpha(results: Sequence[TestResult]) -> list[float]:
    """Share alpha among the kinds of test, and then within each by the hypotheses' weights.

    A test without power takes nothing from the others; its p-value is 1 at any share.
    """
    kind_weights = defaultdict[str, float](float)
    for result in results:
        if result.chi_square.df:
            kind_weights[result.hypothesis.kind] += result.hypothesis.weight
    all_kinds = sum(_SHARES[kind] for kind in kind_weights)

    def share(hypothesis: Hypothesis) -> float:
        of_kind = _SHARES[hypothesis.kind] / all_kinds
        return of_kind * hypothesis.weight / kind_weights[hypothesis.kind]

    return [share(result.hypothesis) if result.chi_square.df else 1.0 for result in results]


def sidak(raw: float, raw_mcse: float, share: float) -> tuple[float, float]:
    """Return the adjusted p-value 1 - (1 - raw)^(1 / share), and its Monte Carlo error."""
    if raw >= 1:
        return 1.0, 0.0
    pvalue = float(-np.expm1(np.log1p(-raw) / share))
    derivative = (1 - pvalue) / (1 - raw) / share
    return pvalue, derivative * raw_mcse
