"""Tests of the residuals against the predictions themselves."""

from collections.abc import Iterator

import numpy as np

from ordcheck._typing import Array
from ordcheck.checks.cell_findings import event, points
from ordcheck.checks.predicted import AtCutpoints, Predicted, tested_cutpoints
from ordcheck.checks.residual_tests import ResidualTest
from ordcheck.checks.results import Finding, Hypothesis
from ordcheck.diagnostics.calibration import DEFAULT_PREDICTION_BINS
from ordcheck.model.records import Records
from ordcheck.stats.binning import cell_totals, prediction_bins
from ordcheck.stats.residuals import at_or_below

_LEAST_VARIANCE = 4  # like the five expected events that a chi-square test asks of a cell
# By Stein's identity, weights that move with the draws bias a sum by their slope in the log odds
# for each parameter. This is the slope of a typical probability.
_BIAS_PER_PARAMETER = 0.2


def _bins(predicted: Array) -> Array:
    """Return weights for low, middle and high predictions, (bin, ...).

    They are smooth and fixed in advance: bins that followed the data would bias the sums.
    """
    rest = 1 - predicted
    return np.stack([rest**2, 4 * rest * predicted, predicted**2])


def calibration_tests(records: Records, n_moving: int) -> Iterator[ResidualTest]:
    """Yield a test for each cutpoint, given how many parameters move its weights between draws."""
    slack = (_BIAS_PER_PARAMETER * n_moving) ** 2
    return (_test(records, k, slack) for k in tested_cutpoints(records))


def _test(records: Records, k: int, slack: float) -> ResidualTest:
    outcomes = at_or_below(range(len(records.categories)), [k])

    def means_by_bin(predicted: Predicted) -> Array:
        """Return whether a bin is filled, and its count, prediction and gap, as it is plotted."""
        cumulative = predicted.cumulative[k, ..., None]
        bins = prediction_bins(cumulative, DEFAULT_PREDICTION_BINS)
        counts, expected, (seen,) = cell_totals(
            bins, DEFAULT_PREDICTION_BINS, cumulative, outcomes, [predicted.y]
        )
        means = expected / counts.clip(1), (seen - expected) / counts.clip(1)
        return np.concatenate([counts > 0, counts, *means], axis=1)

    def describe(means: Array, _sums: Array) -> Finding:
        share_filled, counts = means[:2]
        predicted, gap = means[2:] / share_filled.clip(1e-9)
        z = counts * np.abs(gap) / np.sqrt(counts * predicted * (1 - predicted) + 1)
        worst = z.argmax()
        stratum = f"predictions near {predicted[worst]:.0%}"
        return Finding(
            f"among {stratum}, {event(records, k)} is {points(gap[worst])} frequent than predicted",
            cause="calibration",
            advice="Try another link, or let the predictor act differently at this cutpoint.",
            cutpoint=records.categories[k],
            stratum=stratum,
            region={"predicted": (predicted[worst], predicted[worst])},
            gap=gap[worst],
        )

    return ResidualTest(
        hypothesis=Hypothesis("calibration", "calibration", event(records, k), weight=1),
        residual=AtCutpoints((k,)),
        features=lambda predicted: _bins(predicted.cumulative[k]),
        least_variance=_LEAST_VARIANCE,
        slack=slack,
        noise=0.2,
        locate=means_by_bin,
        describe=describe,
    )
