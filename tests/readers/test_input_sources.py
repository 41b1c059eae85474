"""Where the model's inputs come from, and what `with_data` makes of that."""

import re

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from support.small import (
    Z,
    assert_marginal,
    averaged,
    effects,
    respond,
    trace,
    visits,
    with_covariate,
)

import ordcheck as oc


def trial(weeks=(0, 4, 8, 12), doses=(0, 10, 50), missed=0.0, seed=0):
    table, rng = visits(30, weeks, seed=seed), np.random.default_rng(seed)
    table["visit"] = np.tile(range(4), 30)
    table["arm"] = np.array(["placebo", "low", "high"])[table.patient % 3]
    table["dose"] = np.array(doses)[table.patient % 3]
    table["age"] = rng.uniform(20, 70, 30)[table.patient]
    return table[(rng.random(len(table)) >= missed) | (table.visit == 0)].reset_index(drop=True)


def gap(t):
    return t.groupby("patient").week.diff().fillna(0)


def assert_applied(fit, new, covariate):
    x = np.asarray(covariate(new), float)
    assert_marginal(fit.with_data(new), averaged(Z[:, None] + x / 2))


@pytest.mark.parametrize(
    ("covariate", "changes", "cause"),
    [
        (lambda t: np.sqrt(t.week), {"weeks": (0, 1, 2, 4)}, "unseen"),
        (lambda t: t.week / 4, {"weeks": (0, 2, 4, 6)}, "ambiguous"),
        (lambda t: np.minimum(t.week, 12), {"weeks": (0, 8, 16, 24)}, "far outside"),
        (lambda t: np.log1p(t.dose), {"doses": (0, 50, 10)}, "ambiguous"),
        (lambda t: t.dose > 0, {"doses": (0, 0, 50)}, "ambiguous"),
        (lambda t: np.log(t.age), {"seed": 1}, "unseen"),
        (lambda t: t.dose >= 10, {"doses": (0, 5, 50)}, "unseen"),
        (lambda t: np.maximum(t.week, 0), {"weeks": (-2, 4, 8, 12)}, "far outside"),
        (gap, {"missed": 0.3}, "change in week"),
        (lambda t: np.exp(-gap(t) / 3), {"missed": 0.3}, "change in week"),
        (lambda t: t.groupby("patient").cumcount(), {"missed": 0.3}, "count of earlier visits"),
        (lambda t: t.groupby("patient").dose.cumsum() / 100, {"missed": 0.3}, "running total"),
    ],
)
def test_a_doubtful_input_is_refused(covariate, changes, cause):
    with pytest.raises(oc.OrdcheckError, match=f"{cause}.*covariates="):
        with_covariate(trial(), covariate(trial())).with_data(trial(**changes))


@pytest.mark.parametrize(
    "covariate",
    [
        lambda t: t.week,
        lambda t: np.sqrt(t.week),
        lambda t: t.week > 0,
        lambda t: t.arm == "high",
        lambda t: np.log1p(t.dose),
        lambda t: (t.age - 45) / 10,
        lambda t: t.dose * t.week / 100,
        lambda t: (t.arm == "low") * t.age / 20,
    ],
)
def test_a_clear_input_is_made_from_a_table_with_missed_visits(covariate):
    assert_applied(
        with_covariate(trial(), covariate(trial())), trial(missed=0.3, seed=1), covariate
    )


def test_a_copy_needs_no_other_column():
    new = trial(weeks=(0, 1, 2, 5))[["patient", "week", "y"]]
    assert_applied(with_covariate(trial(), trial().week), new, lambda t: t.week)


@pytest.mark.parametrize(
    ("covariate", "stated"), [(lambda t: t.week / 4, "week"), (lambda t: t.visit, "visit")]
)
def test_covariates_settle_the_doubt_and_the_range(covariate, stated):
    fit = with_covariate(trial(), covariate(trial()), covariates=[stated])
    assert_applied(fit, trial(weeks=(0, 8, 16, 30), missed=0.2), covariate)
    assert_applied(fit.with_data(trial(seed=2)), trial(weeks=(0, 8, 16, 30)), covariate)


def test_pm_data_settles_them_too():
    fit = with_covariate(trial(), gap(trial()), container="gap")
    new = trial(weeks=(0, 1, 2, 40), missed=0.3)
    assert_applied(fit, new.assign(gap=gap(new)), gap)


def test_a_stated_column_that_never_varied_may_not_change():
    old = trial(doses=(1, 1, 1))
    with pytest.raises(oc.OrdcheckError, match="'dose' was always 1"):
        with_covariate(old, old.dose * old.week, covariates=["dose"]).with_data(trial())


@pytest.mark.parametrize("value", [".", "BLQ", np.inf, None])
def test_a_covariate_that_is_no_number_in_the_new_table(value):
    new = trial().astype({"age": object})
    new.loc[5, "age"] = value
    with pytest.raises(oc.OrdcheckError, match=r"age is not a finite number.*rows 5"):
        with_covariate(trial(), trial().age).with_data(new)


@pytest.mark.parametrize("backend", ["pyarrow", "numpy_nullable"])
def test_tables_of_any_backend(backend):
    def covariate(t):
        return np.where(t.arm == "low", t.age.to_numpy(float) / 20, 0)

    old, new = (t.convert_dtypes(dtype_backend=backend) for t in (trial(), trial(seed=1)))
    assert_applied(with_covariate(old, covariate(trial())), new, covariate)
    assert_applied(with_covariate(trial(), covariate(trial())), new, covariate)


