"""The lagged inputs of rows whose earlier responses are not known."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ordcheck._typing import Array
from ordcheck.errors import OrdcheckError, listing
from ordcheck.fit import Fit
from ordcheck.model import expressions as expr
from ordcheck.model.design import Input
from ordcheck.model.formula import Formula
from ordcheck.model.partitions import count
from ordcheck.model.population import Population
from ordcheck.model.records import Records
from ordcheck.readers.new_records import from_responses, has_new_gaps
from ordcheck.readers.scenarios.rows import lag_columns
from ordcheck.readers.sources import InputMaker


@dataclass(frozen=True)
class Lags:
    """How each row gets its lagged inputs."""

    is_stated: Array
    """By its own columns."""
    is_baseline: Array
    """It needs none, as its response is only the state that its series starts from."""
    is_summed: bool
    """Whether later rows follow from every response that the earlier ones could have had."""

    @classmethod
    def of(cls, fit: Fit, records: Records, is_given: Array, *, sees_responses: bool) -> Lags:
        """Read the starting states, given which responses are known and whether they count."""
        columns = [name for name in lag_columns(fit.design) if name in records.table]
        is_stated = records.table[columns].notna().all(axis=1).to_numpy() & bool(columns)
        is_first = records.previous < 0
        is_summed = not (sees_responses and is_stated.all())

        is_open = is_first & ~is_stated
        is_usual = _starts_as_fitted(fit, records)
        goes_on = np.isin(records.series, records.series[is_given & ~is_first])
        is_baseline = is_open & is_given & ~(is_usual & (sees_responses | goes_on))
        if (is_unknown := is_open & ~is_baseline & ~is_usual).any():
            raise OrdcheckError(
                f"Rows {listing(records.obs[is_unknown], 4)} need the state that they start from. "
                f"Give {listing(fit.design.lagged)} in each subject's first row, and leave it "
                "missing in the later ones; the subject's column says which rows belong together."
            )
        return cls(is_stated & is_first if is_summed else is_stated, is_baseline, is_summed)

    def values(
        self, found: Input, fitted: Records, records: Records, others: Mapping[Input, Array]
    ) -> Array:
        """Return a lagged input; where histories are summed over, it only holds their place."""
        if self.is_summed and _may_hide_fading(found, fitted) and has_new_gaps(fitted, records):
            raise OrdcheckError(
                f"All fitted visits were equally far apart, so {found.name} may depend on the gap "
                "in a way that did not show. Keep that spacing, or give the model the previous "
                "response itself."
            )
        made = from_responses(found, records, others)
        if self.is_stated.any():
            made[self.is_stated] = InputMaker(records.only(self.is_stated))(found)
        return np.where(self.is_baseline, found.values[0], made)

    def with_baselines(self, template: Population, y: Array) -> tuple[Population, list[Input]]:
        """Make the baseline rows' responses certain; also return the input that holds them."""
        if not self.is_baseline.any():
            return template, []
        codes = np.where(self.is_baseline, y, -1.0)
        baseline = expr.data(codes, "baseline response")
        is_known = expr.apply(np.greater_equal, baseline, 0)
        cumulative = [
            expr.apply(np.where, is_known, expr.apply(np.heaviside, -baseline + k, 1), modelled)
            for k, modelled in enumerate(template.formula.cumulative)
        ]
        certain = replace(template, formula=Formula.from_cumulative(cumulative))
        return certain, [Input(baseline, codes, "")]


def _starts_as_fitted(fit: Fit, records: Records) -> Array:
    """Tell which rows are where every fitted series began, if all had the same inputs there."""
    fitted = fit.records
    starts = [found.start for found in fit.design.inputs if found.is_lagged]
    if np.isnan(starts).any() or not (records.time and fitted.time):
        return np.zeros(len(records), bool)
    first_times = fitted.table[fitted.time][fitted.previous < 0]
    if count(first_times) > 1:
        return np.full(len(records), bool(records.subjects.name))
    return records.table[records.time].isin(first_times).to_numpy()


def _may_hide_fading(found: Input, fitted: Records) -> bool:
    return bool(fitted.time and len(fitted.gaps) and (found.values % 1).any())
