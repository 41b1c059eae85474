"""Merged classes, the mean score, nominal visits, Deterministics, and results as tables."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from plots.trials import trial_fit
from support import small
from support.cohort import standard
from support.public import XARRAY

import ordcheck as oc
from ordcheck.stats.schedule import visit_edges

KEYWORDS = {"by": "week", "level": "marginal", "random_seed": 0}


@pytest.fixture(scope="module")
def long_scale():
    return trial_fit(range(11))


@pytest.mark.parametrize(
    "merge",
    [
        [(0, 3), (4, 6), (7, 10)],
        [range(4), [4, 5, 6], range(7, 11)],
        ["0-3", "4-6", "7-10"],
        [3, 6],
    ],
)
def test_merged_classes_are_sums_of_categories(long_scale, merge):
    whole, merged = (
        oc.residual_summary(long_scale, kind="category", merge=x, **KEYWORDS) for x in (None, merge)
    )
    assert merged.category.to_numpy().tolist() == [
        f"{a}\N{EN DASH}{b}" for a, b in [(0, 3), (4, 6), (7, 10)]
    ]
    for name in "observed", "predicted":
        assert_allclose(merged[name], np.add.reduceat(whole[name].data, [0, 4, 7], axis=-1))


@pytest.mark.parametrize("merge", [[(0, 3), (5, 10)], [(0, 10)], [6, 3], [(0, 3), (4, 12)], 3])
def test_classes_must_divide_the_scale(long_scale, merge):
    with pytest.raises(oc.OrdcheckError, match="merge="):
        oc.residual_summary(long_scale, merge=merge, **KEYWORDS)


def test_the_mean_score_and_its_band(long_scale):
    keywords = KEYWORDS | {"level": "conditional"}
    mean = oc.residual_summary(long_scale, kind="mean", **keywords).isel(week=0)
    table = long_scale.records.table
    p = oc.category_probabilities(long_scale, level="conditional")[..., (table.week == 0).values, :]
    expected, squares = (p.data @ np.arange(11) ** power for power in (1, 2))
    assert_allclose(mean.observed, table.pain.cat.codes[table.week == 0].mean())
    assert_allclose(mean.predicted, expected.mean(axis=-1))
    sd = np.sqrt((squares - expected**2).mean() / 60)
    assert_allclose(np.ptp(mean.simultaneous_band.data) / 2, 2.57 * sd, rtol=0.04)  # of five visits


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(2, 8), min_size=1, max_size=9), st.integers(0, 100))
def test_bins_follow_a_schedule_despite_lateness_leavers_and_extra_visits(gaps, seed):
    rng, planned = np.random.default_rng(seed), np.cumsum([0, *gaps])
    subject, visit = np.indices((100, len(planned))).reshape(2, -1)
    stays = visit <= rng.integers(0, 2 * len(planned), 100)[subject]
    subject, visit = subject[stays], visit[stays]
    times = planned[visit] + rng.uniform(-0.4, 0.4, len(visit))
    edges = visit_edges(
        np.append(subject, [0, 1, 2]), np.append(times, rng.uniform(0, planned[-1], 3))
    )
    together = pd.crosstab(np.searchsorted(edges, times), visit)
    assert min(together.max(axis=i).sum() for i in (0, 1)) > 0.97 * len(visit)


def test_nominal_times_label_the_bins_and_random_times_have_none():
    table, rng = small.visits(60, weeks=(0, 1, 2, 4, 12)), np.random.default_rng(0)
    late = table.assign(week=table.week * rng.uniform(0.9, 1.1, len(table)))
    summary = oc.residual_summary(small.with_covariate(late, late.week), **KEYWORDS)
    assert summary.week.to_numpy().tolist() == [0, 1, 2, 4, 12]
    assert (summary.n_records == 60).all()
    assert visit_edges(table.patient.to_numpy(), rng.random(len(table))) is None


def test_a_deterministic_counts_for_a_typical_subject():
    table = small.visits(weeks=(1, 2, 4))
    with pm.Model(coords={"patient": range(30)}) as model:
        rate = pm.LogNormal("rate", -1, pm.HalfNormal("omega"), dims="patient")
        conc = pm.math.exp(-rate[table.patient.values] * pm.Data("week", table.week))
        pm.Deterministic("conc", conc)
        small.respond(3 * conc, table.y)
    idata = small.trace(model, omega=0.5, rate=np.linspace(0.1, 1, 30))
    fit = oc.from_pymc(idata, model, data=table, time="week")
    typical = np.exp(-np.exp(-1) * np.array([4, 2, 1]))
    for own in fit, fit.with_data(table):
        by_conc, by_week = (oc.residual_summary(own, x, level="marginal") for x in ("conc", "week"))
        assert_allclose(by_conc.conc, typical)
        assert_allclose(by_conc.residual, by_week.residual[:, :, ::-1], atol=1e-9)
    assert_allclose(oc.predict(fit, pd.DataFrame({"week": [4, 2, 1]})).conc, typical)
    assert "conc" not in fit.records.table
    with pytest.raises(oc.OrdcheckError, match="free of the subjects' fitted effects"):
        oc.residual_summary(fit, "rate")


@pytest.mark.parametrize("name", XARRAY)
def test_every_result_makes_a_table(name):
    result = XARRAY[name](standard()[2])
    table = oc.to_table(result, ci_prob=0.8)
    assert not {"chain", "draw", "ci_bound"} & set(table)
    if name in ("residual_summary", "calibration"):
        draws = result.residual.stack(sample=["chain", "draw"])
        assert len(table) == result.n_records.size
        assert_allclose(table.residual, draws.mean("sample").data.ravel())
        assert_allclose(table.residual_upper, draws.quantile(0.9, "sample").data.ravel())
        assert_allclose(table.band_lower, result.band.isel(ci_bound=0).data.ravel())


def test_the_levels_fit_a_terminal(long_scale):
    levels = oc.compare_levels(long_scale)
    assert max(map(len, repr(levels).splitlines())) <= 80
    assert f"{levels.rps_upper['marginal']:.3f}" in repr(levels)


def test_a_deterministic_in_another_order_than_the_records_is_refused():
    table = small.visits()
    with pm.Model(coords={"patient": range(30)}) as model:
        backwards = pm.Deterministic("conc", pm.Normal("k") * table.week.to_numpy()[::-1])
        small.respond(small.effects()[table.patient.values] + backwards[::-1], table.y)
    fit = oc.from_pymc(small.trace(model), model, data=table, time="week")
    with pytest.raises(oc.OrdcheckError, match="'conc'"):
        oc.residual_summary(fit, "conc")
