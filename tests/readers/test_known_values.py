"""Probabilities that were worked out independently of this package and of its tests."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from support.handmade import known_fit
from support.posterior import invent_draws, trace_of
from support.specimen import probabilities
from support.trial import Trial
from support.zoo.parts import intercepts, observe_cdf

import ordcheck as oc

POPULATION = [
    pytest.param("probit", -1, 2, lambda b, exp: b, 0.327360, id="probit"),
    pytest.param("logit", -1, 2, lambda b, exp: b, 0.352274, id="logit"),
    pytest.param("logit", 1, 1, lambda b, exp: 8 / (2 + exp(b)), 0.199892, id="nonlinear"),
]


@pytest.mark.parametrize(("link", "cutpoint", "sd", "eta", "expected"), POPULATION)
def test_population_is_not_b_zero_from_arviz(link, cutpoint, sd, eta, expected):
    fit = known_fit([0, 1], [cutpoint], sd=sd, link=link, predictor=lambda v: eta(v.b, np.exp))
    np.testing.assert_allclose(probabilities(fit, "marginal"), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(("link", "cutpoint", "sd", "eta", "expected"), POPULATION)
def test_population_is_not_b_zero_from_pymc(link, cutpoint, sd, eta, expected):
    d = Trial(k=2)
    likelihood = {"logit": pm.OrderedLogistic, "probit": pm.OrderedProbit}[link]
    with d.model() as model:
        likelihood("y", eta(intercepts(), pt.exp)[d.who], np.array([cutpoint], float), observed=d.y)
    fit = oc.from_pymc(trace_of(model, invent_draws(model, {"omega": sd})), model)
    np.testing.assert_allclose(probabilities(fit, "marginal"), expected, rtol=0, atol=1e-4)


def test_stopping_ratio_thresholds_need_no_order():
    d = Trial(k=3)
    with d.model() as model:
        stop = pm.math.sigmoid(pm.Normal("thresholds", shape=2) - intercepts()[d.who, None])
        observe_cdf(1 - pt.cumprod(1 - stop, axis=1), d.y)
    idata = trace_of(model, invent_draws(model, {"thresholds": [1, -1], "frailty": 0}))
    cdf = probabilities(oc.from_pymc(idata, model), "conditional")
    np.testing.assert_allclose(cdf - [0.731059, 0.803388], 0, atol=1e-6)


def test_the_same_thresholds_declared_cumulative_are_never_sorted():
    with pytest.raises(oc.OrdcheckError, match=r"order|increas|negative"):
        probabilities(known_fit([0, 1, 2], [1.0, -1.0]), "conditional")
