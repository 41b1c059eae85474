"""What `from_pymc` can be told, what it asks for, and what it reports."""

import re

import numpy as np
import pymc as pm
import pytest
from support.posterior import edited, trace_of
from support.specimen import LEVELS, assert_probabilities, cutpoints
from support.zoo import effects, likelihoods, structures
from support.zoo.parts import TRIAL, logit_specimen, observe

import ordcheck as oc


@pytest.fixture
def plain():
    return likelihoods.ZOO.specimen("plain")


def test_model_defaults_to_the_enclosing_one(plain):
    with plain.model:
        fit = oc.from_pymc(plain.idata)
    plain.verify("marginal", fit)


def test_no_model_at_all(plain):
    with pytest.raises(oc.OrdcheckError, match="model"):
        oc.from_pymc(plain.idata)


def test_functions_take_the_trace_itself(plain):
    by_keyword = oc.cumulative_probabilities(plain.idata, model=plain.model, level="conditional")
    with plain.model:
        by_context = oc.cumulative_probabilities(plain.idata, level="conditional")
    for result in by_keyword, by_context:
        np.testing.assert_allclose(result, plain.expected("conditional"), atol=1e-9)


def test_two_ordinal_responses_are_listed():
    with pytest.raises(oc.OrdcheckError, match="response=") as refusal:
        likelihoods.ZOO.specimen("beside_another_ordinal_endpoint").read()
    assert refusal.match("nausea")
    assert refusal.match(r"\by\b")


def test_two_groupings_are_listed():
    with pytest.raises(oc.OrdcheckError, match="subject=") as refusal:
        structures.ZOO.specimen("crossed_raters").read()
    assert refusal.match("patient")
    assert refusal.match("rater")


def test_fixed_sd_without_dims_is_not_guessed():
    with pytest.raises(oc.OrdcheckError, match="random_effects=") as refusal:
        effects.ZOO.specimen("fixed_sd_named_by_keyword").read()
    assert refusal.match("ability")


def test_pooled_visit_effects_are_not_taken_for_subjects():
    with TRIAL.model(visit=range(4)) as model:
        observe(pm.Normal("course", 0, pm.HalfNormal("tau"), dims="visit")[TRIAL.visit], TRIAL.y)
    with pytest.raises(oc.OrdcheckError, match=r"subject=|random_effects=") as refusal:
        oc.from_pymc(trace_of(model), model)
    assert refusal.match("course|visit")


def test_subject_may_be_the_other_grouping():
    specimen = structures.ZOO.specimen("crossed_raters")
    rater = (TRIAL.who + TRIAL.visit) % 3
    by_rater = logit_specimen(
        specimen.model, lambda p, b: p.frailty[TRIAL.who] + b.normal("severity", rater, p.tau)
    )
    by_rater.verify("marginal", by_rater.read(subject="rater"))


def test_subject_may_be_a_column_of_a_model_without_dims():
    d, rater = TRIAL, TRIAL.visit % 3
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("omega"), shape=d.n_subjects)
        severity = pm.Normal("severity", 0, pm.HalfNormal("tau"), shape=3)
        pm.OrderedLogistic("y", u[d.who] + severity[rater], cutpoints(), observed=d.y)
    specimen = logit_specimen(model, lambda p, b: b.normal("u", d.who, p.omega) + p.severity[rater])
    specimen.verify("marginal", specimen.read(data=d.table(), subject="patient"))


@pytest.mark.parametrize(
    "keywords",
    [{"response": "typo"}, {"subject": "typo"}, {"random_effects": ["typo"]}, {"time": "typo"}],
    ids=lambda keywords: next(iter(keywords)),
)
def test_unknown_names(plain, keywords):
    with pytest.raises(oc.OrdcheckError, match="typo"):
        plain.read(**keywords)


def test_a_continuous_response_is_refused():
    with pytest.raises(oc.OrdcheckError, match="marker"):
        likelihoods.ZOO.specimen("beside_a_biomarker").read(response="marker")


def test_categories_name_the_codes(plain):
    names = ["none", "mild", "moderate", "severe"]
    result = oc.cumulative_probabilities(plain.read(categories=names), level="conditional")
    assert list(result["cutpoint"].values) == names[:-1]
    np.testing.assert_allclose(result, plain.expected("conditional"), atol=1e-9)


@pytest.mark.parametrize("names", ["abc", "abcde", "abbc"])
def test_categories_must_be_k_distinct_labels(plain, names):
    with pytest.raises(oc.OrdcheckError, match="categories"):
        plain.read(categories=list(names))


def test_repr_names_the_response_the_effects_and_what_is_held():
    text = repr(structures.ZOO.specimen("crossed_raters").fit)
    assert {"y", "frailty", "severity"} <= set(re.findall(r"\w+", text))


def test_a_fit_is_immutable(plain):
    fit = plain.read()
    for name in [name for name in dir(fit) if not name.startswith("_")]:
        with pytest.raises(AttributeError):
            setattr(fit, name, None)


@pytest.mark.parametrize("level", LEVELS)
def test_only_effects_are_redrawn(plain, level):
    """A slope of 3 is far out in its N(0, 1) prior, and the stored probabilities depend on b."""
    steep = logit_specimen(
        plain.model,
        lambda p, b: b.normal("frailty", TRIAL.who, p.omega) + 3 * TRIAL.t,
        {"trend": 3},
    )
    assert "y_probs" in steep.idata["posterior"]
    steep.verify(level)


def test_deterministics_need_not_be_stored():
    specimen = effects.ZOO.specimen("stored_deterministics")
    lean = edited(specimen.idata, posterior=lambda group: group[list(specimen.draws)])
    specimen.verify("marginal", oc.from_pymc(lean, specimen.model))


def test_a_thinned_trace(plain):
    thinned = edited(plain.idata, posterior=lambda group: group.isel(chain=[1], draw=[1]))
    expected = plain.expected("marginal")[1:, 1:]
    assert_probabilities(oc.from_pymc(thinned, plain.model), "marginal", expected)


def test_posterior_dims_are_matched_by_name():
    specimen = effects.ZOO.specimen("lkj_centred")
    turned = edited(specimen.idata, posterior=lambda group: group.transpose(..., "patient"))
    specimen.verify("conditional", oc.from_pymc(turned, specimen.model))


def test_posterior_subjects_are_matched_by_label(plain):
    by_label = edited(plain.idata, posterior=lambda group: group.sortby("patient"))
    plain.verify("conditional", oc.from_pymc(by_label, plain.model))
