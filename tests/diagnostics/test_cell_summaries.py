"""Calibration and residual summaries against known values, pandas and SciPy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from support.cohort import LEVELS, exact_posterior, fixed_fit, flat, read, simulate, standard

import ordcheck as oc

ONE = {"level": "conditional", "random_seed": 1}
QUARTERS = special.logit([0.25, 0.75])


def mean(array):
    return array.mean(["chain", "draw"]).to_numpy().squeeze()


def test_negative_codes():
    fit = fixed_fit([-1, 0, 1], special.logit([1 / 3, 2 / 3]), categories=[-1, 0, 1])
    result = oc.residual_summary(fit, "everyone", **ONE)
    assert list(result.cutpoint) == [-1, 0]
    assert_allclose(result.residual, 0, atol=1e-12)


def test_an_unseen_category_is_shown():
    fit = fixed_fit([1, 2, 4, 4], [-1, 0, 1], categories=[1, 2, 3, 4])
    assert_allclose(mean(oc.residual_summary(fit, "everyone", **ONE).observed), [0.25, 0.5, 0.5])
    shares = oc.residual_summary(fit, "everyone", kind="category", **ONE).observed
    assert list(shares.category) == [1, 2, 3, 4]
    assert_allclose(mean(shares), [0.25, 0.25, 0, 0.5])


def test_named_categories_and_strata_keep_their_order():
    names = ["none", "mild", "severe"]
    y = pd.Categorical(["severe", "none", "mild", "none"], names, ordered=True)
    result = oc.residual_summary(fixed_fit(y, QUARTERS, before=y), "before", kind="category", **ONE)
    assert list(result.category) == list(result.before) == names
    assert_allclose(mean(result.observed), np.eye(3))


def test_a_missing_response_is_no_observation():
    fit = fixed_fit([0, np.nan, 2, 1], QUARTERS)
    result = oc.residual_summary(fit, "everyone", **ONE)
    assert_allclose(mean(result.observed), [1 / 3, 2 / 3])
    assert result.attrs["n_dropped"] == 1
    assert list(oc.category_residuals(fit, level="conditional").obs) == [0, 2, 3]


def test_hidden_by_pooling():
    y = np.repeat([0, 1, 2, 0, 1, 2], [10, 80, 10, 40, 20, 40])
    fit = fixed_fit(y, QUARTERS, arm=np.repeat(["A", "B"], 100))
    assert_allclose(oc.residual_summary(fit, "everyone", **ONE).residual, 0, atol=1e-12)
    by_arm = oc.residual_summary(fit, "arm", **ONE)
    assert_allclose(mean(by_arm.residual), [[-0.15, 0.15], [0.15, -0.15]])
    assert (np.abs(by_arm.simultaneous_band) < 0.15).all()


@pytest.mark.parametrize("kind", ["cumulative", "category", "quantile"])
def test_an_empty_cell_is_nan(kind):
    fit = fixed_fit([0, 1, 2, 1, 0], QUARTERS, arm=list("AAABB"), visit=[1, 2, 3, 1, 3])
    result = oc.residual_summary(fit, ["arm", "visit"], kind=kind, **ONE)
    empty = (result.arm == "B") & (result.visit == 2)
    for name in "observed", "predicted", "residual", "credible", "band", "simultaneous_band":
        assert (result[name].isnull() == empty).all(), name
    for name in "n_records", "n_subjects":
        assert (result[name] == 1 - empty).all()
    assert result.sparse.all()


@pytest.mark.parametrize("x", [[0, 0, 0, 0, 0, 1, 2, 3], [7] * 8])
def test_ties_are_never_split_and_leave_fewer_bins(x):
    fit = fixed_fit([0, 1] * 4, [0.0], x=x, eta=-np.array(x, float))
    for result in oc.residual_summary(fit, "x", bins=4, **ONE), oc.calibration(fit, bins=4, **ONE):
        counts = result.n_records.to_numpy().ravel()
        assert counts[0] == x.count(x[0])
        assert counts.sum() == 8
        assert counts.min() > 0
        assert len(counts) <= min(len(set(x)), 3)


@pytest.mark.parametrize("y", [[0, 0, 1, 1], [1, 1, 0, 0], [1, 0, 0, 1]])
def test_isotonic_ties(y):
    fit = fixed_fit(y, [0.0])
    assert_allclose(oc.calibration(fit, method="isotonic", **ONE).observed, 0.5)
    assert_allclose(oc.calibration_metrics(fit).discrimination, 0, atol=1e-12)


@settings(derandomize=True, max_examples=10, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(-6, 6), st.integers(0, 2)), min_size=1), st.integers(1, 6))
def test_bins_partition_the_records(pairs, bins):
    x, y = np.array(pairs).T
    fit = fixed_fit(y, QUARTERS, x=x, eta=x / 3)
    total = ((y[:, None] <= [0, 1]) - special.expit(QUARTERS - x[:, None] / 3)).sum(axis=0)
    by_x = oc.residual_summary(fit, "x", bins=bins, **ONE)
    for result, dim in (by_x, "x"), (oc.calibration(fit, bins=bins, **ONE), "bin"):
        assert result.sizes[dim] <= bins
        assert (result.n_records.sum(dim) == len(x)).all()
        assert_allclose(mean((result.residual * result.n_records).sum(dim)), total, atol=1e-9)
    inside = (by_x.x_lower.to_numpy()[:, None] <= x) & (x <= by_x.x_upper.to_numpy()[:, None])
    assert_allclose(by_x.n_records[:, 0], inside.sum(axis=1))


def record_residuals(fit, y, level, kind):
    if kind != "quantile":
        return flat(getattr(oc, f"{kind}_residuals")(fit, level=level))
    p = flat(oc.category_probabilities(fit, level=level))
    upper, mass = p.cumsum(axis=-1)[:, range(len(y)), y], p[:, range(len(y)), y]
    ends = special.ndtri(np.clip([upper - mass, upper], 0, 1))
    return ((stats.norm.pdf(ends[0]) - stats.norm.pdf(ends[1])) / mass)[..., None]


@pytest.mark.parametrize("kind", ["cumulative", "category", "quantile"])
@pytest.mark.parametrize("level", LEVELS)
def test_residual_summary_is_a_grouped_mean(level, kind):
    table, _, fit = standard()
    edges = [-5, -0.5, 0.3, 5]
    result = oc.residual_summary(
        fit, ["arm", "x"], bins={"x": edges}, level=level, kind=kind, ci_prob=0.8, random_seed=1
    )
    keys = [table.arm, pd.cut(table.x, edges, right=False, labels=False)]
    per_record = record_residuals(fit, table.y, level, kind)
    expected = np.array([pd.DataFrame(draw).groupby(keys).mean() for draw in per_record])
    assert_allclose(flat(result.residual).reshape(expected.shape), expected, atol=1e-7)
    assert_allclose(result.observed - result.predicted, result.residual, atol=1e-12)
    credible = np.moveaxis(np.quantile(expected, [0.1, 0.9], axis=0), 0, -1)
    assert_allclose(result.credible.to_numpy().reshape(credible.shape), credible, atol=1e-7)
    patients = table.patient.groupby(keys)
    assert_allclose(result.n_records.to_numpy().reshape(6, -1)[:, 0], patients.size())
    assert_allclose(result.n_subjects.to_numpy().reshape(6, -1)[:, 0], patients.nunique())
    assert_allclose(result.x, table.x.groupby(keys[1]).mean())
    assert (result.level, result.attrs["ci_prob"]) == (level, 0.8)
    assert kind != "quantile" or (result.predicted == 0).all()


@pytest.mark.parametrize("method", ["bins", "isotonic"])
@pytest.mark.parametrize("bins", [4, [0, 0.2, 0.55, 1]])
@pytest.mark.parametrize("level", ["conditional", "sequential"])
def test_calibration_bins_within_each_draw_and_stratum(level, bins, method):
    table, _, fit = standard()
    result = oc.calibration(fit, level=level, bins=bins, by="arm", method=method, random_seed=1)
    cdf = flat(oc.cumulative_probabilities(fit, level=level))
    observed, predicted = flat(result.observed), flat(result.predicted)
    for draw, arm, k in np.ndindex(3, 2, 3):
        frame = pd.DataFrame({"p": cdf[draw, :, k], "hit": 1.0 * (table.y <= k)})
        frame = frame[table.arm == arm].sort_values("p")
        if method == "isotonic":
            frame["hit"] = optimize.isotonic_regression(frame.hit).x
        cut = pd.qcut if bins == 4 else pd.cut
        means = frame.groupby(cut(frame.p, bins), observed=False).mean()
        assert_allclose(observed[draw, arm, k], means.hit, atol=1e-9)
        assert_allclose(predicted[draw, arm, k], means.p, atol=1e-9)


def test_a_smooth_summary_is_a_kernel_weighted_mean():
    table, _, fit = standard()
    result = oc.residual_summary(fit, ["t", "arm"], smooth=0.4, level="marginal", random_seed=1)
    per_record = flat(oc.cumulative_residuals(fit, level="marginal"))
    kernel = np.exp(-(((result.t.to_numpy()[:, None] - table.t.to_numpy()) / 0.4) ** 2) / 2)
    for arm in 0, 1:
        weights, own = kernel * (table.arm == arm).to_numpy(), result.sel(arm=arm)
        expected = weights @ per_record / weights.sum(axis=1)[:, None]
        assert_allclose(flat(own.residual), expected, atol=1e-9)
        assert_allclose(own.n_records[:, 0], weights.sum(axis=1))


@pytest.mark.parametrize("dtype", ["float64", "Float64", "Int64"])
def test_a_missing_number_is_left_out_and_a_missing_label_is_a_stratum(dtype):
    table, idata, _ = standard()
    known = table.index >= 10
    table = table.assign(
        age=(10 * table.x).round().where(known).astype(dtype),
        site=table.arm.map({0: "a", 1: "b"}).where(known),
    )
    fit = read(idata, table)
    result = oc.residual_summary(fit, "age", **ONE)
    total = flat(oc.cumulative_residuals(fit, level="conditional"))[:, known].sum(axis=1)
    assert_allclose(flat((result.residual * result.n_records).sum("age")), total, atol=1e-9)
    assert (oc.residual_summary(fit, "site", **ONE).n_records.sel(site="missing") == 10).all()
    assert oc.check(fit, by=["age", "site"]).table.pvalue.notna().all()


@pytest.mark.parametrize(
    "keywords",
    [
        {"by": "absent"},
        {"by": "level"},
        {"by": "fitted_share"},
        {"by": ["x", "x_lower"]},
        {"by": "x", "bins": 0},
        {"by": "x", "bins": [0, 1]},
        {"by": "x", "bins": [9, -9]},
        {"by": "patient", "bins": 3},
        {"by": "patient", "smooth": True},
        {"by": "x", "kind": "pearson"},
        {"by": "x", "level": "population"},
        {"by": "x", "ci_prob": 95},
        {"by": "x", "num_samples": 0},
    ],
    ids=str,
)
def test_refusals(keywords):
    table, idata, _ = standard()
    fit = read(idata, table.assign(level=table.arm, fitted_share=table.arm, x_lower=table.arm))
    with pytest.raises(oc.OrdcheckError):
        oc.residual_summary(fit, **keywords)


def test_a_numpy_count_of_bins():
    fit = standard()[2]
    for by in "x", ["x", "arm"]:
        assert oc.residual_summary(fit, by, bins=np.int64(3), **ONE).sizes["x"] == 3


@pytest.mark.parametrize(("by", "bins"), [("x", 4), (["x", "arm"], {"x": 4})])
def test_bins_are_not_ignored_beside_smooth(by, bins):
    with pytest.raises(oc.OrdcheckError, match="smooth="):
        oc.residual_summary(standard()[2], by, bins=bins, smooth=True, **ONE)


def test_an_unused_column_changes_no_seeded_result():
    table = simulate(10, 2, items=4).assign(x=0.0)
    idata, other = exact_posterior(table), table.assign(unused=np.arange(len(table))[::-1])
    results = [oc.quantile_residuals(read(idata, t), **ONE) for t in (table, other)]
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("kind", ["cumulative", "category"])
def test_the_band_of_a_long_scale_is_that_of_its_binomials(kind):
    """With the parameters known, each cell's SD is sqrt(p (1 - p) / n), up to a common factor."""
    cuts = special.logit(np.arange(1, 41) / 41)
    fit = fixed_fit(np.arange(82_000) % 41, cuts, arm=np.arange(82_000) // 41_000)
    result = oc.residual_summary(fit, "arm", kind=kind, **ONE)
    p, width = mean(result.predicted), np.ptp(result.simultaneous_band.to_numpy(), axis=-1)
    factor = width / 2 / np.sqrt(p * (1 - p) / 41_000)
    assert_allclose(factor, factor.mean(), rtol=1e-3)
    independent = special.ndtri(0.5 + 0.95 ** (1 / 82) / 2)
    assert factor.mean() == pytest.approx(independent if kind == "category" else 3.1, abs=0.1)
