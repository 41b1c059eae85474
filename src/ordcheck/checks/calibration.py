"""Tests of the residuals against the predictions themselves."""

from collections.abc import Iterator

import numpy as np

from ordcheck._typing import Array
from ordcheck.checks.cell_findings import event, points
from ordcheck.checks.residual_tests import BlockResiduals, ResidualTest
from ordcheck.checks.results import Finding, Hypothesis
from ordcheck.model.records import Records

_BANDS = 10  # of predicted probability, for saying where the misfit is
_LEAST_VARIANCE = 4  # like the five expected events that a chi-square test asks of a cell
# Features that move with the parameters bias a sum by about one record, at any sample size.
_SLACK = 2


def _bins(predicted: Array) -> Array:
    """Return weights for low, middle and high predictions, (bin, ...).

    They are smooth and fixed in advance: bins that followed the data would bias the sums.
    """
    rest = 1 - predicted
    return np.stack([rest**2, 4 * rest * predicted, predicted**2])


def calibration_tests(records: Records) -> Iterator[ResidualTest]:
    """Yield a test for each cutpoint."""
    return (_test(records, k) for k in range(len(records.categories) - 1))


def _test(records: Records, k: int) -> ResidualTest:
    def totals_by_band(residuals: BlockResiduals, _features: Array) -> Array:
        """Return the counts, predictions and residuals, (draw, 3, band)."""
        predicted = residuals.predicted[k]
        band = np.minimum(predicted * _BANDS, _BANDS - 1).astype(np.intp)
        cell = (band + _BANDS * np.arange(len(band))[:, None]).ravel()
        terms = None, predicted.ravel(), residuals.cumulative[k].ravel()
        sums = [np.bincount(cell, x, _BANDS * len(band)).reshape(-1, _BANDS) for x in terms]
        return np.stack(sums, axis=1)

    def describe(totals: Array) -> Finding:
        counts, predicted, residual = totals
        mean, gap = predicted / counts.clip(1e-9), residual / counts.clip(1e-9)
        worst = (np.abs(residual) / np.sqrt(counts * mean * (1 - mean) + 1)).argmax()
        stratum = f"predictions of {100 * worst // _BANDS}% to {100 * (worst + 1) // _BANDS}%"
        text = f"{event(records, k)} is {points(gap[worst])} frequent than predicted"
        region = {"predicted": (mean[worst], mean[worst])}
        return Finding(f"among {stratum}, {text}", records.categories[k], stratum, region)

    return ResidualTest(
        hypothesis=Hypothesis("calibration", "calibration", event(records, k), weight=1),
        residual=range(k, k + 1),
        features=lambda residuals: _bins(residuals.predicted[k]),
        least_variance=_LEAST_VARIANCE,
        slack=_SLACK,
        locate=totals_by_band,
        describe=describe,
    )
