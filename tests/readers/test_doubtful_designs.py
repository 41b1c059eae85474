"""Subjects and orders that are easy to overlook: the result is right, or the reader asks."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special
from support.cohort import draws_of
from support.small import CUTS, Z, assert_marginal, averaged, effects, respond, trace, visits
from support.specimen import BambiSpecimen, probabilities

import ordcheck as oc


def known_sd(dim, subjects=20, by_covariate=False):
    table = visits(subjects, range(30), subject=dim)
    with pm.Model(coords={dim: range(subjects)}) as model:
        sd = pm.math.exp(pm.Normal("g") * (np.arange(subjects) % 2)) if by_covariate else 1
        respond((2 * sd * pm.Normal("z", dims=dim))[table[dim].to_numpy()], table.y)
    return table, trace(model, g=0), model


@pytest.mark.parametrize("by_covariate", [False, True])
def test_a_few_mice_with_a_known_sd(by_covariate):
    table, idata, model = known_sd("mouse", by_covariate=by_covariate)
    assert_marginal(oc.from_pymc(idata, model, data=table), averaged(2 * Z))


@pytest.mark.parametrize(("subjects", "time"), [(20, None), (3, "week")])
@pytest.mark.parametrize("by_covariate", [False, True])
def test_a_few_subjects_under_an_unusual_name(by_covariate, subjects, time):
    table, idata, model = known_sd("ferret", subjects, by_covariate)
    with pytest.raises(oc.OrdcheckError, match="random_effects="):
        oc.from_pymc(idata, model, data=table, time=time)
    assert_marginal(oc.from_pymc(idata, model, random_effects=["z"]), averaged(2 * Z))


def test_fixed_levels_beside_the_tables_subjects_raise_no_question():
    table = visits()
    with pm.Model(coords={"schooling": range(6)}) as model:
        respond(pm.Normal("shift", dims="schooling")[table.patient.to_numpy() % 6], table.y)
    assert oc.from_pymc(trace(model), model, data=table).integrated == ()


@pytest.mark.parametrize("keywords", [{}, {"subject": "patient"}])
def test_a_single_subject(keywords):
    table = visits(1, range(8))
    with pm.Model(coords={"patient": [0]}) as model:
        respond(
            effects()[table.patient.to_numpy()] + pm.Normal("g", shape=2)[table.week % 2], table.y
        )
    fit = oc.from_pymc(trace(model, g=0), model, data=table, time="week", **keywords)
    assert_marginal(fit, averaged(Z))


def test_a_single_subject_whose_effect_is_a_scalar():
    table = visits(1, range(8))
    with pm.Model() as model:
        respond(effects(None) + np.zeros(8), table.y)
    with pytest.raises(oc.OrdcheckError, match=r"one subject.*random_effects="):
        oc.from_pymc(trace(model), model, data=table)
    assert_marginal(
        oc.from_pymc(trace(model), model, data=table, random_effects=["b"]), averaged(Z)
    )


def pooled_report(table, **keywords):
    """Check a model with no effects, whose cutpoints fit the overall frequencies."""
    with pm.Model() as model:
        respond(np.zeros(len(table)), table.y)
    cuts = special.logit(np.bincount(table.y).cumsum()[:-1] / len(table))
    return oc.check(oc.from_pymc(trace(model, cuts=cuts), model, data=table, **keywords))


@pytest.mark.parametrize(
    ("subject", "time"), [("patient", "week"), ("patient", None), ("tag", "week")]
)
def test_ignored_subjects_are_tested_for_dependence(subject, time):
    wrong, right = (
        pooled_report(visits(60, sd=sd, seed=1, subject=subject), time=time) for sd in (2, 0)
    )
    top = wrong.table.iloc[0]
    assert (top.kind, top.flagged) == ("dependence", True)
    assert top.cause == "dependence within subjects"
    assert right.passed


def test_a_report_says_when_it_knows_of_no_subjects():
    report = pooled_report(visits(subject="tag"))
    assert any("dependence" in note and "subject=" in note for note in report.notes)


def test_a_missing_label_does_not_lose_the_subjects():
    with pytest.raises(oc.OrdcheckError, match="'patient' is missing in rows 3"):
        pooled_report(visits().assign(patient=lambda t: t.patient.where(t.index != 3)))


@pytest.mark.parametrize("animal", [["rat"], ["cat", "dog"]], ids=str)
def test_kinds_of_animal_are_no_subjects(animal):
    table = visits(40, [0]).drop(columns="patient").assign(animal=np.resize(animal, 40))
    assert len(pooled_report(table).fit.records.subjects) == 40


def wide_fit(labels):
    y = visits(8, range(len(labels))).y.to_numpy().reshape(8, -1)
    with pm.Model(coords={"patient": range(8), "visit": labels}) as model:
        respond(effects()[:, None] + np.zeros(len(labels)), y, dims=("patient", "visit"))
    return oc.from_pymc(trace(model), model, time="visit")


@pytest.mark.parametrize(
    "labels",
    [["Week 0", "Week 10", "Week 2"], ["V3", "V1", "V2"], ["after", "before", "during"]],
    ids=str,
)
def test_visit_labels_in_a_doubtful_order(labels):
    with pytest.raises(oc.OrdcheckError, match="order of the time 'visit'"):
        wide_fit(labels)


@pytest.mark.parametrize(
    "labels",
    [["Week 0", "Week 2", "Week 10"], ["Baseline", "Week 2", "Week 4"], ["pre", "mid", "post"]],
    ids=str,
)
def test_visit_labels_in_a_chosen_order(labels):
    expected = probabilities(wide_fit([0, 1, 2]), "sequential")
    np.testing.assert_array_equal(probabilities(wide_fit(labels), "sequential"), expected)


def binary_model(table):
    with pm.Model(coords={"patient": range(30)}) as model:
        eta = effects()[table.patient.to_numpy()] + pm.Normal("g") * table.week.to_numpy()
        pm.Bernoulli("outcome", logit_p=eta, observed=table.y.to_numpy())
    return trace(model), model


@pytest.mark.parametrize("dropped", [[], ["y"], ["week"]], ids=str)
def test_a_table_with_the_visits_reversed(dropped):
    table = visits(30, range(6)).assign(y=lambda t: (t.y > 1) * 1)
    reversed_ = table.sort_values(["patient", "week"], ascending=[True, False])
    time = None if "week" in dropped else "week"
    oc.from_pymc(*binary_model(table), data=table.drop(columns=dropped), time=time)
    with pytest.raises(oc.OrdcheckError, match="model's order"):
        oc.from_pymc(*binary_model(table), data=reversed_.drop(columns=dropped), time=time)


def test_a_balanced_indicator_is_no_sign_of_a_shuffle():
    table = visits(30, (0, 1)).assign(y=lambda t: t.y % 2)
    idata, model = binary_model(table.assign(week=1 - table.week))
    assert oc.from_pymc(idata, model, data=table.drop(columns="y"), time="week").integrated == (
        "b",
    )


def test_two_columns_with_one_set_of_labels():
    table, names = visits(6, range(6)), np.array(list("abcdef"))
    with pm.Model(coords={"patient": names}) as model:
        respond(effects()[table.patient.to_numpy()], table.y)
    labelled = table.assign(patient=names[table.patient], partner=names[table.week])
    assert_marginal(oc.from_pymc(trace(model), model, data=labelled), averaged(Z))


def test_a_table_that_still_has_its_dose_rows():
    table = visits().assign(y=lambda t: t.y % 2, EVID=0)
    with pytest.raises(oc.OrdcheckError, match="120 have EVID == 0"):
        oc.from_pymc(*binary_model(table), data=pd.concat([table, table[:9].assign(EVID=1)]))


def bambi_with(labels):
    table = visits(6).assign(y=lambda t: np.array(labels)[t.y % 3])
    return BambiSpecimen(bmb.Model("y ~ week + (1|patient)", table, family="cumulative"), None)


def test_bambi_sorts_text_alphabetically():
    specimen = bambi_with(["low", "medium", "high"])
    for keywords in {}, {"categories": ["low", "medium", "high"]}, {"categories": ["L", "M", "H"]}:
        with pytest.raises(oc.OrdcheckError, match="high < low < medium"):
            specimen.read(**keywords)
    assert "high < low < medium" in repr(specimen.read(categories=["high", "low", "medium"]))
    assert "grade 1 < grade 2" in repr(bambi_with(["grade 1", "grade 2", "grade 3"]).read())


def from_draws(table, random_effects, predictor=lambda v: v.b, coords=None, **variables):
    idata = draws_of(coords, cutpoints=("cut", CUTS), **variables)
    keywords = {"response": "y", "subject": "patient", "random_effects": random_effects}
    return oc.from_arviz(idata, data=table, predictor=predictor, **keywords)


@pytest.mark.parametrize("subjects", [3, 6])
def test_subjects_counted_from_one(subjects):
    table, b = visits(subjects).assign(patient=lambda t: t.patient + 1), np.linspace(-2, 2, 6)
    with pytest.raises(oc.OrdcheckError, match=r"assign_coords\(patient=range\(1, 7\)\)"):
        from_draws(table, {"b": 1}, coords={"patient": range(6)}, b=("patient", b))
    fit = from_draws(table, {"b": 1}, coords={"patient": range(1, 7)}, b=("patient", b))
    expected = special.expit(CUTS - b[table.patient - 1, None])
    np.testing.assert_allclose(probabilities(fit, "conditional")[0, 0], expected, atol=1e-9)


def correlated(**law):
    factor = np.array([[1, 0], [0.6, 0.8]])
    matrices = {"L": factor, "R": factor @ factor.T, "wide": 2 * factor}
    variables = {name: ("i j", matrix) for name, matrix in matrices.items()}
    effects = {("b", "c"): oc.MvNormal(**law)}
    return from_draws(visits(), effects, lambda v: v.b + v.c, tau=("i", [1, 2]), **variables)


def test_an_sd_with_a_correlation_factor():
    assert_marginal(correlated(sd="tau", chol="L"), averaged(np.sqrt(1 + 4 + 2.4) * Z))


@pytest.mark.parametrize(
    ("law", "cause"),
    [
        ({"sd": "tau", "corr": "L"}, "not symmetric.*chol="),
        ({"cov": "L"}, "not symmetric.*chol="),
        ({"chol": "R"}, "not lower triangular"),
        ({"sd": "tau", "chol": "wide"}, "holds the SDs already"),
    ],
)
def test_one_matrix_given_for_another(law, cause):
    with pytest.raises(oc.OrdcheckError, match=cause):
        correlated(**law)


def test_an_effect_in_its_own_distribution():
    with pytest.raises(oc.OrdcheckError, match="its own distribution"):
        from_draws(visits(), {"b": oc.Normal(1, mean=lambda v: v.b / 2)})


@pytest.mark.parametrize("text", [".", "BLQ"])
def test_text_in_a_covariate_of_a_formula(text):
    table = visits().assign(conc=[text, *["1.5"] * 119])
    with pytest.raises(oc.OrdcheckError, match=f"'conc'.*'{text}'"):
        from_draws(table, {"b": 1}, lambda v: v.b + v.g * v.conc, g=1)


def test_an_array_of_ones_own_in_a_formula():
    with pytest.raises(oc.OrdcheckError, match=r"as in v\.age"):
        from_draws(visits(), {"b": 1}, lambda v: v.b + v.g * np.arange(7), g=1)


def test_infinity_in_a_covariate():
    since = np.where(np.arange(120) % 4, np.linspace(0, 5, 120), np.inf)
    table, b = visits().assign(since=since), ("patient", np.zeros(30))
    fit = from_draws(table, {"b": 1}, lambda v: v.b + np.exp(-v.since), b=b)
    assert_marginal(fit, averaged(Z[:, None] + np.exp(-since)))
    assert oc.check(fit).table.query("variable == 'since'").pvalue.notna().all()
    assert oc.residual_summary(fit, "since", level="marginal")["n_records"].sum("since")[0] == 90
