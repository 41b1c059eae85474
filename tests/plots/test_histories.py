"""Plots under dropout and with a Markov element, and the transitions behind them."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import histories as h

import ordcheck as oc


def shift(r):
    return 0.8 * r.previous


@pytest.fixture(scope="module")
def table():
    table = h.simulated(h.schedule(600), shift)
    return h.until_leaving(table, np.array([0.02, 0.15, 0.5])[table.y])


@pytest.fixture(scope="module")
def fit(table):
    return h.read(table, shift, draws=100)


def marked(axes, gid):
    return [x for ax in axes.flat for x in ax.get_children() if x.get_gid() == gid]


def legend(axes):
    (own,) = axes.flat[0].figure.legends
    return " ".join(text.get_text() for text in [own.get_title(), *own.get_texts()])


def test_the_default_vpc_is_on_study_with_its_numbers_and_hazard(fit, table):
    axes = oc.plot_vpc(fit, "arm", random_seed=0)
    assert "on study: predicted" in legend(axes)
    assert f"{fit.dropout.hazards[''][2]:.0%} after 2" in legend(axes)
    assert not marked(axes, "outside")
    for row, expected in zip(axes, pd.crosstab(table.arm, table.t).to_numpy(), strict=True):
        assert [int(x.get_text()) for x in marked(row[:1], "on_study")] == expected.tolist()


@pytest.mark.parametrize("plot", [oc.plot_vpc, oc.plot_residuals])
def test_dropout_is_not_ringed_as_misfit_even_in_a_stored_result(fit, plot, tmp_path):
    oc.residual_summary(fit, "t", level="marginal", random_seed=0).to_netcdf(tmp_path / "m.nc")
    result = xr.load_dataset(tmp_path / "m.nc")
    assert (result.residual.mean(["chain", "draw"]) > result.simultaneous_band[..., 1]).any()
    axes = plot(result)
    assert not marked(axes, "outside")
    assert "marginal, ignoring dropout" in legend(axes)


def test_a_wrong_time_course_is_ringed_under_dropout(table):
    wrong = h.read(table, lambda v: shift(v) + v.t / 4, draws=100)
    assert marked(oc.plot_vpc(wrong, random_seed=0), "outside")


@pytest.mark.parametrize("plot", [oc.plot_vpc, oc.plot_transitions])
def test_a_plot_that_is_no_population_one_says_so(fit, table, plot):
    refused = h.read(table.assign(x=table.groupby("patient").previous.cummax()), lambda v: v.x)
    assert "one step ahead" in plot(refused)[0, 0].get_title()
    assert "conditional" in plot(fit, level="conditional")[0, 0].get_title()
    assert "\n" not in plot(fit)[0, 0].get_title()


def test_transitions_by_time_and_arm(fit, table):
    result = oc.serial_dependence(fit, by=["t", "arm"], level="on_study", random_seed=0)
    later = table.query("visit > 0")
    changes = pd.crosstab(
        [later.t, later.arm], np.sign(later.y - later.previous), normalize="index"
    )
    np.testing.assert_allclose(result.change_observed[1:].to_numpy().reshape(-1, 3), changes)
    moves = pd.crosstab(later.previous, later.y).to_numpy()
    counts = (result.transition_observed * result.transition_count).sum(["t", "arm"])
    np.testing.assert_allclose(counts, moves)
    band, observed = result.change_band[1:], result.change_observed[1:]
    assert ((band[..., 0] <= observed) & (observed <= band[..., 1])).mean() > 0.7

    axes = oc.plot_transitions(result)
    assert [ax.get_title() for ax in axes[0]] == ["y lower", "y same", "y higher"]
    np.testing.assert_allclose(marked(axes[1:, 2:], "observed")[0].get_ydata(), observed[:, 1, 2])
    assert oc.plot_transitions(result, kind="category").shape == (6, 3)


def test_transitions_show_a_missing_markov_element(table):
    result = oc.serial_dependence(
        h.read(table, lambda v: 0.8, draws=100), level="on_study", random_seed=0
    )
    same = result.sel(change="same")
    assert same.change_observed > same.change_band[1]


def test_a_stratum_of_serial_dependence_is_that_of_its_subjects_alone(table):
    def lags(own, **keywords):
        return oc.serial_dependence(h.read(own, shift), max_lag=2, **keywords).lag_correlation

    alone = lags(table[table.arm == 0])
    np.testing.assert_allclose(lags(table, by="arm").sel(arm=0), alone, atol=1e-3)


def test_transitions_stay_within_each_item():
    table = h.simulated(h.schedule(items=2), lambda r: 5 * r["item"] - 2.5)
    result = oc.serial_dependence(h.read(table, lambda v: 5 * v["item"] - 2.5))
    later = table.query("visit > 0")
    np.testing.assert_allclose(
        result.transition_observed, pd.crosstab(later.previous, later.y, normalize="index")
    )


def test_results_that_a_plot_cannot_draw(fit):
    with pytest.raises(oc.OrdcheckError, match="with a time in by="):
        oc.plot_transitions(oc.serial_dependence(fit))
    with pytest.raises(oc.OrdcheckError, match="draws one stratum"):
        oc.plot_dependence(oc.serial_dependence(fit, by="arm"))


def test_the_move_from_a_baseline_outside_the_records_is_a_transition(table):
    later = table.query("visit > 0")
    result = oc.serial_dependence(h.read(later, shift), level="on_study")
    moves = pd.crosstab(later.previous, later.y, normalize="index")
    np.testing.assert_allclose(result.transition_observed, moves)

    filled = h.read(table.assign(previous=table.previous.clip(0)), shift)
    assert oc.serial_dependence(filled).transition_count.sum() == len(later)
