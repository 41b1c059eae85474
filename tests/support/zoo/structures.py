"""Ways in which effects reach the records: indexing, nonlinear formulas, several groupings."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import stats

from support.specimen import Zoo, cutpoints
from support.trial import Trial
from support.truth import logit
from support.zoo.parts import TRIAL, intercepts, logit_specimen, observe

ZOO = Zoo()


def frailty(d, p, b):
    return b.normal("frailty", d.who, p.omega) + np.zeros(d.n)


@ZOO.add
def dummy_matrices(d=TRIAL):
    dummies, design = np.eye(d.n_subjects)[d.who], np.column_stack([d.t, d.arm, d.x])
    with d.model() as model:
        observe(pt.dot(design, pm.Normal("coef", shape=3)) + pt.dot(dummies, intercepts()), d.y)
    return logit_specimen(model, lambda p, b: design @ p.coef + frailty(d, p, b))


@ZOO.add
def repeated_not_indexed():
    d = Trial([3] * 5, shuffle=False)
    with d.model() as model:
        observe(pt.repeat(intercepts(), 3) + pm.Normal("trend") * d.t, d.y)
    return logit_specimen(model, lambda p, b: frailty(d, p, b) + p.trend * d.t)


@ZOO.add
def subject_without_records():
    d = Trial((3, 0, 4, 2, 3, 0))
    with d.model() as model:
        observe(intercepts()[d.who] + pm.Normal("trend") * d.t, d.y)
    return logit_specimen(model, lambda p, b: frailty(d, p, b) + p.trend * d.t)


@ZOO.add
def slope_only(d=TRIAL):
    """Baseline records, and so all of one subject's, do not depend on the effect."""
    with d.model() as model:
        observe(intercepts()[d.who] * d.t, d.y)
    return logit_specimen(model, lambda p, b: frailty(d, p, b) * d.t)


@ZOO.add
def switch_on_arm(d=TRIAL):
    with d.model() as model:
        level = intercepts()[d.who]
        gain = pm.Normal("gain", pm.Normal("mu"), pm.HalfNormal("tau"), dims="patient")[d.who]
        observe(pt.switch(pt.eq(d.arm, 1), level + pt.exp(gain) * d.t, level), d.y)

    def eta(p, b):
        return frailty(d, p, b) + d.arm * np.exp(b.normal("gain", d.who, p.tau, p.mu)) * d.t

    return logit_specimen(model, eta, {"tau": 0.5, "mu": 0.2})


@ZOO.add
def effect_vector_per_arm(d=TRIAL):
    within = d.who // 2
    with d.model() as model:
        control = pm.Normal("control", 0, pm.HalfNormal("omega_c"), shape=4)
        active = pm.Normal("active", pm.Normal("mu"), pm.HalfNormal("omega_a"), shape=3)
        observe(pt.concatenate([control, active])[within + 4 * d.arm], d.y)

    def eta(p, b):
        active = b.normal("active", within * d.arm, p.omega_a, p.mu)
        return np.where(d.arm, active, b.normal("control", within, p.omega_c))

    return logit_specimen(model, eta, {"omega_c": 0.6, "omega_a": 1.7})


@ZOO.add
def nested_model_names(d=TRIAL):
    with d.model() as model:
        with pm.Model("between"):
            u = intercepts()
        observe(u[d.who] + pm.Normal("trend") * d.t, d.y)

    def eta(p, b):
        return b.normal("between::frailty", d.who, p["between::omega"]) + p.trend * d.t

    return logit_specimen(model, eta)


@ZOO.add
def monotonic_visit_effect(d=TRIAL):
    with d.model() as model:
        steps = pt.concatenate([pt.zeros(1), pm.Dirichlet("steps", np.ones(3), shape=3)])
        observe(intercepts()[d.who] + pm.Normal("total") * pt.cumsum(steps)[d.visit], d.y)

    def eta(p, b):
        return frailty(d, p, b) + p.total * np.r_[0, p.steps.cumsum()][d.visit]

    return logit_specimen(model, eta)


