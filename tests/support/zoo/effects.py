"""Distributions that subject effects may have."""

from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

from support.specimen import Zoo, cutpoints
from support.truth import lower_triangle
from support.zoo.parts import TRIAL, logit_specimen, observe, plain

ZOO = Zoo()
PACKED = [1.1, -0.6, 0.7]


def lkj(n=2):
    return pm.LKJCholeskyCov("packed", n=n, eta=2, sd_dist=pm.HalfNormal.dist(shape=n))[0]


def with_law(prior, law, typical=None, d=TRIAL):
    """Return a model whose one effect `u` is `prior()` in PyMC and `law(p)` in SciPy."""
    with d.model() as model:
        observe(pm.Normal("gain") * prior()[d.who] * (1 + d.t), d.y)

    def eta(p, b):
        return p.gain * b.follows("u", d.who, law(p)) * (1 + d.t)

    return logit_specimen(model, eta, {"gain": 0.9} | (typical or {}))


@ZOO.add
def very_large_sd():
    return plain(typical={"omega": 6.0})


@ZOO.add
def almost_zero_sd():
    return plain(typical={"omega": 1e-4, "frailty": 1e-4})


@ZOO.add
def non_centred_without_dims(d=TRIAL):
    with pm.Model() as model:
        u = pm.Normal("z", shape=d.n_subjects) * pm.Exponential("omega", 1)
        predictor = u[d.who] + pm.Normal("slope") * d.x
        pm.OrderedLogistic("y", predictor, cutpoints(), compute_p=False, observed=d.y)
    return logit_specimen(model, lambda p, b: p.omega * b.normal("z", d.who) + p.slope * d.x)


@ZOO.add
def stored_deterministics(d=TRIAL):
    with d.model() as model:
        z = pm.Normal("z", dims="patient")
        u = pm.Deterministic("u", pt.exp(pm.Normal("log_omega")) * z, dims="patient")
        observe(pm.Deterministic("eta", u[d.who] + pm.Normal("trend") * d.t, dims="row"), d.y)

    def eta(p, b):
        return np.exp(p.log_omega) * b.normal("z", d.who) + p.trend * d.t

    return logit_specimen(model, eta)


@ZOO.add
def fixed_sd_named_by_keyword(d=TRIAL):
    with pm.Model() as model:
        ability = pm.Normal("ability", 0, 1.5, shape=d.n_subjects)
        pm.OrderedLogistic("y", ability[d.who], cutpoints(), observed=d.y)

    def eta(p, b):
        return b.normal("ability", d.who, 1.5) + np.zeros(d.n)

    return logit_specimen(model, eta, random_effects=["ability"])


@ZOO.add
def precision_parametrization():
    return with_law(
        lambda: pm.Normal("u", pm.Normal("mu"), tau=pm.Gamma("tau", 1, 1), dims="patient"),
        lambda p: stats.norm(p.mu, p.tau**-0.5),
        {"tau": 0.4},
    )


@ZOO.add
def log_normal():
    return with_law(
        lambda: pm.LogNormal("u", pm.Normal("mu"), pm.HalfNormal("s"), dims="patient"),
        lambda p: stats.lognorm(p.s, scale=np.exp(p.mu)),
    )


@ZOO.add
def student_t():
    return with_law(
        lambda: pm.StudentT("u", pm.Gamma("nu", 2, 1), sigma=pm.HalfNormal("s"), dims="patient"),
        lambda p: stats.t(p.nu, scale=p.s),
        {"nu": 3.5},
    )


@ZOO.add
def laplace():
    return with_law(
        lambda: pm.Laplace("u", 0, pm.HalfNormal("s"), dims="patient"),
        lambda p: stats.laplace(scale=p.s),
    )


@ZOO.add
def gamma():
    return with_law(
        lambda: pm.Gamma("u", pm.HalfNormal("a"), pm.HalfNormal("rate"), dims="patient"),
        lambda p: stats.gamma(p.a, scale=1 / p.rate),
        {"a": 2.0, "rate": 2.5},
    )


@ZOO.add
def beta():
    return with_law(
        lambda: pm.Beta("u", pm.HalfNormal("a"), pm.HalfNormal("c"), dims="patient"),
        lambda p: stats.beta(p.a, p.c),
        {"a": 0.8, "c": 2.0, "gain": 3.0},
    )


@ZOO.add
def truncated_normal():
    return with_law(
        lambda: pm.TruncatedNormal(
            "u", pm.Normal("mu"), pm.HalfNormal("s"), lower=0, dims="patient"
        ),
        lambda p: stats.truncnorm(-p.mu / p.s, np.inf, p.mu, p.s),
    )


@ZOO.add
def skew_normal():
    return with_law(
        lambda: pm.SkewNormal("u", alpha=pm.Normal("a"), sigma=pm.HalfNormal("s"), dims="patient"),
        lambda p: stats.skewnorm(p.a, scale=p.s),
        {"a": 3.0},
    )


@ZOO.add
def normal_mixture(d=TRIAL):
    with d.model() as model:
        w, means = pm.Dirichlet("w", np.ones(2), shape=2), pm.Normal("means", shape=2)
        u = pm.NormalMixture("u", w, means, sigma=pm.HalfNormal("sds", shape=2), dims="patient")
        observe(u[d.who] + pm.Normal("trend") * d.t, d.y)

    def eta(p, b):
        return b.mixture("u", d.who, p.w, p.means, p.sds) + p.trend * d.t

    return logit_specimen(model, eta, {"means": [-1.5, 2.0], "sds": [0.5, 0.9]})


