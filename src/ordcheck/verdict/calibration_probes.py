"""Tests of the residuals against the predictions themselves."""

from collections.abc import Iterator

import numpy as np

from ordcheck.fit import Records
from ordcheck.formula.expr import Array
from ordcheck.verdict.probe import Finding, Probe, Question
from ordcheck.verdict.scores import FIRST_CUTPOINT, Scores
from ordcheck.verdict.views import event, points

_KNOTS = (0.1, 0.5, 0.9)


def calibration_probes(records: Records, sample: Array) -> Iterator[Probe]:
    """Yield a test for each cutpoint, given predictions (draw, record, cutpoint) at a few draws."""
    for k in range(sample.shape[2]):
        yield _probe(records, k, sample[..., k])


def _probe(records: Records, k: int, sample: Array) -> Probe:
    knots = np.quantile(sample, _KNOTS)

    def bins(predicted: Array) -> Array:
        """Return overlapping bins: a record near an edge does not jump from draw to draw."""
        low, high = (
            ((predicted - knots[i]) / max(knots[i + 1] - knots[i], 1e-6)).clip(0, 1) for i in (0, 1)
        )
        return np.stack([1 - low, low - high, high])

    sizes = bins(sample).sum(axis=2).mean(axis=1).clip(1e-9)
    means = (bins(sample) * sample).sum(axis=2).mean(axis=1) / sizes

    def features(scores: Scores) -> Array:
        return bins(scores.cumulative[k])

    def detail(scores: Scores) -> Array:
        return np.einsum("bdi,di->db", features(scores), scores.observed[FIRST_CUTPOINT + k])

    def describe(sums: Array) -> Finding:
        worst = (np.abs(sums) / np.sqrt(sizes * means * (1 - means) + 1)).argmax()
        stratum = f"predictions near {100 * means[worst]:.0f}%"
        gap = points(sums[worst] / sizes[worst])
        text = f"among {stratum}, {event(records, k)} is {gap} frequent than predicted"
        return Finding(text, records.categories[k], stratum, {"predicted": (means[worst],) * 2})

    question = Question("calibration", "calibration", event(records, k), 1)
    return Probe(
        question, features, slice(FIRST_CUTPOINT + k, FIRST_CUTPOINT + k + 1), 3, detail, describe
    )
