"""Reading changes none of its inputs, and changing them later does not change the fit."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import xarray as xr
from support.handmade import intercept_posterior, read_intercept
from support.posterior import groups_of
from support.specimen import LEVELS, probabilities
from support.trial import Trial
from support.zoo import formulas
from support.zoo.parts import TRIAL, plain


def use(fit, table):
    for level in LEVELS:
        probabilities(fit, level)
    probabilities(fit.with_data(table), "marginal")


def assert_same_trace(idata, before):
    after = groups_of(idata)
    assert list(after) == list(before)
    for name, group in before.items():
        xr.testing.assert_identical(after[name], group)


def state_of(model):
    return {
        "names": list(model.named_vars),
        "coords": dict(model.coords),
        "data": {variable.name: variable.get_value().tolist() for variable in model.data_vars},
        "graph": pytensor.dprint(model.observed_RVs, file="str"),
    }


def test_from_pymc():
    specimen, table = plain(), TRIAL.table()
    trace, model = groups_of(specimen.idata), state_of(specimen.model)
    use(specimen.read(data=table, subject="patient", time="t"), Trial((2, 3), prefix="Q").table())
    assert_same_trace(specimen.idata, trace)
    assert state_of(specimen.model) == model
    pd.testing.assert_frame_equal(table, TRIAL.table())


def test_from_bambi():
    specimen = formulas.bernoulli_with_centred_predictors()
    trace, model = groups_of(specimen.idata), state_of(specimen.graph)
    table = specimen.model.data.copy()
    use(specimen.read(time="t"), Trial((2, 3), k=2, prefix="Q").table())
    assert_same_trace(specimen.idata, trace)
    assert state_of(specimen.graph) == model
    pd.testing.assert_frame_equal(specimen.model.data, table)


def test_from_arviz():
    idata, table = intercept_posterior(), TRIAL.table()
    trace = groups_of(idata)
    use(read_intercept(idata, table, time="t"), Trial((2, 3), prefix="Q").table())
    assert_same_trace(idata, trace)
    pd.testing.assert_frame_equal(table, TRIAL.table())


def test_reading_inside_a_model_block_adds_nothing_to_it():
    specimen = plain()
    before = state_of(specimen.model)
    with specimen.model:
        probabilities(specimen.read(), "marginal")
    assert state_of(specimen.model) == before


def test_set_data_after_reading():
    specimen = plain()
    fit = specimen.read()
    pm.set_data({"t": TRIAL.t + 5}, model=specimen.model)
    for level in LEVELS:
        specimen.verify(level, fit)


def test_editing_the_table_after_reading():
    table = TRIAL.table()
    fit = read_intercept(data=table)
    table.loc[:, "t"] = 9.0
    expected = probabilities(read_intercept(), "conditional")
    np.testing.assert_array_equal(probabilities(fit, "conditional"), expected)
