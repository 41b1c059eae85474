"""Figures that keep to a page, the plots of predictions and statistics, and the HTML file."""

import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import signal, stats

import ordcheck as oc
from ordcheck.stats.effect_shapes import GRID, estimated_densities
from plots.drawn import band_ends, marks, mean, words, xy
from plots.trials import trial_fit

DOSES = pd.CategoricalDtype(["placebo", "low", "mid", "high"]).categories


@pytest.mark.parametrize("size", [2, 5, 11])
@pytest.mark.parametrize(
    "plot",
    [
        lambda fit: oc.plot_vpc(fit, "arm"),
        lambda fit: oc.plot_residuals(fit, ["week", "arm"]),
        lambda fit: oc.plot_calibration(fit, by="arm", bins=3),
        oc.plot_subjects,
    ],
)
def test_defaults_keep_to_one_page(plot, size):
    figure = plot(trial_fit(range(size), DOSES))[0, 0].figure
    assert len(figure.axes) <= 16
    assert max(figure.get_size_inches()) <= 10.5


def test_ticks_and_counts_sit_at_the_visits_on_a_log_scale():
    fit = trial_fit(times=[0, 0.5, 2, 8, 24])
    ax = oc.plot_vpc(fit, kind="mean", log_x=True)[0, 0]
    assert ax.get_xscale() == "symlog"
    assert ax.get_xticks().tolist() == [0, 0.5, 2, 8, 24]
    assert [text.get_text() for text in marks(ax, "n_records")] == ["60"] * 5
    assert -0.25 < ax.get_xlim()[0] < 0


def test_a_visit_without_room_for_its_label_keeps_only_its_tick():
    ax = oc.plot_vpc(trial_fit(times=[0.5, 4, 11, 12, 24]), log_x=True)[0, 0]
    assert [(x.get_position()[0], x.get_text()) for x in ax.get_xticklabels(minor=True)] == [
        (12, "")
    ]


def test_a_rare_category_gets_a_range_of_its_own(fit):
    summary = oc.residual_summary(fit, "week", kind="category", level="marginal")
    for name in "observed", "predicted", "band":
        summary[name] = summary[name] * xr.DataArray([0.05, 1, 1], dims="category")
    rare, common, _ = (np.ptp(ax.get_ylim()) for ax in oc.plot_vpc(summary)[0])
    assert rare < common / 4


def test_models_share_the_panels(fit):
    results = {"a": oc.residual_summary(fit, "week", kind="category", level="marginal")}
    results["b"] = results["a"].assign(predicted=results["a"].predicted / 2)
    ax = oc.plot_vpc(results)[0, 1]
    truth = mean(results["a"].predicted)[:, 1].data
    assert_allclose(xy(ax, "curve")[1], [*truth, *truth / 2])
    assert "b: predicted" in words(ax.figure)
    assert oc.plot_calibration({"a": fit, "b": fit}).shape == (2, 2)


def test_single_draws_are_thin_lines(fit):
    curves = oc.calibration(fit, level="conditional")
    x, y = xy(oc.plot_calibration(curves, draws=3)[0, 0], "draws")
    assert_allclose(x[:10], curves.predicted[0, 0, 0])
    assert_allclose(y[-11:-1], curves.residual[-1, -1, 0])


def test_the_page_marks_only_the_point_of_each_finding(report):
    figure = report.plot()
    assert figure.get_size_inches()[1] <= 11
    (row,) = report.table[report.table.finding == report.causes.finding[0]][:1].itertuples()
    (cited,) = (ax for ax in figure.axes[:2] if marks(ax, "flagged"))
    assert cited.get_title().startswith(f"pain ≤ {row.cutpoint}")
    assert xy(cited, "flagged")[0].tolist() == [2]
    assert not any(marks(ax, "outside") for ax in figure.axes)


def test_groups_keep_one_order_and_name_the_subjects(fit):
    arm = fit.records.table.arm.astype(pd.CategoricalDtype(["b", "a"]))
    own = trial_fit()
    own.records.table["arm"] = arm
    ticks = [x.get_text() for x in oc.plot_effects(own, "arm")[0, 1].get_xticklabels()]
    assert ticks == oc.residual_summary(own, "arm").arm.data.tolist() == ["b", "a"]
    assert "arm = b" in oc.plot_subjects(own, [1], by="arm")[0, 0].get_title()


@pytest.mark.parametrize(("mode", "n_modes"), [(0, 1), (0.95, 2)])
def test_the_density_has_two_modes_only_if_the_effects_do(mode, n_modes):
    """Each effect is seen with an error of SD 0.5, and drawn under a standard normal prior."""
    rng = np.random.default_rng(0)
    z = mode * rng.choice([-1, 1], 200) + np.sqrt(1 - mode**2) * rng.normal(size=200)
    seen = z + 0.5 * rng.normal(size=200)
    density = estimated_densities(rng.normal(0.8 * seen, np.sqrt(0.2), (400, 200)))[0]
    assert len(signal.find_peaks(density, prominence=0.05)[0]) == n_modes
    if not mode:
        assert_allclose(density, stats.norm.pdf(GRID), atol=0.03)


def test_predictions_are_drawn_with_their_credible_bands(fit):
    rows = pd.DataFrame({"t": np.tile([0, 0.3, 0.9], 2), "arm": np.repeat(["a", "b"], 3)})
    result = oc.predict(fit, rows)
    ax = oc.plot_predictions(result, by=[], kind="mean", ci_prob=0.8)[0, 0]
    own = result.mean_score[..., :3]
    assert_allclose(xy(ax, "curve"), [[0, 0.3, 0.9], mean(own)])
    assert_allclose(band_ends(ax, [0, 0.3, 0.9]), own.quantile([0.1, 0.9], ["chain", "draw"]).T)
    assert len(marks(oc.plot_predictions(result)[0, 2], "curve")) == 2


def test_a_statistic_is_drawn_in_its_band(fit):
    result = oc.subject_statistic(fit, "change", by="arm", random_seed=0)
    ax = oc.plot_subject_statistic(result)[0, 0]
    assert_allclose(xy(ax, "observed")[1], result.observed)
    assert_allclose(band_ends(ax, [-0.2, 0.8]), result.band)


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.names, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.names.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_html_file_stands_alone_and_keeps_text_as_text(tmp_path):
    markup = '<script>"$5_a$"</script>'
    fit = trial_fit([markup, "b"], response="<i>y</i>", subjects=30)
    report, own = oc.check(fit), oc.plot_levels(fit)
    include = {
        markup: [markup, own, pd.DataFrame({markup: [markup]}), oc.compare({markup: report})]
    }
    open_before = pyplot.get_fignums()
    path = report.to_html(tmp_path / "report.html", title=markup, include=include)
    page = Tags(path.read_text("utf-8"))
    assert not {"script", "i", "link"} & page.names
    assert len(page.links) == 8
    assert all(link.startswith("data:image/png;base64,") for link in page.links)
    assert page.text.count(markup) >= 7
    assert re.search(rf"seed\s+{report.seed}\s.*ordcheck\s+{oc.__version__}", page.text, re.DOTALL)
    assert pyplot.get_fignums() == open_before