def test_unused_columns_explain_nothing():
    rng, table = np.random.default_rng(0), trial()
    noise = pd.DataFrame(rng.integers(0, 3, (len(table), 150))).add_prefix("unused ")
    wide = table.join(noise)
    assert with_covariate(wide, table.age).covariates == ("age",)
    with pytest.raises(oc.OrdcheckError, match="no column"):
        with_covariate(wide, rng.normal(size=len(table))).with_data(wide)


def test_only_stated_covariates_are_named_and_tested():
    fit = with_covariate(trial(), np.log1p(trial().dose), covariates=["dose"])
    assert re.search(r"covariates +dose \(as stated\)", repr(fit))
    assert re.search(r"inputs +a function of dose \(for g\)", repr(fit))
    assert set(oc.check(fit).table.query("kind == 'covariate'").variable) == {"dose"}


@pytest.mark.parametrize("keyword", ["covariates", "lagged"])
def test_a_stated_column_must_exist(keyword):
    with pytest.raises(oc.OrdcheckError, match=f"{keyword}= names 'typo'"):
        with_covariate(trial(), trial().age, **{keyword: ["typo"]})


def test_no_name_is_invented_for_an_unknown_input():
    fit = with_covariate(trial(), np.random.default_rng(0).normal(size=120))
    report = oc.check(fit)
    assert fit.covariates == ()
    assert re.search(r"inputs +unknown \(for g\)", repr(fit))
    assert not report.table.kind.eq("covariate").any()
    assert any("'g'" in note and "data=" in note for note in report.notes)


def test_a_dim_names_the_groups_that_select_a_coefficient():
    table = visits()
    with pm.Model(coords={"patient": range(30), "arm": ["placebo", "low", "high"]}) as model:
        who = table.patient.to_numpy()
        respond(effects()[who] + pm.Normal("shift", dims="arm")[who % 3], table.y)
    fit = oc.from_pymc(trace(model), model, data=table, time="week")
    assert fit.covariates == ("arm",)
    assert list(oc.residual_summary(fit, "arm")["arm"].values) == ["placebo", "low", "high"]


@pytest.mark.parametrize("name", ["site", "patient"])
def test_numbers_that_are_labels_are_not_binned(name):
    table = trial().assign(site=lambda t: 101 + t.patient // 2)
    fit = with_covariate(table, table.age)
    for own in fit, fit.with_data(table):
        assert list(oc.residual_summary(own, name)[name].values) == sorted(set(table[name]))


@pytest.mark.parametrize("covariates", [None, ["dose", "age"]])
@pytest.mark.parametrize("subjects", [8, 30])
def test_a_column_that_tells_subjects_apart_does_not_hide_the_dose(subjects, covariates):
    old = trial().query(f"patient < {subjects}")
    doubled = old.assign(dose=1.2 * old.dose)
    assert_applied(
        with_covariate(old, old.dose / old.age, covariates=covariates),
        doubled,
        lambda t: t.dose / t.age,
    )
    with pytest.raises(oc.OrdcheckError, match="no column"):
        with_covariate(old, old.dose / old.age**0.75, covariates=covariates).with_data(doubled)


@pytest.mark.parametrize("covariates", [None, ["drug"]])
def test_a_carry_over_is_not_taken_for_the_sequence(covariates):
    old = visits(30, (1, 2)).assign(drug=lambda t: np.where((t.patient + t.week) % 2, "A", "B"))
    fit = with_covariate(old, old.groupby("patient").drug.shift() == "B", covariates=covariates)
    with pytest.raises(oc.OrdcheckError, match="the previous drug"):
        fit.with_data(old.assign(drug=np.where(old.patient % 2, "A", "B")))


def test_a_period_may_be_missed():
    old = visits(30, (1, 2))
    assert_applied(with_covariate(old, old.week - 1), old[1:], lambda t: t.week - 1)


def test_a_stated_indicator_is_no_straight_line():
    old = visits(30, (0, 1))
    with pytest.raises(oc.OrdcheckError, match="unseen"):
        with_covariate(old, old.week > 0, covariates=["week"]).with_data(visits())


def test_a_skewed_covariate_may_vary_as_samples_do():
    old = visits()
    for seed in range(10):
        before, after = np.random.default_rng(seed).lognormal(0, 0.6, (2, 30))[:, old.patient]
        assert_applied(
            with_covariate(old.assign(x=before), before), old.assign(x=after), lambda t: t.x
        )


def test_days_since_the_first_visit():
    def dated(seed):
        days = np.random.default_rng(seed).integers(5, 30, 120).cumsum()
        return visits().assign(week=pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"))

    def elapsed(t):
        return (t.week - t.groupby("patient").week.transform("min")).dt.days / 30

    assert_applied(with_covariate(dated(0), elapsed(dated(0))), dated(1), elapsed)


def test_new_visit_labels_take_the_fitted_order():
    labels = ["screening", "early", "late", "after"]
    old = visits().assign(week=lambda t: pd.Categorical.from_codes(t.week, labels, ordered=True))
    fit = with_covariate(old, old.week.cat.codes)
    assert list(fit.with_data(old.astype({"week": str})).records.times[:4]) == [0, 1, 2, 3]