@ZOO.add
def sigmoid_emax(d=TRIAL):
    with d.model() as model:
        ed50 = pm.LogNormal("ed50") * pt.exp(pm.HalfNormal("tau") * pm.Normal("z", dims="patient"))
        dose, hill = pm.Data("dose", d.dose, dims="row"), pm.LogNormal("hill")
        drug = pm.Normal("emax") * dose**hill / (dose**hill + ed50[d.who] ** hill)
        observe(intercepts()[d.who] + drug, d.y)

    def eta(p, b):
        ed50 = p.ed50 * np.exp(p.tau * b.normal("z", d.who))
        return frailty(d, p, b) + p.emax * (1 - 1 / (1 + (d.dose / ed50) ** p.hill))

    return logit_specimen(model, eta, {"ed50": 7.0, "emax": 3.0, "hill": 1.5, "tau": 0.7})


@ZOO.add
def bolus_pk_with_four_effects(d=TRIAL):
    with d.model(parameter=["clearance", "volume", "potency"]) as model:
        z = pm.Normal("z", dims=("patient", "parameter"))
        typical, cv = pm.LogNormal("theta", dims="parameter"), pm.HalfNormal("cv", dims="parameter")
        own = (typical * pt.exp(cv * z))[d.who]
        conc = d.dose / own[:, 1] * pt.exp(-own[:, 0] / own[:, 1] * d.t)
        observe(intercepts()[d.who] + pm.Normal("emax") * conc / (conc + own[:, 2]), d.y)

    def eta(p, b):
        cl, v, c50 = (p.theta[j] * np.exp(p.cv[j] * b.normal("z", (d.who, j))) for j in range(3))
        conc = d.dose / v * np.exp(-cl * d.t / v)
        return frailty(d, p, b) + p.emax * conc / (conc + c50)

    typical = {"theta": [2.0, 3.0, 1.5], "cv": [0.4, 0.3, 0.5], "emax": 3.0}
    return logit_specimen(model, eta, typical)


@ZOO.add
def scan_with_two_states(d=TRIAL):
    def step(gut, blood, absorbed, kept):
        return gut * (1 - absorbed), blood * kept + gut * absorbed

    with d.model() as model:
        rate = pm.Normal("rate", pm.Normal("mu"), pm.HalfNormal("tau"), dims="patient")
        _, blood = pytensor.scan(
            step,
            outputs_info=[pt.as_tensor(1.0 + d.subject_arm), pt.zeros(d.n_subjects)],
            non_sequences=[pm.math.sigmoid(rate), pm.Beta("kept", 2, 2)],
            n_steps=d.n_visits,
            return_updates=False,
        )
        observe(intercepts()[d.who] + pm.Normal("gain") * blood[d.visit, d.who], d.y)

    def eta(p, b):
        absorbed = logit(b.normal("rate", d.who, p.tau, p.mu))
        blood = sum(
            (i <= d.visit) * absorbed * (1 - absorbed) ** i * p.kept ** (d.visit - i)
            for i in range(d.n_visits)
        )
        return frailty(d, p, b) + p.gain * (1 + d.arm) * blood

    return logit_specimen(model, eta, {"gain": 2.0})


@ZOO.add
def imputed_covariate(d=TRIAL):
    """The imputed values resemble effects, but stay at their draws."""
    missing = np.arange(d.n) % 5 == 0
    with d.model() as model:
        seen = np.ma.masked_array(d.x, missing)
        x = pm.Normal("x", pm.Normal("x_mean"), pm.HalfNormal("x_sd"), observed=seen, dims="row")
        observe(intercepts()[d.who] + pm.Normal("slope") * x, d.y)

    def eta(p, b):
        x = d.x.copy()
        x[missing] = p.x_unobserved
        return frailty(d, p, b) + p.slope * x

    return logit_specimen(model, eta, {"x_unobserved": d.x[missing] + 1})


