"""The tolerance holds at every draw, and the recorded error is no smaller than the true one."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from support.cohort import CUTS, draws_of, read, responses, simulate
from support.quadrature import dense_levels, product_grid
from support.random_models import RandomModel, computed
from support.truth import cumulative

import ordcheck as oc

QUANTITIES = ("marginal", "sequential", "held_out", "log-likelihood")


def assert_true(fit, quantity, expected, tolerance, /, **options):
    actual, recorded = computed(fit, quantity, **options)
    assert np.abs(actual - expected).max() <= min(tolerance, 2 * recorded + 2e-5)
    assert recorded <= tolerance


@pytest.mark.parametrize("seed", range(40))
def test_random_models_meet_the_tolerance(seed):
    model = RandomModel.of(seed, draws=(8, 3, 1), most_visits=(30, 5, 2))
    fit, truth = model.fit(), model.truth()
    for quantity in QUANTITIES:
        # A jump converges too slowly for four digits of a log-likelihood.
        loose = {"tolerance": 0.01} if "jump" in model.shape and quantity == QUANTITIES[-1] else {}
        tolerance = loose.get("tolerance", model.default_tolerance(quantity))
        assert_true(fit, quantity, truth[quantity], tolerance, **loose)


def one_effect(table, predictor, shape=(1, 1), link="logit", **variables):
    idata = draws_of(shape=shape, **{"cutpoints": ("cut", CUTS), "sd_b": 1.0} | variables)
    return idata, read(idata, table, predictor=predictor, link=link)


@pytest.mark.parametrize("threshold", [0.0, 0.3, -1.17, 2.5])
def test_a_jump_in_an_effect(threshold):
    _, fit = one_effect(simulate(2, 2), lambda v: 0.5 + 1.5 * np.sign(v.b - threshold))
    low = special.ndtr(threshold)
    expected = low * special.expit(CUTS + 1) + (1 - low) * special.expit(CUTS - 2)
    assert_true(fit, "marginal", expected, 1e-4)


@pytest.mark.parametrize("subjects", [4, 130], ids=["few records", "enough for Gauss rules"])
@pytest.mark.parametrize("quantity", QUANTITIES)
def test_one_draw_far_from_the_rest(quantity, subjects):
    """No pilot draw is the sharp one."""
    table, hill = simulate(subjects, 4), np.where(np.arange(30) == 2, 12.0, 0.3)[None]

    def eta(v, b, hill):
        return 6 / (1 + np.exp(hill * (b - v.x))) - 3

    idata, fit = one_effect(table, lambda v: eta(v, v.b, v.hill), hill.shape, hill=hill)
    grid = product_grid(np.linspace(-7, 7, 561))
    truth = dense_levels(idata, table, lambda p, z, r: cumulative(CUTS, eta(r, z[0], p.hill)), grid)
    tolerance = 1e-3 if quantity in ("sequential", "held_out") else 1e-4
    assert_true(fit, quantity, truth[quantity.replace("-", "_")][0], tolerance)


@pytest.mark.parametrize("shift", [3, 9])
def test_a_long_diary_with_a_shift(shift):
    """After the larger shift, the effects that win in the end have long since underflowed."""
    t, grid = np.arange(2000), np.linspace(-6, 6, 1201)
    y = responses(cumulative(CUTS, shift * ((t > 700) - 0.5)), np.random.default_rng(0))
    _, fit = one_effect(pd.DataFrame({"patient": 0, "t": t, "y": y}), lambda v: 1.5 * v.b)
    cdf = special.expit(CUTS - 1.5 * grid[:, None])
    own, prior = (
        np.log(np.diff(cdf, prepend=0, append=1)[:, y].T),
        special.log_softmax(-(grid**2) / 2),
    )
    for level, seen in ("sequential", own.cumsum(axis=0)), ("held_out", own.sum(axis=0)):
        assert_true(fit, level, special.softmax(prior + seen - own, axis=1) @ cdf, 1e-3)
    assert_true(fit, "log-likelihood", special.logsumexp(prior + own.sum(axis=0)), 1e-4)


def test_a_second_mode_far_in_the_tail():
    """The responses can only come from an effect beyond 5 SDs, and nothing nearer hints at it."""
    table = pd.DataFrame({"patient": 0, "t": range(12), "y": 3})
    idata, fit = one_effect(table, lambda v: 8 / (1 + np.exp(-30 * (v.b - 5))) - 4)

    def cdf(p, z, rows):
        return cumulative(CUTS, 8 * special.expit(30 * (z[0] - 5)) - 4 + 0 * rows.t)

    truth = dense_levels(idata, table, cdf, product_grid(np.linspace(-8, 10, 3601)))
    assert_true(fit, "sequential", truth["sequential"][0], 1e-3)


@pytest.mark.parametrize(
    "hinge", [lambda x: np.maximum(x, 0), lambda x: np.logaddexp(0, 30 * x) / 30]
)
def test_a_hinge_that_only_one_draw_reaches(hinge):
    table, sd = simulate(150, 4), np.where(np.arange(30) == 2, 0.55, 0.15)[None]
    _, fit = one_effect(table, lambda v: 3 * hinge(v.b - 1) + v.x, sd.shape, sd_b=sd)
    z = np.linspace(-7, 7, 1401)
    eta = 3 * hinge(0.55 * z - 1)[:, None] + table.x.to_numpy()
    expected = np.einsum("q,qik->ik", special.softmax(-(z**2) / 2), cumulative(CUTS, eta))
    np.testing.assert_allclose(computed(fit, "marginal")[0][2], expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("sd", [19, 25, 40, 90])
def test_a_subject_at_one_end_of_the_scale_under_a_huge_sd(sd):
    table = pd.DataFrame({"patient": 0, "t": range(8), "y": 0})
    idata, fit = one_effect(table, lambda v: v.b, sd_b=sd)
    grid = product_grid(np.linspace(-6, 6, 6001))
    truth = dense_levels(idata, table, lambda p, z, r: cumulative(CUTS, sd * z[0] + 0 * r.t), grid)
    for level in "sequential", "held_out":
        assert_true(fit, level, truth[level][0], 1e-3)


def padded(pad, link="logit", y=(2, 3, 2, 1)):
    """Return two items, one with three categories and the other with five."""
    table = pd.DataFrame({"patient": 0, "t": range(4), "item": [0, 1, 0, 1], "y": y})
    cuts = np.array([[-1, 1, pad, pad], [-2, -0.5, 0.5, 2]])
    idata = draws_of({"patient": [0]}, (1, 20), c=("kind cut", cuts), sd_b=1, b=("patient", [0]))
    keywords = {"predictor": lambda v: v.b, "cutpoints": lambda v: v.c.isel(kind=v["item"])}
    return table, cuts, idata, read(idata, table, link=link, **keywords)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("pad", [40, 500, 1e9, np.inf])
@np.errstate(over="ignore")
def test_padded_cutpoints(pad, link):
    table, cuts, idata, fit = padded(pad, link)
    cdf = {"logit": special.expit, "probit": special.ndtr}.get(
        link, lambda x: -np.expm1(-np.exp(x))
    )
    grid = product_grid(np.linspace(-8, 8, 401))
    truth = dense_levels(idata, table, lambda p, z, r: cdf(cuts[r.item] - z[0][..., None]), grid)
    for quantity in QUANTITIES:
        assert_true(fit, quantity, truth[quantity.replace("-", "_")][0], 1e-3)


@pytest.mark.parametrize("level", ["conditional", *QUANTITIES[:3]])
def test_certain_cells_have_bands_without_width(level):
    summary = oc.residual_summary(padded(np.inf)[-1], "item", level=level, random_seed=0)
    assert np.isfinite(summary["simultaneous_band"]).all()
    certain = summary.sel(item=0, cutpoint=[2, 3])
    np.testing.assert_allclose(certain["simultaneous_band"], 0, atol=1e-9)
    np.testing.assert_allclose(certain["residual"], 0, atol=1e-9)


def test_an_impossible_response_has_no_likelihood_and_tells_nothing():
    table, _, _, fit = padded(np.inf, y=(4, 3, 2, 1))
    assert np.isneginf(oc.subject_log_likelihood(fit)).all()
    without = fit.with_data(table[1:])
    np.testing.assert_allclose(
        computed(fit, "sequential")[0][:, 1:], computed(without, "sequential")[0], atol=1e-3
    )
    assert oc.check(fit).table.query("check == 'validity'").flagged.item()


def test_a_response_too_improbable_to_condition_on_is_refused():
    table = pd.DataFrame({"patient": 0, "t": [0, 1], "y": [3, 0]})
    variables = {"sd_b": 0.1, "b": ("patient", [0])}
    _, fit = one_effect(table, lambda v: v.b - 80 * (1 - v.t), link="probit", **variables)
    with pytest.raises(oc.OrdcheckError, match=r"sequential.*draw 0.*all but impossible"):
        computed(fit, "sequential")
    report = oc.check(fit)
    assert (report.level, report.passed) == ("conditional", False)


def test_an_integral_out_of_reach_is_refused():
    _, fit = one_effect(simulate(2, 2), lambda v: np.sign(v.b - 0.3))
    with pytest.raises(oc.OrdcheckError, match="larger tolerance="):
        computed(fit, "marginal", tolerance=1e-9)
