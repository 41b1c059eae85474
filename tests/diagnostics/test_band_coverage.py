"""Bands at known parameters, against data sets simulated in NumPy."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from support import cohort
from support.cohort import CUTS, exact_fit, flat, responses, simulate, trend
from support.posterior import groups_of
from support.truth import cumulative

import ordcheck as oc

SD, SETS = 2.0, 2000
GRID = np.linspace(-5, 5, 41) * SD
PRIOR = stats.norm.logpdf(GRID, scale=SD)[:, None]


class Trials:
    """One observed trial, and many more of its design."""

    def __init__(self, items):
        self.table = simulate(30, 3, sd=SD, items=items).sort_values(["patient", "t"])
        self.fit = exact_fit(self.table, sd=SD, shape=(2, SETS // 2))
        self.eta, self.rng = trend(self.table).to_numpy().reshape(30, -1), np.random.default_rng(7)
        self.cdf = cumulative(CUTS, GRID[:, None] + self.eta[:, None])  # subject, node, record, k
        self.b = self.rng.normal(0, SD, (SETS, 30, 1))
        self.y = responses(cumulative(CUTS, self.b + self.eta), self.rng)

    def log_likelihood(self, y):
        """Return (..., subject, node, record)."""
        logs = np.log(np.diff(self.cdf, prepend=0, append=1))
        return logs[np.arange(30)[:, None], :, np.arange(y.shape[-1]), y].swapaxes(-1, -2)

    def predict(self, logs):
        weights = special.softmax(PRIOR + logs + 0 * self.eta[:, None], axis=-2)
        return np.einsum("...sqi,sqik->...sik", weights, self.cdf)

    @cache  # noqa: B019
    def replicates(self, level):
        """Return responses (set, subject, record) and their predictions at a level."""
        if level == "conditional":
            return self.y, cumulative(CUTS, self.b + self.eta)
        if level == "marginal":
            return self.y, self.predict(0)
        if level == "held_out":
            logs = self.log_likelihood(self.y)
            return self.y, self.predict(logs.sum(axis=-1, keepdims=True) - logs)
        t = self.table.t.to_numpy()[: self.eta.shape[1]]
        logs = self.log_likelihood(self.table.y.to_numpy().reshape(30, -1)) @ (t[:, None] < t)
        chances = special.softmax(PRIOR + logs, axis=1).cumsum(axis=1).swapaxes(1, 2)
        shared = self.rng.random((SETS, 30, 3))[..., np.unique(t, return_inverse=True)[1], None]
        b = GRID[(shared > chances[..., :-1]).sum(axis=-1)]
        return responses(cumulative(CUTS, b + self.eta), self.rng), self.predict(logs)

    def cell_means(self, level, by):
        y, cdf = self.replicates(level)
        residual = ((y[..., None] <= np.arange(3)) - cdf).reshape(SETS, -1, 3)
        column = self.table[by].to_numpy()
        return np.stack([residual[:, column == v].mean(axis=1) for v in np.unique(column)], axis=1)


trials = cache(Trials)


def inside(values, band):
    band = band.to_numpy()
    return (band[..., 0] - 1e-4 <= values) & (values <= band[..., 1] + 1e-4)


@pytest.mark.parametrize("by", ["arm", "t"])
@pytest.mark.parametrize(
    ("level", "items"), [("marginal", 1), ("held_out", 1), ("sequential", 1), ("sequential", 3)]
)
def test_bands_hold_their_share_of_data_sets(level, items, by):
    known = trials(items)
    result = oc.residual_summary(known.fit, by, level=level, ci_prob=0.9, random_seed=1)
    means = known.cell_means(level, by)
    # A mean of indicators takes few values, so the ends of the band carry some of the mass.
    band = result.band.to_numpy()
    strictly = (band[..., 0] + 1e-3 < means) & (means < band[..., 1] - 1e-3)
    assert strictly.mean() - 0.02 < 0.9 < inside(means, result.band).mean() + 0.02
    assert inside(means, result.simultaneous_band).all(axis=(1, 2)).mean() == pytest.approx(
        0.95, abs=0.025
    )


@pytest.mark.parametrize("level", ["conditional", "marginal", "held_out"])
def test_the_envelope_holds_the_whole_ecdf(level):
    known = trials(1)
    result = oc.quantile_residual_ecdf(known.fit, level=level, random_seed=1)
    y, cdf = known.replicates(level)
    p = np.broadcast_to(np.diff(cdf, prepend=0, append=1), (*y.shape, 4))
    mass, upper = (np.take_along_axis(x, y[..., None], -1) for x in (p, p.cumsum(axis=-1)))
    u = (upper - mass * np.random.default_rng(2).random(mass.shape)).reshape(SETS, -1, 1)
    curves = (u <= result["quantile"].to_numpy()).mean(axis=1)
    assert inside(curves, result.envelope).all(axis=1).mean() == pytest.approx(0.95, abs=0.025)


def test_the_ecdf_is_that_of_the_quantile_residuals():
    *_, fit = cohort.standard()
    result = oc.quantile_residual_ecdf(fit, level="marginal", random_seed=4)
    u = flat(oc.quantile_residuals(fit, level="marginal", scale="uniform", random_seed=4))
    assert_allclose(flat(result.ecdf), (u[..., None] <= result["quantile"].to_numpy()).mean(axis=1))


def test_conditional_residuals_per_draw_are_calibrated():
    fit = exact_fit(simulate(800, 4, sd=SD), sd=SD, shape=(2, 10))
    z = oc.quantile_residuals(fit, level="conditional", random_seed=1)
    assert float(z.std()) == pytest.approx(1, abs=0.025)
    slope = oc.calibration_metrics(fit, level="conditional").slope
    assert float(slope.mean()) == pytest.approx(1, abs=0.05)
    residual = oc.calibration(fit, level="conditional", random_seed=1).residual
    assert np.abs(residual.mean(["chain", "draw"])).max() < 0.04


def test_a_replicate_gives_each_subject_one_fresh_effect():
    table = simulate(2, 2).sort_values("patient").assign(y=1)
    idata = cohort.draws_of(
        {"patient": ["P000", "P001"]},
        (2, 4000),
        cutpoints=("k", [0]),
        sd_b=2,
        b=("patient", [9, 9]),
    )
    fit = cohort.read(idata, table, predictor=lambda v: v.b, link="probit")
    y = flat(groups_of(oc.to_arviz(fit, random_seed=1))["posterior_predictive"].y)
    within = 2 / np.pi * np.arcsin(4 / 5)
    expected = np.kron(np.eye(2), [[1, within], [within, 1]])
    assert_allclose(np.corrcoef(y.T), expected, atol=0.04)
    assert_allclose(y.mean(axis=0), 0.5, atol=0.02)


def test_the_conditional_calibration_band_is_as_wide_as_the_curve_varies():
    """With known parameters, a 95% band over 15 bins reaches about 2.9 SDs of the curve."""
    fits = (exact_fit(simulate(60, 5, sd=SD, seed=i), sd=SD, shape=(2, 100)) for i in range(40))
    curves = [oc.calibration(fit, level="conditional", bins=5, random_seed=0) for fit in fits]
    sds = np.std([x.residual.mean(["chain", "draw"]) for x in curves], axis=0)
    widths = np.mean([x.simultaneous_band.diff("ci_bound")[..., 0] / 2 for x in curves], axis=0)
    assert 2.5 < np.median(widths / sds) < 3.3
