"""Results that release 0.1.0 saved as netCDF (format 1) still open and plot."""

from pathlib import Path

import pytest
import xarray as xr

import ordcheck as oc

STORED = Path(__file__).parent / "format_1"
PLOTS = {
    "calibration": oc.plot_calibration,
    "residual_summary": oc.plot_residuals,
    "quantile_residual_ecdf": oc.plot_quantile_residuals,
    "serial_dependence": oc.plot_dependence,
    "subject_trajectories": oc.plot_subjects,
}


@pytest.mark.parametrize("name", PLOTS)
def test_datasets_plot(name):
    axes = PLOTS[name](xr.load_dataset(STORED / f"{name}.nc"))
    assert axes.flat[0].has_data()


@pytest.mark.parametrize("load", [xr.load_dataarray, xr.load_dataset])
def test_effects_keep_the_covariates_that_the_model_used(load):
    stored = load(STORED / "effect_residuals.nc")
    assert {"arm", "age", "height"} <= set(stored.coords)
    labels = [ax.get_xlabel() for ax in oc.plot_effects(stored)[0, 1:]]
    assert labels == ["arm", "age"]
    assert not stored["arm"].attrs