@ZOO.add
def shrunk_coefficients_as_many_as_subjects(d=TRIAL):
    design = np.random.default_rng(3).normal(size=(d.n, d.n_subjects)) / 2
    with pm.Model() as model:
        coef = pm.Laplace("coef", 0, pm.HalfNormal("shrink"), shape=d.n_subjects)
        u = pm.Normal("frailty", 0, pm.HalfNormal("omega"), shape=d.n_subjects)
        pm.OrderedLogistic("y", pt.dot(design, coef) + u[d.who], cutpoints(), observed=d.y)
    return logit_specimen(model, lambda p, b: design @ p.coef + frailty(d, p, b))


@ZOO.add
def occasions_non_centred(d=TRIAL):
    period = d.visit // 2
    with d.model(period=[1, 2]) as model:
        kappa = pm.HalfNormal("pi") * pm.Normal("kappa", dims=("patient", "period"))
        observe(intercepts()[d.who] + kappa[d.who, period], d.y)

    def eta(p, b):
        return frailty(d, p, b) + p.pi * b.normal("kappa", (d.who, period))

    return logit_specimen(model, eta, subject="patient")


@ZOO.add
def occasions_centred_on_the_subject(d=TRIAL):
    """The subject's effect reaches the records only as the mean of its occasions."""
    seen, occasion = np.unique(2 * d.who + d.visit // 2, return_inverse=True)
    with d.model(occasion=seen) as model:
        kappa = pm.Normal("kappa", intercepts()[seen // 2], pm.HalfNormal("pi"), dims="occasion")
        observe(kappa[occasion], d.y)

    def eta(p, b):
        return b.normal("kappa", occasion, p.pi, frailty(d, p, b))

    return logit_specimen(model, eta, subject="patient")


@ZOO.add
def crossed_raters(d=TRIAL):
    rater = (d.who + d.visit) % 3
    with d.model(rater=list("xyz")) as model:
        severity = pm.Normal("severity", 0, pm.HalfNormal("tau"), dims="rater")
        observe(intercepts()[d.who] + severity[rater], d.y)

    def eta(p, b):
        return frailty(d, p, b) + p.severity[rater]

    return logit_specimen(model, eta, subject="patient")


@ZOO.add
def graded_response_items(d=TRIAL):
    with d.model(item=range(d.n_visits)) as model:
        ability = pm.Normal("ability", 0, 1, dims="patient")
        loading = pm.LogNormal("loading", 0, pm.HalfNormal("tau"), dims="item")
        difficulty = pm.Normal("difficulty", dims="item")
        observe(loading[d.visit] * (ability[d.who] - difficulty[d.visit]), d.y)

    def eta(p, b):
        return p.loading[d.visit] * (b.normal("ability", d.who) - p.difficulty[d.visit])

    return logit_specimen(model, eta, subject="patient", random_effects=["ability"])


@ZOO.add
def sites_enclosing_subjects(d=TRIAL):
    site = np.arange(d.n_subjects) // 3
    with d.model(site=["north", "south", "west"]) as model:
        clinic = pm.Normal("clinic", 0, pm.HalfNormal("tau"), dims="site")
        observe(pm.Normal("u", clinic[site], pm.HalfNormal("omega"), dims="patient")[d.who], d.y)

    def eta(p, b):
        return b.normal("u", d.who, p.omega, p.clinic[site[d.who]])

    return logit_specimen(model, eta, subject="patient")


@ZOO.add
def random_walk_over_visits(d=TRIAL):
    with d.model(visit=range(d.n_visits)) as model:
        walk = pm.GaussianRandomWalk(
            "walk", sigma=pm.HalfNormal("tau"), init_dist=pm.Normal.dist(), dims="visit"
        )
        observe(intercepts()[d.who] + walk[d.visit], d.y)
    return logit_specimen(model, lambda p, b: frailty(d, p, b) + p.walk[d.visit], subject="patient")


@ZOO.add
def gaussian_process_over_visits(d=TRIAL):
    visits = np.arange(d.n_visits, dtype=float)[:, None]
    with d.model() as model:
        gp = pm.gp.Latent(cov_func=pm.gp.cov.ExpQuad(1, pm.LogNormal("length")))
        observe(intercepts()[d.who] + gp.prior("course", X=visits, jitter=1e-4)[d.visit], d.y)

    def eta(p, b):
        kernel = np.exp(-0.5 * ((visits - visits.T) / p.length) ** 2) + 1e-4 * np.eye(d.n_visits)
        return frailty(d, p, b) + (np.linalg.cholesky(kernel) @ p.course_rotated_)[d.visit]

    return logit_specimen(model, eta, {"course_rotated_": [0.5, -1, 0.3, 1]}, subject="patient")


@ZOO.add
def zero_sum_visits_beside_subjects(d=TRIAL):
    """Coupled effects do no harm when they are not the subjects'."""
    with d.model(visit=range(d.n_visits)) as model:
        observe(intercepts()[d.who] + pm.ZeroSumNormal("course", dims="visit")[d.visit], d.y)

    def eta(p, b):
        return frailty(d, p, b) + p.course[d.visit]

    return logit_specimen(model, eta, subject="patient")


@ZOO.add
def potential_on_a_fixed_effect(d=TRIAL):
    with d.model() as model:
        trend = pm.Flat("trend")
        pm.Potential("penalty", -(trend**2))
        observe(intercepts()[d.who] + trend * d.t, d.y)
    return logit_specimen(model, lambda p, b: frailty(d, p, b) + p.trend * d.t)


# Models at the edge of what can be integrated.
UNUSUAL = Zoo()


@UNUSUAL.add
def latent_classes(d=TRIAL):
    with d.model() as model:
        share = pm.Dirichlet("share", np.ones(2), shape=2)
        kind = pm.Categorical("kind", share, dims="patient")
        observe(intercepts()[d.who] + pm.Normal("trend", shape=2)[kind[d.who]] * d.t, d.y)

    def eta(p, b):
        return frailty(d, p, b) + p.trend[b.choice("kind", d.who, p.share)] * d.t

    return logit_specimen(model, eta, {"kind": d.subject_arm, "trend": [-1.0, 2.0]})


@UNUSUAL.add
def responders(d=TRIAL):
    with d.model() as model:
        responds = pm.Bernoulli("responds", pm.Beta("share", 2, 2), dims="patient")
        observe(intercepts()[d.who] + pm.Normal("gain") * responds[d.who] * d.t, d.y)

    def eta(p, b):
        responds = b.choice("responds", d.who, np.array([1 - p.share, p.share]))
        return frailty(d, p, b) + p.gain * responds * d.t

    return logit_specimen(model, eta, {"responds": d.subject_arm, "gain": 2.0})


@UNUSUAL.add
def random_walk_per_subject():
    d = Trial((3, 2, 3, 3, 1))
    with d.model(visit=range(3)) as model:
        tau, start = pm.HalfNormal("tau"), pm.Normal.dist(0, 1)
        walk = pm.GaussianRandomWalk("walk", sigma=tau, init_dist=start, dims=("patient", "visit"))
        observe(walk[d.who, d.visit], d.y)

    def eta(p, b):
        return b.normal("walk", (d.who, d.visit), np.sqrt(1 + d.visit * p.tau**2))

    return logit_specimen(model, eta, subject="patient")


@UNUSUAL.add
def custom_distribution(d=TRIAL):
    def shifted(scale, size):
        return pm.Exponential.dist(scale=scale, size=size) - scale

    with d.model() as model:
        u = pm.CustomDist("u", pm.HalfNormal("s"), dist=shifted, dims="patient")
        observe(u[d.who] + pm.Normal("trend") * d.t, d.y)

    def eta(p, b):
        return b.follows("u", d.who, stats.expon(-p.s, p.s)) + p.trend * d.t

    return logit_specimen(model, eta, {"u": np.linspace(-0.5, 2, d.n_subjects)})
