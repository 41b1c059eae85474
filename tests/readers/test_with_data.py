"""`Fit.with_data`: other subjects' records under the same posterior."""

import numpy as np
import pymc as pm
import pytest
from support import truth
from support.handmade import intercept_formula, intercept_posterior, read_intercept
from support.specimen import assert_probabilities, probabilities
from support.trial import Trial
from support.zoo import effects, formulas, likelihoods
from support.zoo.formulas import graded
from support.zoo.parts import TRIAL, logit_specimen, observe, plain

import ordcheck as oc

# More subjects than were fitted, and later visits.
VISITS = (2, 5, 1, 3, 2, 2, 4, 1, 3)
NEW, NEW_BINARY = (Trial(VISITS, k=k, seed=8, prefix="Q") for k in (4, 2))


def read_plain():
    specimen = likelihoods.ZOO.specimen("plain")
    fit = specimen.read(data=TRIAL.table(), subject="patient", time="t")
    return fit, NEW.table(), truth.marginal(specimen.idata, plain(NEW).formula)


def read_bambi(name="cumulative_logit", d=NEW, table=graded):
    specimen = formulas.ZOO.specimen(name)
    expected = truth.marginal(specimen.idata, formulas.ZOO[name](d).formula)
    return specimen.read(time="t"), table(d), expected


def read_arviz():
    expected = truth.marginal(intercept_posterior(), intercept_formula(NEW))
    return read_intercept(time="t"), NEW.table(), expected


@pytest.fixture(scope="module", params=[read_plain, read_bambi, read_arviz])
def external(request):
    """A fit, a table of new subjects, and their true marginal probabilities."""
    return request.param()


def test_marginal_probabilities(external):
    fit, table, expected = external
    assert_probabilities(fit.with_data(table), "marginal", expected)


def test_residuals_use_the_new_responses(external):
    fit, table, expected = external
    residuals = oc.cumulative_residuals(fit.with_data(table), level="marginal")
    np.testing.assert_allclose(residuals, (NEW.y[:, None] <= np.arange(3)) - expected, atol=1e-4)


def test_only_later_visits_learn_from_the_new_records(external):
    fit, table, expected = external
    gap = np.abs(probabilities(fit.with_data(table), "sequential") - expected).max(axis=(0, 1, 3))
    assert gap[NEW.visit == 0].max() < 1e-3
    assert gap[NEW.visit == 1].min() > 1e-3


def test_the_conditional_level_is_refused(external):
    fit, table, _ = external
    with pytest.raises(oc.OrdcheckError, match="conditional"):
        probabilities(fit.with_data(table), "conditional")


def test_missing_responses_are_dropped(external):
    fit, table, expected = external
    kept = np.arange(NEW.n) != 2
    gappy = table.assign(y=table["y"].where(kept))
    assert_probabilities(fit.with_data(gappy), "marginal", expected[:, :, kept])


def test_a_single_record(external):
    fit, table, expected = external
    assert_probabilities(fit.with_data(table.iloc[[3]]), "marginal", expected[:, :, [3]])


@pytest.mark.parametrize("column", ["y", "patient", "t"])
def test_a_needed_column_is_absent(external, column):
    fit, table, _ = external
    with pytest.raises(oc.OrdcheckError, match=rf"\b{column}\b"):
        probabilities(fit.with_data(table.drop(columns=column)), "marginal")


def test_a_response_outside_the_categories(external):
    fit, table, _ = external
    with pytest.raises(oc.OrdcheckError, match="77"):
        fit.with_data(table.assign(y=77))


def test_the_original_fit_and_the_table_are_unchanged(external):
    fit, table, _ = external
    before, passed = probabilities(fit, "conditional"), table.copy()
    probabilities(fit.with_data(passed), "marginal")
    np.testing.assert_array_equal(probabilities(fit, "conditional"), before)
    assert passed.equals(table)


@pytest.mark.parametrize(
    ("name", "d", "table"),
    [
        ("bernoulli_with_centred_predictors", NEW_BINARY, Trial.table),
        ("scaled_predictor", NEW, graded),
        ("random_slope_and_interaction", NEW, graded),
    ],
)
def test_bambi_keeps_the_fitted_datas_transforms(name, d, table):
    fit, table, expected = read_bambi(name, d, table)
    assert_probabilities(fit.with_data(table), "marginal", expected)


def test_columns_named_as_the_data_containers():
    specimen = likelihoods.ZOO.specimen("plain")
    table = NEW.table(who=NEW.who)[["y", "patient", "who", "t"]]
    expected = truth.marginal(specimen.idata, plain(NEW).formula)
    assert_probabilities(specimen.fit.with_data(table), "marginal", expected)


@pytest.mark.parametrize("name", ["non_centred_without_dims", "lkj_subjects_last"])
def test_numpy_inputs_are_found_in_the_original_table(name):
    specimen = effects.ZOO.specimen(name)
    fit = specimen.read(data=TRIAL.table(), subject="patient")
    expected = truth.marginal(specimen.idata, effects.ZOO[name](NEW).formula)
    assert_probabilities(fit.with_data(NEW.table()), "marginal", expected)


def test_a_covariate_held_per_subject():
    with TRIAL.model() as model:
        mean = pm.Normal("shift") * pm.Data("age", TRIAL.subject_age, dims="patient")
        u = pm.Normal("u", mean, pm.HalfNormal("omega"), dims="patient")
        observe(u[pm.Data("who", TRIAL.who, dims="row")], TRIAL.y)
    specimen = logit_specimen(model, lambda p, b: b.normal("u", None, p.omega, p.shift * NEW.age))
    fit = specimen.read(data=TRIAL.table(), subject="patient")
    specimen.verify("marginal", fit.with_data(NEW.table()))


def test_an_input_that_is_in_no_column_is_never_reused():
    """The new table has the old one's shape, so that stale values would fit in silently."""
    with TRIAL.model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("omega"), dims="patient")
        observe(u[TRIAL.who] + pm.Normal("slope") * np.cos(np.arange(TRIAL.n)), TRIAL.y)
    fit = logit_specimen(model, None).read(data=TRIAL.table(), subject="patient")
    with pytest.raises(oc.OrdcheckError, match=r"pm\.Data|column"):
        probabilities(fit.with_data(Trial(seed=9, prefix="Q").table()), "marginal")


@pytest.mark.parametrize("code", [-1, 3])
def test_an_unseen_numeric_group_is_refused(code):
    site = TRIAL.who % 3
    with TRIAL.model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("omega"), dims="patient")
        observe(u[TRIAL.who] + pm.Normal("shift", shape=3)[site], TRIAL.y)
    fit = logit_specimen(model, None).read(data=TRIAL.table(site=site), subject="patient")
    with pytest.raises(oc.OrdcheckError, match=r"shift.*unseen"):
        fit.with_data(NEW.table(site=np.full(NEW.n, code)))
