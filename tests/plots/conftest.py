import matplotlib
import pytest
from matplotlib import pyplot

import ordcheck as oc
from plots.trials import trial_fit

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="package")
def fit():
    """A trial whose responses at week 2 are higher than the model says."""
    return trial_fit(["none", "mild", "severe"], bend=2.0)


@pytest.fixture(scope="package")
def report(fit):
    return oc.check(fit, by="arm", random_seed=0)


@pytest.fixture(scope="package")
def summary(fit):
    return oc.residual_summary(fit, ["week", "arm"], random_seed=0)
