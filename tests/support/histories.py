"""Trials with Markov elements and dropout, and their true levels by listing every history."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy import special

import ordcheck as oc
from support.cohort import draws_of

CUTS, SD, NONE = np.array([-0.7, 0.9]), 1.3, -1
Z = np.linspace(-7, 7, 71)
WEIGHTS = special.softmax(-(Z**2) / 2)


def schedule(subjects=80, visits=4, items=1, *, jitter=0.0, seed=0):
    """Return planned records, sorted by patient, time and item."""
    who, visit, item = np.indices((subjects, visits, items)).reshape(3, -1)
    gaps = (1 + np.arange(visits)) / 2 + jitter * np.random.default_rng(seed).random(
        (subjects, visits)
    )
    times = gaps.cumsum(axis=1) - gaps[:, :1]
    columns = {"patient": who, "t": times[who, visit], "gap": gaps[who, visit], "arm": who % 2}
    return pd.DataFrame(columns | {"visit": visit, "item": item})


def with_lags(table):
    """Add each item's `previous` and `first` response, which are `NONE` at its first record."""
    series = table.sort_values("t").groupby(["patient", "item"]).y
    previous = series.shift(fill_value=NONE)
    return table.assign(
        previous=previous, first=series.transform("first").where(previous != NONE, NONE)
    )


def simulated(table, shift, seed=0):
    """Add responses with the predictor b + shift(rows), where the rows have their lags."""
    rng = np.random.default_rng(seed)
    latent = rng.normal(0, SD, table.patient.max() + 1)[table.patient] + rng.logistic(
        size=len(table)
    )
    table = table.assign(y=0)
    for _ in range(table.visit.max() + 1):  # each pass settles one more visit
        table = table.assign(y=np.digitize(latent + shift(with_lags(table)), CUTS))
    return with_lags(table)


def until_leaving(table, chance, seed=1):
    """Let subjects leave after a visit, if any of its records makes them; `left` marks that."""
    fires = np.random.default_rng(seed).random(len(table)) < chance
    exits = (
        table.visit.where(fires & (table.visit < table.visit.max()))
        .groupby(table.patient)
        .transform("min")
    )
    return table.assign(left=table.visit == exits)[~(table.visit > exits)].reset_index(drop=True)


def read(table, predictor, draws=2, **keywords):
    """Return the fit of b + predictor(v), whose every draw is the truth."""
    b = "patient", np.zeros(table.patient.max() + 1)
    idata = draws_of(shape=(1, draws), cutpoints=("cut", CUTS), sd=SD, b=b)
    own = {"response": "y", "subject": "patient", "time": "t", "random_effects": {"b": "sd"}}
    return oc.from_arviz(
        idata, data=table, predictor=lambda v: v.b + predictor(v), **own | keywords
    )


def computed(fit, level, **options):
    return oc.cumulative_probabilities(fit, level=level, **options)[0, 0].to_numpy()


@dataclass
class Histories:
    """Every set of responses that one subject's records could have had."""

    rows: pd.DataFrame
    y: np.ndarray
    """(history, record)."""
    joint: np.ndarray
    """The probability of each node and history."""

    @classmethod
    def of(cls, rows, shift, effects=None, weights=WEIGHTS, absorbing=None):
        """`effects` is (node, record); after an `absorbing` category the response stays there."""
        y = np.array(list(product(range(len(CUTS) + 1), repeat=len(rows))))
        copies = rows.iloc[np.tile(np.arange(len(rows)), len(y))].reset_index(drop=True)
        copies = with_lags(copies.assign(patient=np.arange(len(y)).repeat(len(rows)), y=y.ravel()))
        effects = SD * Z[:, None] if effects is None else effects
        eta = effects[:, None] + np.reshape(np.asarray(shift(copies), float), y.shape)
        ends = np.r_[-np.inf, CUTS, np.inf]
        p = special.expit(ends[y + 1] - eta) - special.expit(ends[y] - eta)
        p = np.where(copies.previous.to_numpy().reshape(y.shape) == absorbing, y == absorbing, p)
        return cls(rows, y, weights[:, None] * p.prod(axis=-1))

    def given(self, evidence):
        """Return P(Y <= k), given a weight (node, history) for each record."""
        below = self.y[..., None] <= np.arange(len(CUTS))
        masses = [(self.joint * weight).sum(axis=0) for weight in evidence]
        return np.array([mass @ below[:, i] / mass.sum() for i, mass in enumerate(masses)])

    def marginal(self):
        return self.given(np.ones(len(self.rows)))

    def held_out(self):
        differs = self.y != self.rows.y.to_numpy()
        return self.given((differs.sum(axis=1, keepdims=True) == differs).T)

    def on_study(self, staying, sees_responses=False):
        """`staying` broadcasts to (node, history, record)."""
        factors = staying * (
            self.y == self.rows.y.to_numpy() if sees_responses else np.ones(self.y.shape)
        )
        t = self.rows.t.to_numpy()
        return self.given([factors[..., t < now].prod(axis=-1) for now in t])


def assert_subjects(actual, table, truth, atol, subjects=(0, 1, 2, 3)):
    """Compare some subjects' rows of a result with `truth(rows)`."""
    for subject in subjects:
        own = (table.patient == subject).to_numpy()
        np.testing.assert_allclose(actual[own], truth(table[own]), rtol=0, atol=atol)
