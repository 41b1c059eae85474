"""Models in which the previous response predicts the next, and their true marginal."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from support import truth
from support.specimen import Specimen
from support.trial import Trial
from support.zoo.parts import intercepts, observe

VISITS = (5, 4, 5, 3, 5, 5, 2, 5, 4, 5, 1, 5)
SHUFFLED, SORTED = Trial(VISITS), Trial(VISITS, shuffle=False)

# Columns made from the previous response, which is -1 at a subject's first visit.
CODINGS = {
    "score": lambda lag, d: [np.maximum(lag, 0)],
    "score_from_one": lambda lag, d: [lag + 1],
    "centred_and_scaled": lambda lag, d: [np.where(lag < 0, 0, (lag - 1.5) / 1.1)],
    "indicator": lambda lag, d: [lag >= 2],
    "dummies": lambda lag, d: [lag == 1, lag == 2, lag == 3],
    "baseline_at_first_visit": lambda lag, d: [np.where(lag < 0, d.who % 4, lag)],
    "decaying_with_time": lambda lag, d: [(lag + 1) * np.exp(-d.t)],
    "in_one_arm": lambda lag, d: [(lag + 1) * d.arm],
}


def previous_response(d):
    return np.where(d.previous_row < 0, -1, d.y[d.previous_row])


class Markov(Specimen):
    """A specimen whose predictor is the subject's effect plus `carried(p, lag)`."""

    def __init__(self, d, model, carried, typical=None, **keywords):
        self.d, self.carried = d, carried
        super().__init__(model, self.given(previous_response(d)), typical, **keywords)

    def given(self, lag):
        def formula(p, b):
            eta = b.normal("frailty", self.d.who, p.omega) + self.carried(p, lag)
            return truth.cumulative(p.cuts, eta)

        return formula

    def summed_over_histories(self, p, b):
        """Return P(Y <= k | b), by carrying each record's distribution forward to the next."""
        d = self.d
        frailty = b.normal("frailty", d.who, p.omega)
        start, *after = (
            truth.cumulative(p.cuts, frailty + self.carried(p, np.full(d.n, lag)))
            for lag in range(-1, 4)
        )
        cdf, previous_row = start.copy(), d.previous_row
        for row in np.argsort(d.visit)[np.sum(d.visit == 0) :]:
            pmf = np.diff(cdf[:, previous_row[row]], prepend=0, append=1)
            cdf[:, row] = sum(pmf[:, [k]] * after[k][:, row] for k in range(4))
        return cdf

    def expected(self, level):
        if level == "marginal":
            return truth.marginal(self.idata, self.summed_over_histories)
        return super().expected(level)


def coded(coding, d, *, container):
    """Return a model given its lagged columns ready made, as `pm.Data` or as a constant."""

    def columns(lag):
        return np.column_stack(CODINGS[coding](lag, d)).astype(float)

    values = columns(previous_response(d))
    with d.model() as model:
        carry = pm.Normal("carry", shape=values.shape[1])
        lagged = pm.Data("lagged", values) if container else values
        observe(intercepts()[d.who] + pt.dot(lagged, carry), d.y)
    typical = {"carry": np.linspace(0.8, 1.6, values.shape[1])}
    return Markov(d, model, lambda p, lag: columns(lag) @ p.carry, typical)


def coefficient_per_state(d):
    with d.model() as model:
        state = pm.Data("lagged", previous_response(d) + 1, dims="row")
        observe(intercepts()[d.who] + pm.Normal("carry", shape=5)[state], d.y)
    typical = {"carry": [0, -1.2, -0.3, 0.5, 1.4]}
    return Markov(d, model, lambda p, lag: p.carry[lag + 1], typical)


def shifted_in_the_graph(d):
    with d.model() as model:
        y = pm.Data("score", d.y, dims="row")
        lag = pt.switch(d.previous_row < 0, 0, y[d.previous_row])
        observe(intercepts()[d.who] + pm.Normal("carry") * lag, y)
    return Markov(d, model, lambda p, lag: p.carry * np.maximum(lag, 0), {"carry": 0.9})


def folded_into_a_design_matrix(d):
    def design(lag):
        return np.column_stack([d.t, np.maximum(lag, 0), d.x])

    with d.model() as model:
        fixed = pt.dot(design(previous_response(d)), pm.Normal("coef", shape=3))
        observe(intercepts()[d.who] + fixed, d.y)
    return Markov(d, model, lambda p, lag: design(lag) @ p.coef, {"coef": [0.4, 0.9, -0.5]})
