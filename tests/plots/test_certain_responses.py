"""Every plot of a model in which some responses are certain."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from support.cohort import draws_of
from support.small import effects, visits

import ordcheck as oc
from plots.drawn import marks


def absorbing_fit():
    """Return the fit of a trial in which the top category is never left."""
    rng, y = np.random.default_rng(1), np.zeros((40, 6), int)
    b = rng.normal(size=40)
    for j in range(1, 6):
        moved = np.digitize(b + y[:, j - 1] + rng.logistic(size=40), [0, 2.5])
        y[:, j] = np.where(y[:, j - 1] == 2, 2, moved)
    table = visits(40, range(5)).assign(last=y[:, :-1].ravel(), y=y[:, 1:].ravel())
    with pm.Model(coords={"patient": range(40)}) as model:
        eta = effects()[table.patient.to_numpy()] + table["last"].to_numpy()
        cdf = pm.math.sigmoid(pm.Normal("c", shape=2) - eta[:, None])
        cdf = cdf * (table[["last"]].to_numpy() != 2)
        p = pt.stack([cdf[:, 0], cdf[:, 1] - cdf[:, 0], 1 - cdf[:, 1]], axis=1)
        pm.Categorical("y", p, observed=table.y.to_numpy())
    cuts, drawn = rng.normal([0, 2.5], 0.1, (1, 60, 2)), rng.normal(b, 0.1, (1, 60, 40))
    idata = draws_of({"patient": range(40)}, (1, 60), c=("k", cuts), sd=1, b=("patient", drawn))
    return oc.from_pymc(idata, model, data=table, time="week")


@pytest.fixture(scope="module")
def absorbing():
    return absorbing_fit()


PLOTS = {
    "calibration": oc.plot_calibration,
    "isotonic": lambda fit: oc.plot_calibration(fit, method="isotonic"),
    "residuals": lambda fit: oc.plot_residuals(fit, by="last"),
    "quantile": lambda fit: oc.plot_residuals(fit, by="last", kind="quantile"),
    "vpc": lambda fit: oc.plot_vpc(fit, by="last"),
    "quantile residuals": oc.plot_quantile_residuals,
    "dependence": oc.plot_dependence,
    "subjects": oc.plot_subjects,
    "levels": oc.plot_levels,
    "report": lambda fit: np.array(oc.check(fit).plot().axes),
}


@pytest.mark.parametrize("name", PLOTS)
def test_limits_are_finite_and_of_a_probabilitys_size(absorbing, name):
    limits = np.array([ax.get_ylim() for ax in np.ravel(PLOTS[name](absorbing))])
    assert np.abs(limits).max() < 10


def test_a_certain_cell_is_never_ringed(absorbing):
    axes = oc.plot_residuals(oc.residual_summary(absorbing, "last", random_seed=0).sel(last=[2]))
    assert not any(marks(ax, "outside") for ax in axes.flat)
