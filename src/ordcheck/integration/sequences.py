"""The order in which a subject's records are conditioned on."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ordcheck.fit import Fit, Population
from ordcheck.formula.expr import Array, record_inputs
from ordcheck.integration.kernels.filtering import NEW_OCCASION, NEW_VISIT, SAME_VISIT
from ordcheck.integration.randomness import Randomness
from ordcheck.partitions import codes, first_of_each, joint_codes, visit_numbers


class Sequences:
    """Each subject's records in order, and which subjects repeat another's."""

    def __init__(self, fit: Fit, population: Population, *, leave_out: bool) -> None:
        records, size = fit.records, len(fit.records)
        occasion = np.zeros(size, int) if population.occasion is None else population.occasion
        times = occasion if records.times is None else records.times
        self.leave_out, self.y, self.subject = leave_out, records.y, records.subject
        self.n_categories = len(records.categories)
        rank = Randomness.of(fit, 0).record_rank
        self.order = np.lexsort([rank, times, records.subject])
        self.visit = np.arange(size) if leave_out else visit_numbers(records.subject, times)[0]
        """Records of one visit do not see each other."""
        self.steps = self._steps(occasion)
        kind = joint_codes([occasion, *record_inputs(population.expressions).values()], size)
        self.twin, twin_record = self._twins(joint_codes([kind, records.y, self.steps], size))
        # Subjects' rules differ, and with their responses. Left alone, that would part equal
        # predictions by the very response that they predict, and mislead any ranking of them.
        question, by_rank = self._questions(kind), np.argsort(rank)
        self.source = twin_record[by_rank[first_of_each(question[by_rank])[question]]]
        """For each record, the one whose computed prediction it takes."""

    def of(self, subjects: Array) -> Array:
        """Return some subjects' records, in order."""
        return self.order[np.isin(self.subject[self.order], subjects)]

    def _steps(self, occasion: Array) -> Array:
        """Say how each record follows the one before it."""
        changes = [
            np.diff(x[self.order], prepend=-1) != 0 for x in (self.subject, occasion, self.visit)
        ]
        steps = np.empty(len(self.order), dtype=np.intp)
        steps[self.order] = np.select(changes, [NEW_VISIT, NEW_OCCASION, NEW_VISIT], SAME_VISIT)
        return steps

    def _questions(self, kind: Array) -> Array:
        """Return numbers that are equal for records with equal inputs and equal records to see."""
        order, subject = self.order, self.subject[self.order]
        marks = pd.util.hash_array(joint_codes([kind, self.y], len(kind)) + 1)[order]
        before = np.append(marks.cumsum() - marks, marks.sum())  # sums of marks stand for sets
        starts = np.append(first_of_each(subject), len(order))
        if self.leave_out:
            seen = before[starts[subject + 1]] - marks
        else:
            seen = before[first_of_each(self.visit[order])[self.visit[order]]]
        return joint_codes([kind, (seen - before[starts[subject]])[np.argsort(order)]], len(kind))

    def _twins(self, pattern: Array) -> tuple[Array, Array]:
        """Return, for each subject and record, the first with the same design and responses."""
        order, subject = self.order, self.subject[self.order]
        starts = first_of_each(subject)
        histories = codes(pd.Series([x.tobytes() for x in np.split(pattern[order], starts[1:])]))
        twin = first_of_each(histories)[histories]
        twin_record = np.empty(len(order), dtype=np.intp)
        twin_record[order] = order[np.arange(len(order)) + (starts[twin] - starts)[subject]]
        return twin, twin_record
