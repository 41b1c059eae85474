"""Putting residuals by stratum into words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ordcheck._typing import Array
from ordcheck.checks.residual_tests import BlockResiduals
from ordcheck.checks.results import Finding
from ordcheck.diagnostics import strata
from ordcheck.diagnostics.cell_summary import SPARSE_COUNT
from ordcheck.model.partitions import count
from ordcheck.model.records import Records
from ordcheck.stats.residuals import at_or_below

_FEW_SUBJECTS = 10  # a finding about fewer may be about one or two people, so it says so


def event(records: Records, cutpoint: int) -> str:
    """Name the event Y <= k."""
    return f"{records.response} <= {strata.show(records.categories[cutpoint])}"


def points(difference: float) -> str:
    """Say how much more or less frequent something is."""
    return f"{100 * abs(difference):.1f} percentage points {'more' if difference > 0 else 'less'}"


class CellFindings:
    """Finds the cell of some strata in which the cumulative residuals stand out."""

    def __init__(self, records: Records, parts: Sequence[strata.Stratum]) -> None:
        self._records, self._parts = records, parts
        self._shape = tuple(len(part) for part in parts)
        self.cell = strata.cell_numbers(parts, len(records))
        rows = np.flatnonzero(self.cell >= 0)
        shape = int(np.prod(self._shape)), len(records)
        self.members = sparse.csr_array((np.ones(len(rows)), (self.cell[rows], rows)), shape)

    def sums(self, residuals: BlockResiduals, _features: Array) -> Array:
        """Return the residuals' sums, (draw, cutpoint, cell)."""
        n_cutpoints, n_draws, n_records = residuals.cumulative.shape
        totals = self.members @ residuals.cumulative.reshape(-1, n_records).T
        return totals.T.reshape(n_cutpoints, n_draws, -1).swapaxes(0, 1)

    def largest(self, sums: Array) -> Finding:
        """Describe the cell and cutpoint that stand out most."""
        z, observed, gap = self._standardised(sums)
        k, cell = np.unravel_index(np.abs(z).argmax(), z.shape)
        seen, expected = 100 * observed[k, cell], 100 * (observed - gap)[k, cell]
        return self._finding(
            k,
            cell,
            f"{event(self._records, int(k))} is {points(gap[k, cell])} frequent than predicted "
            f"({seen:.1f}% against {abs(expected):.1f}%)",
            (observed - gap)[k, cell],
        )

    def opposed(self, sums: Array) -> Finding:
        """Describe the cell whose low and high cutpoints disagree most."""
        z, observed, gap = self._standardised(sums)
        cell = np.ptp(z, axis=0).argmax()
        low, high = sorted([z[:, cell].argmin(), z[:, cell].argmax()])
        ends = [f"{event(self._records, int(k))} is {points(gap[k, cell])}" for k in (low, high)]
        shape = "wider" if z[low, cell] > z[high, cell] else "narrower"
        k = max(low, high, key=lambda k: abs(z[k, cell]))
        opposite = gap[low, cell] * gap[high, cell] < 0
        lead = f"responses spread {shape} than predicted" if opposite else "the cutpoints disagree"
        text = f"{lead}: {ends[0]} frequent, and {ends[1]}"
        return self._finding(k, cell, text, (observed - gap)[k, cell])

    def _standardised(self, sums: Array) -> tuple[Array, Array, Array]:
        """Return a rough z, the observed share, and its excess, each (cutpoint, cell)."""
        size = self.members.sum(axis=1).clip(1)
        below = at_or_below(self._records.y, range(len(sums)))
        observed, gap = (self.members @ below).T / size, sums / size
        p = observed - gap
        return sums / np.sqrt(size * (p * (1 - p)).clip(0) + 1), observed, gap

    def _finding(self, cutpoint: Any, cell: Any, text: str, predicted: float) -> Finding:
        places = list(zip(self._parts, map(int, np.unravel_index(cell, self._shape)), strict=True))
        stratum = " and ".join(part.describe(i) for part, i in places)
        region = {part.name: part.ends(i) for part, i in places}
        inside = self.cell == cell
        support = int(inside.sum()), count(self._records.subject[inside])
        few = (
            support[0] * min(predicted, 1 - predicted) < SPARSE_COUNT or support[1] < _FEW_SUBJECTS
        )
        label = self._records.categories[cutpoint]
        where = f"at {stratum}" if self.members.shape[0] > 1 else "over all records"
        return Finding(f"{where}, {text}", label, stratum, region, support if few else None)
