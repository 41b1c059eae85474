"""`from_arviz`: links, effects and cutpoints declared by hand."""

import numpy as np
import pytest
import xarray as xr
from support import truth
from support.handmade import CUTS, intercept_formula, intercept_posterior, read_intercept
from support.posterior import container, edited, groups_of
from support.specimen import LEVELS, assert_probabilities, probabilities
from support.truth import cumulative
from support.zoo.parts import TRIAL

import ordcheck as oc

d = TRIAL
TAU, CORRELATION = np.array([1.2, 0.8]), np.array([[1, -0.6], [-0.6, 1]])
COVARIANCE = np.outer(TAU, TAU) * CORRELATION
PAIRS = np.sin(np.arange(2.0 * d.n_subjects)).reshape(-1, 2)


def verify(fit, idata, formula):
    for level in LEVELS:
        assert_probabilities(fit, level, getattr(truth, level)(idata, formula))


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_links(link):
    formula = intercept_formula(link=getattr(truth, link))
    verify(read_intercept(link=link), intercept_posterior(), formula)


@pytest.mark.parametrize(
    ("law", "mean", "sd"),
    [
        pytest.param(lambda: 2.5, lambda p: 0, lambda p: 2.5, id="number"),
        pytest.param(
            lambda: oc.Normal(sd="sd_b", mean="mu_b"),
            lambda p: p.mu_b,
            lambda p: p.sd_b,
            id="names",
        ),
        pytest.param(
            lambda: oc.Normal(sd=0.5, mean=-1.0), lambda p: -1, lambda p: 0.5, id="numbers"
        ),
        pytest.param(
            lambda: oc.Normal(sd=lambda v: v.sd_b * (1 + v.arm), mean=lambda v: v.mu_b * v.age),
            lambda p: p.mu_b * d.age,
            lambda p: p.sd_b * (1 + d.arm),
            id="covariates",
        ),
    ],
)
def test_normal_effects(law, mean, sd):
    def formula(p, b):
        return cumulative(p.cutpoints, b.normal("b", d.who, sd(p), mean(p)) + p.trend * d.t)

    idata = intercept_posterior(mu_b=-0.8)
    verify(read_intercept(idata, random_effects={"b": law()}), idata, formula)


def test_independent_effects_in_an_emax():
    def formula(p, b):
        ed50 = p.ed50 * np.exp(b.normal("u", d.who, p.sd_u))
        return cumulative(p.cutpoints, b.normal("b", d.who, p.sd_b) + p.emax / (1 + ed50 / dose))

    dose = d.dose + 1
    idata = intercept_posterior(u=("patient", PAIRS[:, 1]), sd_u=0.9, emax=3.0, ed50=6.0)
    fit = read_intercept(
        idata,
        d.table(dose=dose),
        predictor=lambda v: v.b + v.emax * v.dose / (v.dose + v.ed50 * np.exp(v.u)),
        random_effects={"b": "sd_b", "u": "sd_u"},
    )
    verify(fit, idata, formula)


@pytest.fixture(scope="module")
def correlated():
    idata = intercept_posterior(
        coords={"effect": ["level", "slope"]},
        b=("patient effect", PAIRS),
        b0=("patient", PAIRS[:, 0]),
        b1=("patient", PAIRS[:, 1]),
        mu=("effect", [0.4, -0.7]),
        tau=("effect", TAU),
        L=("effect other", np.linalg.cholesky(COVARIANCE)),
        S=("effect other", COVARIANCE),
        R=("effect other", CORRELATION),
    )
    return edited(idata, posterior=lambda group: group.assign(R=group.R / group.R[:, :, 0, 0]))


@pytest.mark.parametrize(
    ("law", "covariance"),
    [
        pytest.param({"chol": "L"}, lambda p: p.L @ p.L.T, id="chol"),
        pytest.param({"cov": "S"}, lambda p: p.S, id="cov"),
        pytest.param({"sd": "tau", "corr": "R"}, lambda p: np.outer(p.tau, p.tau) * p.R, id="corr"),
        pytest.param({"cov": "S", "mean": "mu"}, lambda p: p.S, id="mean"),
    ],
)
@pytest.mark.parametrize(
    ("key", "predictor"),
    [
        pytest.param(("b0", "b1"), lambda v: v.b0 + v.b1 * v.t, id="two variables"),
        pytest.param("b", lambda v: v.b.isel(effect=0) + v.b.isel(effect=1) * v.t, id="effect dim"),
    ],
)
def test_correlated_effects(correlated, key, predictor, law, covariance):
    def formula(p, b):
        chol, mean = np.linalg.cholesky(covariance(p)), p.mu if "mean" in law else 0
        if key == "b" or isinstance(b, truth.Grid):
            level, slope = b.vector("b", d.who, chol, mean)
        else:
            level, slope = p.b0[d.who], p.b1[d.who]
        return cumulative(p.cutpoints, level + slope * d.t)

    fit = read_intercept(correlated, predictor=predictor, random_effects={key: oc.MvNormal(**law)})
    verify(fit, correlated, formula)


