"""Tests of the residuals against time and covariates.

The hypotheses' weights favour tests of few sums, which have most power against the usual faults.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ordcheck._typing import Array
from ordcheck.checks.cell_findings import CellFindings
from ordcheck.checks.predicted import AtCutpoints, location, spread, tested_cutpoints
from ordcheck.checks.residual_tests import ResidualTest
from ordcheck.checks.results import Hypothesis
from ordcheck.checks.variables import Variable, bounded, dummies, unlearnt
from ordcheck.diagnostics.cell_summary import SPARSE_COUNT
from ordcheck.model.records import Records
from ordcheck.stats.visits import Visits

_MAX_GROUPS = 4  # a covariate with so few values is taken for arms
# A location residual has a variance of up to 1/3, and a spread residual of up to 1/5. A sum needs
# a few records' worth.
_LEAST_LOCATION_VARIANCE, _LEAST_SPREAD_VARIANCE = 1.0, 0.5


@dataclass(frozen=True)
class _Topic:
    """The cells that some tests point to, and the repair if responses are shifted there."""

    records: Records
    learnt_from: Visits | None
    cells: CellFindings
    name: str
    cause: str
    advice: str

    def shift_test(self, hypothesis: Hypothesis, features: Array) -> ResidualTest:
        """Test whether the responses are higher or lower than predicted, along some features."""
        return ResidualTest(
            hypothesis=hypothesis,
            residual=location,
            features=unlearnt(features, self.learnt_from),
            least_variance=_LEAST_LOCATION_VARIANCE,
            locate=self.cells.sums,
            describe=lambda sums, _: replace(
                self.cells.largest(sums), cause=self.cause, advice=self.advice
            ),
        )

    def cell_test(self, hypothesis: Hypothesis, variable: Variable) -> ResidualTest:
        """Test every cell at every cutpoint; leaving out a sparse one merges its two categories."""
        return replace(
            self.shift_test(hypothesis, variable.trend),
            residual=AtCutpoints(tested_cutpoints(self.records)),
            features=dummies(variable.stratum),
            least_variance=SPARSE_COUNT,
        )

    def spread_test(self, hypothesis: Hypothesis, features: Array) -> ResidualTest:
        """Test whether they spread wider or narrower, which proportional odds do not allow."""
        cause = f"non-proportional odds in {self.name}"
        advice = f"Let the effect of {self.name} differ between cutpoints, or change the scale."
        return ResidualTest(
            hypothesis=hypothesis,
            residual=spread,
            features=bounded(features),
            least_variance=_LEAST_SPREAD_VARIANCE,
            locate=self.cells.sums,
            describe=lambda sums, _: replace(self.cells.opposed(sums), cause=cause, advice=advice),
        )


def overall_test(records: Records, learnt_from: Visits | None) -> ResidualTest:
    """Test for a shift of all responses, which only records new to the posterior can show."""
    advice = "Shift the cutpoints for these subjects, or find the covariate that sets them apart."
    topic = _Topic(records, learnt_from, CellFindings(records, []), "", "overall level", advice)
    hypothesis = Hypothesis("calibration in the large", "calibration", records.response, weight=10)
    return topic.shift_test(hypothesis, np.ones((1, len(records))))


def time_tests(records: Records, learnt_from: Visits | None) -> Iterator[ResidualTest]:
    """Yield the tests by time, first that of every cell.

    `learnt_from` is given if the predictions learn from earlier visits; see `unlearnt`.
    """
    time = Variable.of(records, name := str(records.time))
    if len(time.stratum) < 2:
        return
    advice = f"Give the course in {name} another shape, such as a curve or a term for each visit."
    cells = CellFindings(records, [time.stratum])
    topic = _Topic(records, learnt_from, cells, name, "time course", advice)
    yield topic.cell_test(Hypothesis("residuals by time and cutpoint", "time", name, 1), time)
    yield topic.shift_test(Hypothesis("residuals by time", "time", name, 3), time.curve)
    if len(records.categories) > 2:
        yield topic.spread_test(Hypothesis("proportional odds", "proportional odds", name, 1), time.trend)


def covariate_tests(
    records: Records, name: str, learnt_from: Visits | None, *, in_model: bool
) -> Iterator[ResidualTest]:
    """Yield the tests by a column, by itself and over time."""
    variable = Variable.of(records, name)
    if len(variable.stratum) < 2:
        return

    def hypothesis(check: str, kind: str, weight: float) -> Hypothesis:
        return Hypothesis(check, kind, name, weight, "" if in_model else "by")

    if in_model:
        cause, advice = f"effect of {name}", f"Give the effect of {name} another shape."
    else:
        cause, advice = f"omitted {name}", f"Add {name} to the model."
    topic = _Topic(records, learnt_from, CellFindings(records, [variable.stratum]), name, cause, advice)
    if in_model:
        yield topic.shift_test(hypothesis("residuals by covariate", "covariate", 3), variable.curve)
    else:  # the trend is by far the likeliest fault, and is not diluted by the curvature
        yield topic.shift_test(hypothesis("residuals by covariate", "covariate", 16), variable.trend)
        if len(variable.curvature):
            yield topic.shift_test(hypothesis("curvature by covariate", "covariate", 1), variable.curvature)
    yield topic.cell_test(hypothesis("residuals by covariate and cutpoint", "covariate", 1), variable)
    if len(records.categories) > 2:
        weight = 6 if in_model else 1
        yield topic.spread_test(hypothesis("proportional odds", "proportional odds", weight), variable.trend)
    if records.time:
        yield from _over_time(topic, variable, in_model)


def _over_time(alone: _Topic, variable: Variable, in_model: bool) -> Iterator[ResidualTest]:
    records, name = alone.records, variable.name
    time = Variable.of(records, str(records.time))
    if len(time.stratum) < 2:
        return
    both, is_arm = f"{time.name}, {name}", records.column(name).nunique() <= _MAX_GROUPS
    topic = replace(
        alone,
        cells=CellFindings(records, [time.stratum, variable.stratum]),
        cause=f"effect of {name} over {time.name}",
        advice=f"Let the effect of {name} change with {time.name}: a delay, a loss of effect, or an "
        "interaction.",
    )
    contrasts = variable.contrasts if is_arm else variable.trend
    curves = (time.curve[:, None] * contrasts).reshape(-1, len(records))
    family = "over time" if in_model else "by"
    yield topic.shift_test(Hypothesis("residuals by time and group", "time", both, 1, family), curves)
    if is_arm and in_model and len(records.categories) > 2:
        check = "proportional odds by time and group"
        yield topic.spread_test(Hypothesis(check, "proportional odds", both, 0.5), time.trend * contrasts)
