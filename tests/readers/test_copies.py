"""A `Fit` and a `Report` survive pickling and copying, from every reader."""

import copy
import pickle
import subprocess
import sys
import threading

import bambi as bmb
import numpy as np
import pymc as pm
import pytensor
import pytest
import xarray as xr
from support.handmade import read_intercept
from support.public import assert_same
from support.small import effects, respond, trace
from support.specimen import BambiSpecimen
from support.zoo import effects as effect_zoo
from support.zoo import structures
from support.zoo.formulas import graded
from support.zoo.parts import TRIAL

import ordcheck as oc


def through_bambi():
    unpicklable, power = threading.Lock(), 2  # noqa: F841 - Bambi captures this namespace
    formula = "y ~ scale(x) + I(t ** power) + C(arm) + (1|patient)"
    return BambiSpecimen(bmb.Model(formula, graded(TRIAL), family="cumulative"), None).read(
        time="t"
    )


def through_a_long_scan():
    with TRIAL.model() as model:
        rate = pm.math.exp(effects() - 6)
        steps = pytensor.scan(
            lambda a, k: a - k * a,
            outputs_info=[rate.ones_like()],
            non_sequences=[rate],
            n_steps=700,
            return_updates=False,
        )
        respond(steps[-1][TRIAL.who], TRIAL.y)
    return oc.from_pymc(trace(model), model, data=TRIAL.table(), time="t")


def of_zoo(zoo, name):
    specimen = zoo.specimen(name)
    return lambda: specimen.read(**specimen.keywords | {"data": TRIAL.table(), "time": "t"})


READERS = {
    "plain formula": lambda: read_intercept(time="t"),
    "xarray formula": lambda: read_intercept(
        predictor=lambda v: xr.where(v.arm, v.b, v.t), time="t"
    ),
    "correlated effects": lambda: of_zoo(effect_zoo.ZOO, "lkj_centred")(),
    "an opaque operation": lambda: of_zoo(structures.ZOO, "gaussian_process_over_visits")(),
    "a long scan": through_a_long_scan,
    "Bambi": through_bambi,
}


def results(fit):
    return oc.cumulative_probabilities(fit, level="sequential")


@pytest.mark.parametrize("reader", READERS)
def test_copies_of_a_fit(reader):
    fit = READERS[reader]()
    expected, table = results(fit), graded(TRIAL) if reader == "Bambi" else TRIAL.table()
    for other in copy.copy(fit), copy.deepcopy(fit), pickle.loads(pickle.dumps(fit)):
        assert repr(other) == repr(fit)
        assert_same(results(other), expected)
    assert_same(results(pickle.loads(pickle.dumps(other.with_data(table)))), expected, 1e-3)


def test_copies_of_a_report():
    report = oc.check(read_intercept(time="t"))
    for other in copy.deepcopy(report), pickle.loads(pickle.dumps(report)):
        assert repr(other) == repr(report)
        assert_same(oc.check(other.fit).table.query("decides"), report.table.query("decides"))


def test_a_fit_opens_in_another_process(tmp_path):
    fit = through_bambi()
    (tmp_path / "fit").write_bytes(pickle.dumps((fit, graded(TRIAL))))
    code = (
        "import pickle, ordcheck as oc; fit, table = pickle.load(open('fit', 'rb'));"
        "print(oc.cumulative_probabilities(fit.with_data(table), level='marginal').sum().item())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    expected = oc.cumulative_probabilities(fit, level="marginal").sum()
    np.testing.assert_allclose(float(printed), expected)
