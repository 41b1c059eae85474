"""Ways to write the response."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from scipy.special import softmax

from support.specimen import Specimen, Zoo, cutpoints
from support.trial import Trial
from support.truth import cloglog, cumulative, logit, probit, stopping_ratio
from support.zoo.parts import TRIAL, intercepts, logit_specimen, observe, observe_cdf, plain

ZOO = Zoo()
ZOO.add(plain)


def predictor(d):
    return intercepts()[d.who] + pm.Normal("trend") * d.t


def eta_of(d, p, b):
    return b.normal("frailty", d.who, p.omega) + p.trend * d.t


@ZOO.add
def probit_with_scale(d=TRIAL):
    with d.model() as model:
        pm.OrderedProbit("y", predictor(d), cutpoints(), sigma=pm.HalfNormal("s"), observed=d.y)

    def cdf(p, b):
        return cumulative(p.cuts / p.s, eta_of(d, p, b) / p.s, probit)

    return Specimen(model, cdf, probit=True)


@ZOO.add
def probit_with_scale_per_record(d=TRIAL):
    with d.model() as model:
        scale = pt.exp(pm.Normal("spread") * d.t)
        pm.OrderedProbit("y", predictor(d), cutpoints(), sigma=scale, observed=d.y)

    def cdf(p, b):
        return probit((p.cuts - eta_of(d, p, b)[..., None]) / np.exp(p.spread * d.t)[:, None])

    return Specimen(model, cdf, {"spread": 0.4}, probit=True)


@ZOO.add
def complementary_log_log(d=TRIAL):
    with d.model() as model:
        observe_cdf(1 - pt.exp(-pt.exp(cutpoints() - predictor(d)[:, None])), d.y)
    return Specimen(model, lambda p, b: cumulative(p.cuts, eta_of(d, p, b), cloglog))


@ZOO.add
def partial_proportional_odds(d=TRIAL):
    with d.model() as model:
        cuts = cutpoints() + d.arm[:, None] * pm.Normal("departure", shape=3)
        observe_cdf(pm.math.invlogit(cuts - predictor(d)[:, None]), d.y)

    def cdf(p, b):
        return cumulative(p.cuts + d.arm[:, None] * p.departure, eta_of(d, p, b))

    return Specimen(model, cdf, {"departure": [-0.5, 0.1, 0.7]})


@ZOO.add
def adjacent_category_by_softmax(d=TRIAL):
    with d.model() as model:
        steps = pt.cumsum(predictor(d)[:, None] - pm.Normal("steps", shape=3), axis=1)
        scores = pt.concatenate([pt.zeros((d.n, 1)), steps], axis=1)
        pm.Categorical("y", p=pm.math.softmax(scores, axis=-1), observed=d.y)

    def cdf(p, b):
        scores = eta_of(d, p, b)[..., None] * np.arange(4) - np.r_[0, p.steps.cumsum()]
        return softmax(scores, axis=-1).cumsum(-1)[..., :-1]

    return Specimen(model, cdf)


@ZOO.add
def stereotype_by_logit_p(d=TRIAL):
    with d.model() as model:
        scores = pm.Normal("level", shape=4) + predictor(d)[:, None] * np.array([0, 0.3, 0.8, 1])
        pm.Categorical("y", logit_p=scores, observed=d.y)

    def cdf(p, b):
        scores = p.level + eta_of(d, p, b)[..., None] * [0, 0.3, 0.8, 1]
        return softmax(scores, axis=-1).cumsum(-1)[..., :-1]

    return Specimen(model, cdf)


@ZOO.add
def continuation_ratio_by_cumprod(d=TRIAL):
    with d.model() as model:
        go_on = pm.math.sigmoid(predictor(d)[:, None] - pm.Normal("hurdle", shape=3))
        observe_cdf(1 - pt.cumprod(go_on, axis=1), d.y)
    return Specimen(model, lambda p, b: stopping_ratio(p.hurdle, eta_of(d, p, b)))


@ZOO.add
def probabilities_by_set_subtensor(d=TRIAL):
    with d.model() as model:
        eta, cuts = predictor(d), cutpoints()
        table, below = pt.zeros((d.n, 4)), 0
        for k in range(3):
            upto = pm.math.sigmoid(cuts[k] - eta)
            table, below = pt.set_subtensor(table[:, k], upto - below), upto
        pm.Categorical("y", p=pt.set_subtensor(table[:, 3], 1 - below), observed=d.y)
    return logit_specimen(model, lambda p, b: eta_of(d, p, b))


@ZOO.add
def guessing_floor(d=TRIAL):
    """The predictor is affine in the effect, but the probabilities are not its sigmoid."""
    with d.model() as model:
        lapse = pm.Beta("lapse", 1, 9)
        attentive = pm.math.sigmoid(cutpoints() - predictor(d)[:, None])
        observe_cdf((1 - lapse) * attentive + lapse * np.array([0.25, 0.5, 0.75]), d.y)

    def cdf(p, b):
        return (1 - p.lapse) * cumulative(p.cuts, eta_of(d, p, b)) + p.lapse * np.arange(1, 4) / 4

    return Specimen(model, cdf)


@ZOO.add
def thresholds_per_subject(d=TRIAL):
    with d.model() as model:
        gap = pm.LogNormal("gap", pm.Normal("log_gap"), pm.HalfNormal("tau"), dims="patient")
        own_cuts = gap[d.who, None] * np.array([-1.0, 0.0, 1.0])
        pm.OrderedLogistic("y", predictor(d), own_cuts, observed=d.y)

    def cdf(p, b):
        gap = b.follows("gap", d.who, stats.lognorm(p.tau, scale=np.exp(p.log_gap)))
        return cumulative(gap[..., None] * [-1, 0, 1], eta_of(d, p, b))

    return Specimen(model, cdf, {"tau": 0.4, "log_gap": 0.2})


@ZOO.add
def location_scale(d=TRIAL):
    with d.model() as model:
        log_scale = pm.Normal("log_scale", 0, pm.HalfNormal("tau"), dims="patient")
        latent = (cutpoints() - predictor(d)[:, None]) / pt.exp(log_scale)[d.who, None]
        observe_cdf(pm.math.sigmoid(latent), d.y)

    def cdf(p, b):
        scale = np.exp(b.normal("log_scale", d.who, p.tau))
        return logit((p.cuts - eta_of(d, p, b)[..., None]) / scale[..., None])

    return Specimen(model, cdf, {"tau": 0.3})


@ZOO.add
def dirichlet_cutpoints(d=TRIAL):
    with d.model() as model:
        share = pm.Dirichlet("share", np.ones(4), shape=4)
        cuts = pm.Deterministic("cuts", pm.math.logit(pt.cumsum(share)[:-1]))
        pm.OrderedLogistic("y", predictor(d), cuts, observed=d.y)

    def cdf(p, b):
        below = p.share.cumsum()[:-1]
        return cumulative(np.log(below / (1 - below)), eta_of(d, p, b))

    return Specimen(model, cdf)


@ZOO.add
def bernoulli_logit():
    d = Trial(k=2)
    with d.model() as model:
        pm.Bernoulli("y", logit_p=predictor(d), observed=pm.Data("seen", d.y, dims="row"))
    return Specimen(model, lambda p, b: cumulative(0, eta_of(d, p, b)))


@ZOO.add
def bernoulli_probit():
    d = Trial(k=2)
    with d.model() as model:
        pm.Bernoulli("y", p=pm.math.invprobit(predictor(d)), observed=d.y.astype(bool))
    return Specimen(model, lambda p, b: cumulative(0, eta_of(d, p, b), probit), probit=True)


@ZOO.add
def wide_subject_by_visit():
    d = Trial([3] * 5, shuffle=False)
    with d.model(visit=range(3)) as model:
        eta = intercepts()[:, None] + pm.Normal("trend") * d.t[:3]
        wide = d.y.reshape(5, 3)
        pm.OrderedLogistic("y", eta, cutpoints(), observed=wide, dims=("patient", "visit"))
    return logit_specimen(model, lambda p, b: eta_of(d, p, b))


@ZOO.add
def wide_visit_by_subject_with_gaps():
    visit, who = np.indices((3, 5)).reshape(2, -1)
    wide = np.ma.masked_array(np.arange(15) % 4, np.arange(15) % 6 == 1).reshape(3, 5)
    with pm.Model(coords={"visit": range(3), "patient": list("edcab")}) as model:
        eta = intercepts() + pm.Normal("trend") * np.arange(3.0)[:, None]
        pm.OrderedLogistic("y", eta, cutpoints(), observed=wide, dims=("visit", "patient"))
    return logit_specimen(
        model,
        lambda p, b: b.normal("frailty", who, p.omega) + p.trend * visit,
        {"y_unobserved": [1, 0, 3]},
        kept=~wide.mask.ravel(),
    )


@ZOO.add
def imputed_responses(d=TRIAL):
    """One subject has no observed response at all."""
    missing = (d.who == 3) | (np.arange(d.n) % 9 == 0)
    typical = {"y_unobserved": np.full(missing.sum(), 2)}
    return plain(d, np.ma.masked_array(d.y, missing), typical, kept=~missing)


@ZOO.add
def beside_a_biomarker(d=TRIAL):
    """The biomarker has an effect of its own, and its observed values predict the score."""
    with d.model() as model:
        own = pm.Normal("own", 0, pm.HalfNormal("tau"), dims="patient")
        marker = pm.Normal("marker", own[d.who], pm.HalfNormal("noise"), observed=d.x, dims="row")
        observe(predictor(d) + pm.Normal("loading") * marker, d.y)
    return logit_specimen(model, lambda p, b: eta_of(d, p, b) + p.loading * d.x)


@ZOO.add
def beside_another_ordinal_endpoint(d=TRIAL):
    with d.model() as model:
        eta = predictor(d)
        pm.OrderedLogistic("nausea", -0.5 * eta, cutpoints(2, "other_cuts"), observed=d.y % 3)
        observe(eta, d.y)
    return logit_specimen(model, lambda p, b: eta_of(d, p, b), response="y")
