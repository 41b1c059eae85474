"""What all plots have in common: arguments, axes, text and global state."""

import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.colors import same_color
from matplotlib.figure import Figure
from support.posterior import posterior_of

import ordcheck as oc
from ordcheck.plots.text import shorten_all
from plots.drawn import marks, texts, words
from plots.trials import trial_fit

MARKUP = "<b>$5_a$</b>"
CONDITIONAL = {"level": "conditional"}
PLOTS = {
    oc.plot_calibration: (2, CONDITIONAL),
    oc.plot_residuals: (2, CONDITIONAL),
    oc.plot_vpc: (3, CONDITIONAL),
    oc.plot_quantile_residuals: (1, CONDITIONAL),
    oc.plot_subjects: (2, CONDITIONAL | {"subjects": 2}),
    oc.plot_levels: (4, CONDITIONAL),
    oc.plot_dependence: (2, CONDITIONAL),
    oc.plot_effects: (1, {}),
}


@pytest.mark.parametrize("plot", PLOTS)
def test_draws_in_given_axes_and_leaves_global_state_alone(fit, plot):
    count, keywords = PLOTS[plot]
    before, figure = dict(matplotlib.rcParams), Figure()
    given = figure.subplots(count)
    axes = plot(fit, ax=given, **keywords)
    assert axes.ravel().tolist() == np.ravel(given).tolist() == figure.axes
    assert "conditional" in words(figure)
    assert not pyplot.get_fignums()
    assert dict(matplotlib.rcParams) == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit, x: oc.plot_residuals(x, level="marginal"), "'level' would have no effect"),
        (lambda fit, x: oc.plot_vpc(x, num_samples=5), "'num_samples' would have no effect"),
        (lambda fit, x: oc.plot_calibration(x), r"result of calibration\(\)"),
        (lambda fit, x: oc.plot_levels(x), r"result of compare_levels\(\)"),
        (lambda fit, x: oc.plot_residuals(x.residual), r"result of residual_summary\(\)"),
        (lambda fit, x: oc.plot_residuals(x, ax=Figure().subplots()), "8 panels .* holds 1"),
        (lambda fit, x: oc.plot_residuals(x, ax="left"), "Matplotlib axes"),
        (lambda fit, x: oc.plot_residuals(x, report=True), "result of check"),
        (lambda fit, x: oc.plot_vpc(fit, kind="quantile"), "kind='quantile'"),
        (lambda fit, x: oc.plot_effects(fit, "week"), "constant within each subject"),
        (lambda fit, x: oc.plot_effects(fit, [], ci_prob=0.5), "no effect"),
        (lambda fit, x: oc.plot_dependence(fit, kind="transitions", max_lag=2), "no effect"),
    ],
)
def test_refusals_leave_no_figure(fit, summary, call, message):
    with pytest.raises(oc.OrdcheckError, match=message):
        call(fit, summary)
    assert not pyplot.get_fignums()


def test_user_text_is_shown_as_typed():
    fit = trial_fit([MARKUP, "$^$"], [MARKUP, "$^$"], response="$r$", time_name="$t$")
    for axes in [
        oc.plot_vpc(fit, "arm"),
        oc.plot_residuals(fit, "arm"),
        oc.plot_subjects(fit, 1),
        oc.plot_dependence(fit, kind="transitions"),
        oc.plot_effects(fit, "arm"),
    ]:
        figure = axes[0, 0].figure
        figure.draw_without_rendering()
        assert MARKUP in words(figure)
        assert not any(text.get_parse_math() for text in texts(figure) if "$" in text.get_text())


@pytest.mark.parametrize(
    ("times", "label"),
    [
        (pd.date_range("2024-01-01", periods=4, freq="30D", tz="Europe/Paris"), "Mar"),
        (pd.to_timedelta([0, 7, 14, 21], "D"), "week (days)"),
    ],
)
def test_dates_and_durations_as_time(times, label):
    fit = trial_fit([0, 1], times=times)
    for plot in oc.plot_residuals, oc.plot_subjects:
        keywords = {"subjects": 1} if plot is oc.plot_subjects else {}
        ((ax,),) = plot(fit, **CONDITIONAL, **keywords)
        ax.figure.draw_without_rendering()
        assert label in words(ax.figure)


def test_long_labels_stay_distinct():
    labels = [f"Investigational site number {i} (northern region)" for i in range(12)]
    assert len(set(shorten_all(labels, 30))) == 12


def test_data_follow_a_dark_style(summary):
    with pyplot.style.context("dark_background"):
        ax = oc.plot_vpc(summary.sel(level="marginal", arm="a"))[0, 0]
    assert same_color(marks(ax, "observed")[0].get_color(), "white")


def test_importing_the_package_loads_neither_pyplot_nor_pymc():
    code = "import sys, ordcheck; sys.exit(bool({'matplotlib.pyplot', 'pymc'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_posterior_stands_in_for_a_fit():
    import pymc as pm

    who = np.arange(60) // 3
    with pm.Model(coords={"patient": range(20)}) as model:
        b = pm.Normal("b", 0, pm.HalfNormal("sd"), dims="patient")
        pm.OrderedLogistic("y", eta=b[who], cutpoints=np.array([-1.0, 1.0]), observed=who % 3)
        idata = posterior_of({"patient": range(20)}, sd=1.0, b=("patient", np.linspace(-1, 1, 20)))
        assert oc.plot_effects(idata).shape == (1, 1)
    assert oc.plot_calibration(idata, model=model, **CONDITIONAL).shape == (1, 2)
