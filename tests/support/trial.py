"""A small longitudinal data set whose row order and labels give nothing away."""

import numpy as np
import pandas as pd
import pymc as pm


class Trial:
    """Records of a two-arm trial, each column an array; subject `i` has `visits[i]` records.

    Labels are not in sorted order and rows are shuffled, so code that matches subjects by
    position or by first appearance gets wrong numbers.
    """

    def __init__(self, visits=(4, 3, 4, 2, 4, 1, 4), *, k=4, shuffle=True, seed=0, prefix="P"):
        rng = np.random.default_rng(seed)
        pairs = np.array([(i, j) for i, count in enumerate(visits) for j in range(count)])
        self.who, self.visit = (rng.permutation(pairs) if shuffle else pairs).T
        self.n, self.n_subjects, self.n_visits = len(pairs), len(visits), max(visits)
        self.labels = np.array([f"{prefix}{i + 101}" for i in rng.permutation(self.n_subjects)])
        self.subject_arm = np.arange(self.n_subjects) % 2
        self.subject_age = rng.normal(size=self.n_subjects)
        self.arm, self.age = self.subject_arm[self.who], self.subject_age[self.who]
        self.t = 0.4 * self.visit
        self.dose = 5.0 * self.arm * (1 + self.who % 3)
        self.x = rng.normal(2, 1, self.n)
        self.y = rng.permutation(np.resize(np.arange(k), self.n))

    def table(self, **columns):
        """Return a new table of the records, with `columns` added or replaced."""
        own = {name: getattr(self, name) for name in ("y", "t", "arm", "age", "dose", "x")}
        return pd.DataFrame({"patient": self.labels[self.who]} | own | columns)

    def model(self, **coords):
        """Return an empty model that has the dims `patient` and `row`."""
        return pm.Model(coords={"patient": self.labels, "row": np.arange(self.n)} | coords)

    @property
    def rank(self):
        """Each record's subject, numbered by sorted label."""
        return np.argsort(np.argsort(self.labels))[self.who]

    @property
    def previous_row(self):
        """The row of the same subject's previous visit, or -1."""
        rows = {pair: i for i, pair in enumerate(zip(self.who, self.visit, strict=True))}
        return np.array([rows.get((who, visit - 1), -1) for who, visit in rows])
