"""A posterior is verified against its model where that can be done, and the Fit says if not."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import bambi as bmb
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special
from support.posterior import container, edited, groups_of, interpreted, trace_of
from support.small import effects, respond, visits
from support.specimen import BambiSpecimen, probabilities
from support.zoo import formulas

import ordcheck as oc

TABLE = visits(5, (0, 1, 2))
QUIET = {"chains": 1, "progressbar": False, "compute_convergence_checks": False, "random_seed": 0}


def model_of(power):
    with pm.Model(coords={"patient": range(5)}) as model:
        eta = effects()[TABLE.patient.to_numpy()] + pm.Normal("g") * TABLE.week.to_numpy() ** power
        respond(eta, TABLE.y)
    return model


@cache
def sampled(sampler):
    with interpreted(), model_of(1) as model:
        rest = [rv for rv in model.free_RVs if rv.name != "g"]
        steps = {
            "NUTS": lambda: pm.NUTS(max_treedepth=2, early_max_treedepth=2),
            "HMC": lambda: pm.HamiltonianMC(step_scale=0.45, adapt_step_size=False),
            "mixed": lambda: [pm.NUTS(rest, max_treedepth=2), pm.Slice([model["g"]])],
        }
        return pm.sample(12, tune=0, step=steps[sampler](), **QUIET), model


def without_burn_in(idata):
    return edited(idata, posterior=lambda group: group.isel(draw=slice(4, None)))


@pytest.mark.parametrize("edit", [lambda idata: idata, without_burn_in], ids=["whole", "cut"])
@pytest.mark.parametrize("sampler", ["NUTS", "HMC"])
def test_the_log_density_tells_the_models_apart(sampler, edit):
    idata, model = sampled(sampler)
    assert "verified" not in repr(oc.from_pymc(edit(idata), model))
    with pytest.raises(oc.OrdcheckError, match="log density"):
        oc.from_pymc(edit(idata), model_of(2))


def test_the_log_likelihood_is_matched_by_label():
    idata, model = sampled("NUTS")
    p = oc.category_probabilities(idata, model=model, level="conditional")
    logs = np.log(p.isel(category=xr.DataArray(TABLE.y.to_numpy(), dims="obs"))).reset_coords(
        drop=True
    )
    stored = without_burn_in(
        container(posterior=groups_of(idata)["posterior"], log_likelihood=logs.to_dataset(name="y"))
    )
    assert "verified" not in repr(oc.from_pymc(stored, model))
    with pytest.raises(oc.OrdcheckError, match="log_likelihood"):
        oc.from_pymc(stored, model_of(2))


def renumbered():
    idata, model = sampled("NUTS")
    return edited(without_burn_in(idata), posterior=lambda g: g.assign_coords(draw=range(8))), model


def bare():
    idata, model = sampled("NUTS")
    return container(posterior=groups_of(idata)["posterior"]), model


@pytest.mark.parametrize("make", [lambda: sampled("mixed"), renumbered, bare])
def test_a_posterior_that_cannot_be_verified_is_read_and_says_so(make):
    fit = oc.from_pymc(*make())
    assert "not verified" in repr(fit)
    assert "not verified" in repr(oc.check(fit))


@pytest.mark.parametrize("name", ["cumulative_logit", "bernoulli_with_centred_predictors"])
def test_bambi_after_predict(name):
    with interpreted():
        specimen = formulas.ZOO[name]()
        specimen.model.predict(specimen.idata, kind="response")
        specimen.model.compute_log_likelihood(specimen.idata)
    fit = specimen.read()
    assert "p" in specimen.idata["posterior"]
    assert "verified" not in repr(fit)
    specimen.verify("marginal", fit)


def binary(formula="y ~ week + (1|patient)", **columns):
    table = TABLE.assign(y=TABLE.y % 2, week=TABLE.week + 5, **columns)
    return BambiSpecimen(bmb.Model(formula, table, family="bernoulli"), None)


def test_bambis_variational_draws_are_the_graphs_own():
    specimen = binary()
    raw = trace_of(specimen.graph, specimen.draws)
    expected = 1 - raw["posterior"]["p"].to_numpy()[..., None]
    for idata in raw, specimen.idata:
        fit = oc.from_bambi(idata, specimen.model)
        np.testing.assert_allclose(probabilities(fit, "conditional"), expected, atol=1e-9)
    assert np.ptp(special.logit(expected)) > 1


def test_bambi_names_the_formulas_own_columns():
    arm = np.array(["placebo", "drug"])[TABLE.patient % 2]
    fit = binary("y ~ arm + np.sqrt(week) + (1|patient)", treat=TABLE.patient % 2, arm=arm).read()
    assert fit.covariates == ("week", "arm")


def test_bambi_takes_further_columns():
    specimen = binary()
    with pytest.raises(oc.OrdcheckError, match="Add it to the model's data frame"):
        oc.residual_summary(specimen.read(), "age")
    fit = specimen.read(data=TABLE[["patient"]].assign(age=TABLE.patient % 2))
    assert oc.residual_summary(fit, "age").sizes["age"] == 2


def test_concurrent_readers_restore_the_recursion_limit():
    limit, (idata, model) = sys.getrecursionlimit(), bare()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: oc.from_pymc(idata, model), range(12)))
    assert sys.getrecursionlimit() == limit