def test_cutpoints_under_another_name():
    idata = edited(intercept_posterior(), posterior=lambda group: group.rename(cutpoints="kappa"))
    verify(read_intercept(idata, cutpoints="kappa"), intercept_posterior(), intercept_formula())


def test_cutpoints_that_vary_by_record():
    def formula(p, b):
        cuts = p.cutpoints + d.arm[:, None] * p.departure
        return cumulative(cuts, b.normal("b", d.who, p.sd_b) + p.trend * d.t)

    idata = intercept_posterior(departure=("cut", [-0.5, 0.1, 0.6]))
    fit = read_intercept(idata, cutpoints=lambda v: v.cutpoints + v.departure * v.arm)
    verify(fit, idata, formula)


def test_cutpoints_that_depend_on_an_effect():
    def formula(p, b):
        cuts = p.cutpoints * np.exp(b.normal("u", d.who, 0.3))[..., None]
        return cumulative(cuts, b.normal("b", d.who, p.sd_b) + p.trend * d.t)

    idata = intercept_posterior(u=("patient", PAIRS[:, 1] / 3))
    fit = read_intercept(
        idata, cutpoints=lambda v: v.cutpoints * np.exp(v.u), random_effects={"b": "sd_b", "u": 0.3}
    )
    verify(fit, idata, formula)


def test_no_effects():
    fit = read_intercept(predictor=lambda v: v.trend * v.t, random_effects={})
    verify(fit, intercept_posterior(), lambda p, b: cumulative(p.cutpoints, p.trend * d.t))


def test_columns_come_from_the_trace_without_a_table():
    idata = container(
        **groups_of(intercept_posterior()),
        observed_data=xr.Dataset({"y": ("row", d.y)}),
        constant_data=xr.Dataset({"id": ("row", d.labels[d.who]), "t": ("row", d.t)}),
    )
    fit = oc.from_arviz(
        idata,
        response="y",
        subject="id",
        predictor=lambda v: v.b + v.trend * v.t,
        random_effects={"b": "sd_b"},
    )
    verify(fit, idata, intercept_formula())


def test_subjects_are_matched_by_label():
    idata = intercept_posterior()
    reversed_ = edited(idata, posterior=lambda group: group.isel(patient=slice(None, None, -1)))
    verify(read_intercept(reversed_), idata, intercept_formula())


def test_integer_subjects_are_labels_not_positions():
    ids = np.roll(np.arange(d.n_subjects), 2)
    idata = intercept_posterior(coords={"patient": ids})
    verify(read_intercept(idata, d.table(patient=ids[d.who])), idata, intercept_formula())


def test_unknown_subject():
    table = d.table()
    table.loc[5, "patient"] = "stranger"
    with pytest.raises(oc.OrdcheckError, match="stranger"):
        read_intercept(data=table)


@pytest.mark.parametrize(
    "keywords",
    [
        {"response": "typo"},
        {"subject": "typo"},
        {"time": "typo"},
        {"link": "typo"},
        {"cutpoints": "typo"},
        {"predictor": lambda v: v.b + v.typo},
        {"random_effects": {"b": "typo"}},
        {"random_effects": {"b": "sd_b", "typo": "sd_b"}},
    ],
    ids=lambda keywords: next(iter(keywords)),
)
def test_unknown_names(keywords):
    with pytest.raises(oc.OrdcheckError, match="typo"):
        probabilities(read_intercept(**keywords), "conditional")


@pytest.mark.parametrize(
    ("variables", "match"),
    [
        pytest.param({"sd_b": -1.0}, r"\b(sd_b|b)\b", id="negative SD"),
        pytest.param({"trend": np.nan}, "NaN|finite", id="NaN"),
        pytest.param({"cutpoints": ("cut", CUTS[::-1])}, "draw", id="unordered cutpoints"),
        pytest.param({"trend": ("term", [0.5, 0.2])}, "term", id="dim left in the predictor"),
    ],
)
def test_unusable_posterior(variables, match):
    with pytest.raises(oc.OrdcheckError, match=match):
        probabilities(read_intercept(intercept_posterior(**variables)), "marginal")


def test_covariance_that_is_not_positive_definite():
    idata = intercept_posterior(b1=("patient", PAIRS[:, 1]), S=("i j", [[1.0, 2.0], [2.0, 1.0]]))
    keywords = {
        "predictor": lambda v: v.b + v.b1 * v.t,
        "random_effects": {("b", "b1"): oc.MvNormal(cov="S")},
    }
    with pytest.raises(oc.OrdcheckError, match=r"\b(S|b1)\b"):
        probabilities(read_intercept(idata, **keywords), "marginal")
