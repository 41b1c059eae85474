"""A call of every public function of a fit, seeded, and comparing what they return."""

from functools import partial

import pandas as pd
import xarray as xr

import ordcheck as oc
from support.posterior import groups_of

PER_RECORD = {
    "cumulative_probabilities": partial(oc.cumulative_probabilities, level="marginal"),
    "category_probabilities": partial(oc.category_probabilities, level="conditional"),
    "cumulative_residuals": partial(oc.cumulative_residuals, level="held_out"),
    "category_residuals": partial(oc.category_residuals, level="marginal"),
    "quantile_residuals": partial(oc.quantile_residuals, level="marginal", random_seed=1),
    "subject_log_likelihood": oc.subject_log_likelihood,
    "effect_residuals": oc.effect_residuals,
}
_THREE = {"level": ["conditional", "marginal", "held_out"], "random_seed": 1}
SUMMARIES = {
    "calibration": partial(oc.calibration, bins=4, **_THREE),
    "isotonic": partial(oc.calibration, bins=4, method="isotonic", random_seed=1),
    "residual_summary": partial(oc.residual_summary, by="t", **_THREE),
    "quantile_summary": partial(oc.residual_summary, by="t", kind="quantile", random_seed=1),
    "mean_summary": partial(oc.residual_summary, by="t", kind="mean", random_seed=1),
    "smooth_summary": partial(oc.residual_summary, by="t", smooth=True, random_seed=1),
    "quantile_residual_ecdf": partial(oc.quantile_residual_ecdf, random_seed=1),
    "calibration_metrics": oc.calibration_metrics,
}
NEED_TIME = {
    "sequential_summary": partial(
        oc.residual_summary, by="t", kind="category", level="sequential", random_seed=1
    ),
    "serial_dependence": partial(oc.serial_dependence, random_seed=1),
    "subject_trajectories": oc.subject_trajectories,
    "subject_statistic": partial(
        oc.subject_statistic, statistic=lambda y, time: y[-1], random_seed=1
    ),
    "predict": lambda fit, **options: oc.predict(
        fit, fit.records.table, level=["marginal", "sequential"], **options
    ),
}
OTHERS = {
    "compare_levels": oc.compare_levels,
    "check": partial(oc.check, random_seed=1),
    "to_arviz": partial(oc.to_arviz, random_seed=1),
}
XARRAY = PER_RECORD | SUMMARIES | NEED_TIME
EVERYTHING = XARRAY | OTHERS


def assert_same(actual, expected, atol=1e-9):
    """Compare two results of one function, to within rounding."""
    assert type(actual) is type(expected)
    if isinstance(actual, oc.Report):
        assert_same(actual.table, expected.table, atol)
        assert_same(actual.levels, expected.levels, atol)
    elif isinstance(actual, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected, rtol=0, atol=atol)
    elif type(actual) in (xr.Dataset, xr.DataArray):
        xr.testing.assert_allclose(actual.compute(), expected, rtol=0, atol=atol)
    else:
        for name in "posterior_predictive", "log_likelihood", "observed_data":
            assert_same(groups_of(actual)[name], groups_of(expected)[name], atol)
