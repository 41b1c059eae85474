"""The test of how often responses fall, stay and rise from one visit to the next."""

from __future__ import annotations

import numpy as np

from ordcheck._typing import Array
from ordcheck.checks.predicted import Predicted
from ordcheck.checks.residual_tests import ResidualTest
from ordcheck.checks.results import Finding, Hypothesis
from ordcheck.diagnostics.pairs import CHANGES, Transitions, changes
from ordcheck.fit import Fit
from ordcheck.stats.table_sums import weigh

_LEAST_VARIANCE = 4  # as for calibration
_WORDS = {"lower": "lower than", "same": "the same as", "higher": "higher than"}


def transition_test(fit: Fit) -> ResidualTest:
    """Test the numbers of responses below, at and above the previous one."""
    records = fit.records
    previous = Transitions(fit, np.zeros(len(records), int), 1).previous(records.y)
    table = np.einsum("aj,akc->ckj", previous, changes(len(records.categories)))[:, :, None]
    observed = table[:, records.y, 0, np.arange(len(records))].sum(axis=1)
    total = observed.sum()

    def expected_counts(predicted: Predicted) -> Array:
        return weigh(table, predicted.p).sum(axis=-1).T

    def describe(expected: Array, _sums: Array) -> Finding:
        # On the root scale a count's noise is constant, so that "never" stands out as it should.
        gaps = np.arcsin(np.sqrt([observed, expected] / max(total, 1)).clip(max=1))
        worst = int(np.abs(gaps[0] - gaps[1]).argmax())
        text = (
            f"{observed[worst]:.0f} of {total:.0f} responses are {_WORDS[CHANGES[worst]]} the one "
            f"before, where {expected[worst]:.0f} are predicted"
        )
        advice = _advice(CHANGES[worst], observed[worst], bool(fit.design.lagged))
        gap = (observed - expected)[worst] / max(total, 1)
        return Finding(text, "transitions", advice, stratum=CHANGES[worst], gap=gap)

    return ResidualTest(
        hypothesis=Hypothesis("transitions", "transitions", records.response, weight=1),
        residual=lambda _: table,
        least_variance=_LEAST_VARIANCE,
        locate=expected_counts,
        describe=describe,
    )


def _advice(change: str, count: float, has_lag: bool) -> str:
    if not count and change != "same":
        return (
            f"Responses never move {'up' if change == 'higher' else 'down'}: model each one given "
            "the previous one (a Markov element), with that move ruled out or rare."
        )
    if has_lag:
        return "Give each previous response its own cutpoints, or its own chance of being repeated."
    return "Let each response depend on the previous one (a Markov element), or tend to repeat it."
