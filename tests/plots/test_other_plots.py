"""The remaining plots, and the report's page, draw their results' numbers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.special import ndtri

import ordcheck as oc
from ordcheck.plots.effect_distribution import normal_envelope
from plots.drawn import band_ends, marks, mean, words, xy
from plots.trials import trial_fit


def test_quantile_residuals(fit):
    result = oc.quantile_residual_ecdf(fit, level="marginal", random_seed=0)
    grid, ecdf = result["quantile"].to_numpy(), mean(result.ecdf).to_numpy()
    ((ax,),) = oc.plot_quantile_residuals(fit, level="marginal", random_seed=0)
    assert_allclose(xy(ax, "curve"), [grid, ecdf - grid], atol=1e-12)
    lower = marks(ax, "band")[0].get_xy()[: len(grid), 1]
    assert_allclose(lower, result.envelope[:, 0] - grid)
    ((ax,),) = oc.plot_quantile_residuals(result, kind="qq")
    assert_allclose(xy(ax, "curve"), ndtri([ecdf, grid]))


def test_subjects_come_worst_first(fit):
    result = oc.subject_trajectories(fit, 7, level="conditional")
    axes = oc.plot_subjects(result)
    for ax, subject in zip(axes.flat, pd.unique(result.subject.data), strict=True):
        own = result.isel(obs=result.subject == subject)
        assert ax.get_title().startswith(f"subject {subject}\n")
        assert_allclose(xy(ax, "observed"), [own.time, own.observed])
        assert_allclose(xy(ax, "curve")[1], own.expected)
        assert_allclose(band_ends(ax, own.time), own.credible)


def test_named_visits_keep_their_order():
    visits = ["screening", "day 1", "follow-up"]
    fit = trial_fit(times=pd.Categorical(visits, visits, ordered=True))
    ((ax,),) = oc.plot_subjects(fit, 1, level="conditional")
    assert [tick.get_text() for tick in ax.get_xticklabels()] == visits


def test_levels(report):
    axes = oc.plot_levels(report.levels)
    assert_allclose(xy(axes[0, 2], "values")[0], report.levels.log_score)
    ends = [line.get_segments()[0][:, 0] for line in marks(axes[0, 0], "credible")]
    assert_allclose(ends, report.levels[["brier_lower", "brier_upper"]])


def test_dependence(fit):
    result = oc.serial_dependence(fit, random_seed=0)
    ((lag, gap),) = oc.plot_dependence(fit, random_seed=0)
    assert_allclose(xy(lag, "values")[1], mean(result.lag_correlation))
    assert_allclose(band_ends(gap, result.gap), result.gap_band)
    axes = oc.plot_dependence(result, kind="transitions")
    assert_allclose([xy(ax, "observed")[1] for ax in axes.flat], result.transition_observed)


def test_effects(fit):
    draws = oc.effect_residuals(fit).to_numpy().reshape(80, -1)
    ((qq, age),) = oc.plot_effects(fit, "age")
    assert_allclose(xy(qq, "curve")[1], np.sort(draws).mean(axis=0))
    assert_allclose(xy(age, "values"), [oc.effect_residuals(fit).age, draws.mean(axis=0)])


@pytest.mark.parametrize("ranks", [np.arange(1, 21), np.array([1, 2, 50, 250, 499, 500])])
def test_the_effects_envelope_holds_whole_normal_samples(ranks):
    samples = np.sort(np.random.default_rng(3).normal(size=(3000, ranks[-1])))[:, ranks - 1]
    lower, upper = normal_envelope(ranks[-1], ranks, 0.9).T
    assert ((lower <= samples) & (samples <= upper)).all(axis=1).mean() == pytest.approx(0.9, 0.025)


def test_the_page_opens_on_the_strongest_finding(report):
    figure = report.plot(random_seed=0)
    assert isinstance(figure, Figure)
    headings = [text.get_text() for part in figure.subfigs for text in part.texts]
    assert next(x for x in headings if "lagged:" in x or x[0].isdigit()).startswith("1. Time")
    assert report.causes.advice[0] in words(figure)
    assert report.table.finding[0] in words(figure)
    assert any(marks(ax, "flagged") for ax in figure.axes[:2])


def test_the_page_of_a_pass_shows_the_usual_plots(report):
    shown = words(
        replace(report, table=report.table.assign(flagged=False), causes=report.causes[:0]).plot()
    )
    for name in "residuals by week", "calibration", "serial dependence", "effects":
        assert f"Not flagged: {name}" in shown


def test_posterior_means_of_effects_are_refused():
    means = oc.effect_residuals(trial_fit()).mean(["chain", "draw"])
    with pytest.raises(oc.OrdcheckError, match="shrunk"):
        oc.plot_effects(means)
