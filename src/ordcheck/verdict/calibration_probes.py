"""Tests of the residuals against the predictions themselves."""

from collections.abc import Iterator

import numpy as np

from ordcheck.fit import Records
from ordcheck.formula.expr import Array
from ordcheck.verdict.probe import Finding, Probe, Question
from ordcheck.verdict.scores import FIRST_CUTPOINT, Scores
from ordcheck.verdict.views import event, points

_BANDS = 10  # of predicted probability, for saying where the misfit is
_LEAST_VARIANCE = 4
# Features that move with the parameters bias a sum by about one record, at any sample size.
_SLACK = 2


def _bins(predicted: Array) -> Array:
    """Return weights for low, middle and high predictions, (bin, ...).

    They are smooth and fixed in advance: bins that followed the data would bias the sums.
    """
    rest = 1 - predicted
    return np.stack([rest**2, 4 * rest * predicted, predicted**2])


def calibration_probes(records: Records) -> Iterator[Probe]:
    """Yield a test for each cutpoint."""
    return (_probe(records, k) for k in range(len(records.categories) - 1))


def _probe(records: Records, k: int) -> Probe:
    which = FIRST_CUTPOINT + k

    def features(scores: Scores) -> Array:
        return _bins(scores.cumulative[k])

    def detail(scores: Scores, _features: Array) -> Array:
        predicted = scores.cumulative[k]
        band = np.minimum(predicted * _BANDS, _BANDS - 1).astype(np.intp)
        cell = (band + _BANDS * np.arange(len(band))[:, None]).ravel()
        terms = None, predicted.ravel(), scores.observed[which].ravel()
        sums = [np.bincount(cell, x, _BANDS * len(band)).reshape(-1, _BANDS) for x in terms]
        return np.stack(sums, axis=1)

    def describe(sums: Array) -> Finding:
        mean, gap = sums[1:] / sums[0].clip(1e-9)
        worst = (np.abs(sums[2]) / np.sqrt(sums[0] * mean * (1 - mean) + 1)).argmax()
        stratum = f"predictions of {100 * worst // _BANDS}% to {100 * (worst + 1) // _BANDS}%"
        text = f"{event(records, k)} is {points(gap[worst])} frequent than predicted"
        region = {"predicted": (mean[worst], mean[worst])}
        return Finding(f"among {stratum}, {text}", records.categories[k], stratum, region)

    question = Question("calibration", "calibration", event(records, k), 1)
    return Probe(
        question, features, slice(which, which + 1), _LEAST_VARIANCE, detail, describe, _SLACK
    )