@ZOO.add
def mean_and_sd_from_covariates(d=TRIAL):
    with d.model() as model:
        age = pm.Data("age", d.subject_age, dims="patient")
        sd = pt.exp(pm.Normal("log_sd") + pm.Normal("widening") * age)
        observe(pm.Normal("u", pm.Normal("shift") * d.subject_arm, sd, dims="patient")[d.who], d.y)

    def eta(p, b):
        return b.normal("u", d.who, np.exp(p.log_sd + p.widening * d.age), p.shift * d.arm)

    return logit_specimen(model, eta, {"log_sd": 0.2, "widening": 0.4})


@ZOO.add
def sd_by_arm_non_centred(d=TRIAL):
    with d.model(group=["control", "active"]) as model:
        sd = pm.HalfNormal("omega", dims="group")
        observe(sd[d.arm] * pm.Normal("z", dims="patient")[d.who], d.y)
    return logit_specimen(
        model, lambda p, b: p.omega[d.arm] * b.normal("z", d.who), {"omega": [0.6, 2.0]}
    )


@ZOO.add
def lkj_centred(d=TRIAL):
    with d.model(term=["level", "slope"]) as model:
        u = pm.MvNormal("u", pm.Normal("mu", dims="term"), chol=lkj(), dims=("patient", "term"))
        observe(u[d.who, 0] + u[d.who, 1] * d.t, d.y)

    def eta(p, b):
        level, slope = b.vector("u", d.who, lower_triangle(p.packed), p.mu)
        return level + slope * d.t

    return logit_specimen(model, eta, {"packed": PACKED})


@ZOO.add
def lkj_subjects_last(d=TRIAL):
    with d.model(term=["level", "slope"]) as model:
        z = pm.Normal("z", dims=("term", "patient"))
        u = pm.Deterministic("u", (lkj() @ z).T, dims=("patient", "term"))
        observe(u[d.who, 0] + u[d.who, 1] * d.t, d.y)

    def eta(p, b):
        z0, z1 = b.normal("z", (0, d.who)), b.normal("z", (1, d.who))
        return p.packed[0] * z0 + (p.packed[1] * z0 + p.packed[2] * z1) * d.t

    return logit_specimen(model, eta, {"packed": PACKED})


@ZOO.add
def lkj_subjects_first_by_einsum(d=TRIAL):
    design = np.column_stack([np.ones(d.n), d.t, d.x - 2])
    with d.model(term=["level", "slope", "x"]) as model:
        u = pm.Normal("z", dims=("patient", "term")) @ lkj(3).T
        observe(pt.einsum("ij,ij->i", design, u[d.who]), d.y)

    def eta(p, b):
        loadings = design @ lower_triangle(p.packed)
        return sum(loadings[:, j] * b.normal("z", (d.who, j)) for j in range(3))

    return logit_specimen(model, eta, {"packed": [*PACKED, 0.2, -0.3, 0.4]})


@ZOO.add
def multivariate_student_t(d=TRIAL):
    with d.model(term=["level", "slope"]) as model:
        u = pm.MvStudentT("u", nu=6, mu=np.zeros(2), chol=lkj(), dims=("patient", "term"))
        observe(u[d.who, 0] + u[d.who, 1] * d.t, d.y)

    def eta(p, b):
        level, slope = b.vector("u", d.who, lower_triangle(p.packed), df=6)
        return level + slope * d.t

    return logit_specimen(model, eta, {"packed": PACKED})


@ZOO.add
def slope_regressed_on_intercept(d=TRIAL):
    with d.model() as model:
        level = pm.Normal("level", 0, pm.HalfNormal("omega"), dims="patient")
        slope = pm.Normal("slope", pm.Normal("rho") * level, pm.HalfNormal("tau"), dims="patient")
        observe(level[d.who] + slope[d.who] * d.t, d.y)

    def eta(p, b):
        level = b.normal("level", d.who, p.omega)
        return level + b.normal("slope", d.who, p.tau, p.rho * level) * d.t

    return logit_specimen(model, eta, {"rho": 0.7})


@ZOO.add
def no_effects(d=TRIAL):
    with d.model(group=["control", "active"]) as model:
        observe(pm.Normal("trend", dims="group")[d.arm] * d.t + pm.Normal("slope") * d.x, d.y)
    return logit_specimen(model, lambda p, b: p.trend[d.arm] * d.t + p.slope * d.x)


@ZOO.add
def logit_normal(d=TRIAL):
    with d.model() as model:
        share = pm.LogitNormal("share", 0, pm.HalfNormal("omega"), dims="patient")
        observe(4 * share[d.who] * d.t, d.y)

    def eta(p, b):
        return 4 * b.follows("share", d.who, stats.johnsonsb(0, 1 / p.omega)) * d.t

    return logit_specimen(model, eta)


@ZOO.add
def truncated_laplace(d=TRIAL):
    with d.model() as model:
        base = pm.Laplace.dist(0, pm.HalfNormal("omega"))
        observe(pm.Truncated("u", base, lower=-1, upper=2, dims="patient")[d.who], d.y)

    def eta(p, b):
        base = stats.laplace(0, p.omega)
        low, high = base.cdf([-1, 2])
        law = SimpleNamespace(ppf=lambda q: base.ppf(low + q * (high - low)))
        return b.follows("u", d.who, law) + np.zeros(d.n)

    return logit_specimen(model, eta, {"u": np.linspace(-0.5, 1.5, d.n_subjects)})
