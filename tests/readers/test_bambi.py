"""`from_bambi`, on traces that went through Bambi's own `Model.fit`."""

import bambi as bmb
import pytest
from support.posterior import edited
from support.specimen import LEVELS, BambiSpecimen, probabilities
from support.trial import Trial
from support.zoo import formulas, likelihoods
from support.zoo.formulas import GRADES, ZOO
from support.zoo.parts import TRIAL

import ordcheck as oc


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", ZOO)
def test_probabilities_match_the_formula(name, level):
    ZOO.specimen(name).verify(level)


def test_the_default_trace_lacks_the_offsets():
    assert "1|patient_offset" not in ZOO.specimen("cumulative_logit").idata["posterior"]


def test_categories_keep_their_names_and_order():
    result = oc.category_probabilities(ZOO.specimen("cumulative_logit").fit, level="conditional")
    assert list(result["category"].values) == GRADES


def test_columns_outside_the_formula_can_be_named():
    fit = ZOO.specimen("scaled_predictor").read(time="t")
    summary = oc.residual_summary(fit, by="arm", level="conditional")
    assert summary.sizes["arm"] == 2


def test_two_groupings_are_listed():
    with pytest.raises(oc.OrdcheckError, match="subject=") as refusal:
        ZOO.specimen("crossed_raters").read()
    assert refusal.match("patient")
    assert refusal.match("rater")


@pytest.mark.parametrize("keyword", ["subject", "time"])
def test_unknown_names(keyword):
    with pytest.raises(oc.OrdcheckError, match="typo"):
        ZOO.specimen("cumulative_logit").read(**{keyword: "typo"})


def test_a_family_that_is_not_ordinal():
    specimen = BambiSpecimen(bmb.Model("x ~ t + (1|patient)", TRIAL.table()), None)
    with pytest.raises(oc.OrdcheckError, match=r"(?i)gaussian|family"):
        specimen.read()


def test_a_pymc_model_is_sent_to_from_pymc():
    specimen = likelihoods.ZOO.specimen("plain")
    with pytest.raises(oc.OrdcheckError, match="from_pymc"):
        oc.from_bambi(specimen.idata, specimen.model)


def test_posterior_lacks_the_sd():
    specimen = ZOO.specimen("cumulative_logit")
    idata = edited(specimen.idata, posterior=lambda group: group.drop_vars("1|patient_sigma"))
    with pytest.raises(oc.OrdcheckError, match=r"1\|patient"):
        probabilities(oc.from_bambi(idata, specimen.model), "marginal")


def test_posterior_fitted_to_other_records():
    idata = formulas.cumulative_logit(Trial(seed=4)).idata
    with pytest.raises(oc.OrdcheckError, match=r"\by\b"):
        oc.from_bambi(idata, ZOO.specimen("cumulative_logit").model)
