"""Each compiled loop, called directly, against SciPy and NumPy."""

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

from ordcheck.kernels import filtering, links
from ordcheck.kernels.averaging import average_exact, average_smoothed
from ordcheck.kernels.placement import move
from ordcheck.model.links import LINKS
from ordcheck.prediction.smoothed_link import smoothed_link
from ordcheck.stats.binning import cell_totals, prediction_bins
from ordcheck.stats.isotonic import isotonic_fits
from ordcheck.stats.recalibration import logistic_recalibration

ERRORS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
CUTPOINTS = np.array([-1.3, 0.2, 0.3, 2.0])
each_link = pytest.mark.parametrize("link", LINKS)


@numba.njit
def compiled_exp(x):
    return np.array([links.exp(value) for value in x])


@numba.njit
def compiled_tails(link, x):
    below, above = np.empty_like(x), np.empty_like(x)
    links.apply_link(link, 0.0, -x, below, above)
    return below, above


@pytest.mark.parametrize(("size", "error"), [(40, 1e-10), (200, 1e-5), (700, 0.03)])
def test_exp(size, error):
    x = np.linspace(-size, size, 1001)
    np.testing.assert_allclose(compiled_exp(x), np.exp(x), rtol=error)


@each_link
def test_links_and_their_tails(link):
    x, error = np.linspace(-9, 3.5 if link == "cloglog" else 9, 1001), ERRORS[link]
    below, above = compiled_tails(links.LINK_CODES[link], x)
    np.testing.assert_allclose(below, error.cdf(x), rtol=1e-8, atol=0)
    np.testing.assert_allclose(above, error.sf(x), rtol=1e-8, atol=0)
    own = LINKS[link]
    np.testing.assert_allclose(own.cdf(x), error.cdf(x), rtol=1e-12)
    np.testing.assert_allclose(own.log_cdf(x), error.logcdf(x), rtol=1e-10, atol=1e-15)
    np.testing.assert_allclose(own.log_sf(x), error.logsf(x), rtol=1e-10, atol=1e-15)
    np.testing.assert_allclose([own.mean, own.variance], error.stats(), atol=1e-12)


@each_link
def test_averages_over_two_copies_of_a_rule(link):
    rng = np.random.default_rng(0)
    predictor, weights = rng.normal(size=(1, 1, 3, 1, 10)), rng.dirichlet(np.ones(5), 2)
    cutpoints, bounds = CUTPOINTS.reshape(1, 1, 1, -1), np.array([0, 5, 10])
    where = np.array([0]), np.arange(3).reshape(1, 1, 3)
    out, scatter = np.empty((1, 3, 4)), np.zeros((1, 1))
    arrays = cutpoints, predictor, weights.reshape(1, 1, 10), bounds, *where, out, scatter
    x = (CUTPOINTS[:, None] - predictor[0, 0]).reshape(3, 4, 2, 5)

    average_exact(links.LINK_CODES[link], *arrays)
    copies = (ERRORS[link].cdf(x) * weights).sum(axis=-1)
    np.testing.assert_allclose(out[0], copies.mean(axis=-1), atol=1e-11)
    np.testing.assert_allclose(scatter.item(), 2 * copies.var(axis=-1).max(), atol=1e-11)

    table, bound = smoothed_link(link)
    average_smoothed(
        table, LINKS[link].mean, LINKS[link].variance, np.full((1, 1, 1), 4.0), *arrays
    )
    z = np.linspace(-8, 8, 801)
    smoothed = ERRORS[link].cdf(x[..., None] - 2 * z) @ special.softmax(-(z**2) / 2)
    np.testing.assert_allclose(out[0], (smoothed * weights).sum(axis=-1).mean(axis=-1), atol=bound)


def filtered(link, cutpoints, values, log_prior, occasion_weights, y, steps, leave_out):
    """Run the filter on one draw and subject, with one copy of a rule."""
    size, cutpoints = len(y), cutpoints.reshape(1, 1, 1, -1)
    none, records = np.empty((0, 0, 0)), np.arange(size).reshape(1, 1, -1)
    out = filtering.Results(
        np.empty((1, size, 5)), none, np.empty((1, 1, 1)), none, *np.zeros((3, 1, 1))
    )
    filtering.condition(
        filtering.Model(links.LINK_CODES[link], cutpoints, np.exp(-cutpoints), values[None, None]),
        filtering.Nodes(log_prior[None, None], 1, occasion_weights[None], np.zeros(len(log_prior))),
        filtering.Histories(
            np.array([0]),
            records,
            np.array([[size]]),
            y[None],
            steps,
            np.empty((0, 0, 0, 0)),
            np.empty((0, 0)),
            0,
            leave_out,
        ),
        out,
    )
    return out.categories[0], out.log_likelihood.item()


@pytest.mark.parametrize("link", [*LINKS, None])
@pytest.mark.parametrize("last_cutpoint", [2.0, 80.0])
@pytest.mark.parametrize("leave_out", [False, True])
def test_the_filter_is_bayes_rule(link, last_cutpoint, leave_out):
    """Six records in four visits and two occasions; 4 nodes for the subject, 3 for an occasion."""
    rng = np.random.default_rng(1)
    visit, occasion = np.array([0, 1, 1, 2, 2, 3]), np.array([0, 0, 0, 1, 1, 1])
    visit = np.arange(6) if leave_out else visit
    steps = np.where(np.diff(visit, prepend=-1), filtering.NEW_VISIT, filtering.SAME_VISIT)
    steps[3] = filtering.NEW_OCCASION
    own, inner = rng.dirichlet(np.ones(4)), rng.dirichlet(np.ones(3))
    predictor, y = rng.normal(size=(6, 1, 12)), rng.integers(4, size=6)
    cutpoints = np.append(CUTPOINTS[:-1], last_cutpoint)
    cumulative = ERRORS[link or "logit"].cdf(cutpoints[:, None] - predictor)
    p = np.diff(cumulative, axis=1, prepend=0, append=1)
    log_prior = np.log(np.outer(own, inner)).ravel()
    predicted, log_likelihood = filtered(
        link, cutpoints, predictor if link else p, log_prior, inner, y, steps, leave_out
    )

    by_node = p.reshape(6, 5, 4, 3)
    joint = np.stack(np.broadcast_arrays(by_node[..., None], by_node[..., None, :]))
    joint = joint[occasion, np.arange(6)].reshape(6, 5, -1)  # over all three nodes at once
    prior, likelihood = np.einsum("a,b,c->abc", own, inner, inner).ravel(), joint[np.arange(6), y]
    for j in range(6):
        seen = visit != visit[j] if leave_out else visit < visit[j]
        expected = np.average(joint[j], axis=1, weights=prior * likelihood[seen].prod(axis=0))
        np.testing.assert_allclose(predicted[j], expected, atol=1e-9)
    assert log_likelihood == pytest.approx(np.log(prior @ likelihood.prod(axis=0)))


def test_moved_nodes_have_the_weighted_mean_and_shape():
    rng = np.random.default_rng(2)
    base, nodes = rng.normal(size=(2, 2, 50))
    given = rng.dirichlet(np.ones(50))
    weights, moved = given[None, None].copy(), np.empty((1, 1, 2, 50))
    move(
        base,
        np.zeros(50),
        9.0,
        nodes[None, None],
        weights,
        np.ones((1, 1, 2)),
        moved,
        np.empty((1, 1)),
    )
    factor = 1.1 * np.linalg.cholesky(np.cov(nodes, aweights=given, ddof=0))
    expected = (nodes @ given)[:, None] + factor @ base
    np.testing.assert_allclose(moved[0, 0], expected)
    density = stats.norm.pdf(expected).prod(axis=0) * 2 * np.pi
    np.testing.assert_allclose(np.exp(weights[0, 0]), density * np.linalg.det(factor))


@pytest.mark.parametrize("seed", range(10))
def test_bins_totals_and_isotonic_fits_with_ties(seed):
    rng = np.random.default_rng(seed)
    size, bins = rng.integers(5, 200), int(rng.integers(1, 12))
    p = rng.choice(rng.integers(1, 1024, rng.integers(1, size)), size) / 1024
    y, cumulative = (rng.random(size) > p).astype(int), p.reshape(1, -1, 1)
    records = pd.DataFrame({"p": p, "below": 1 - y})

    cells = prediction_bins(cumulative, bins)
    middle = (2 * stats.rankdata(p) - 1) * bins // (2 * size)
    np.testing.assert_array_equal(cells[0, 0], stats.rankdata(middle, "dense") - 1)

    totals = cell_totals(cells, bins, cumulative, np.array([[1], [0]]), [y])
    np.testing.assert_allclose(totals.predicted[0, 0], np.bincount(cells[0, 0], p, bins))
    np.testing.assert_allclose(totals.outcomes[0][0, 0], np.bincount(cells[0, 0], 1 - y, bins))

    ties = records.groupby("p")["below"].agg(["mean", "size"])
    curve = optimize.isotonic_regression(ties["mean"], weights=ties["size"]).x
    fitted = curve[ties.index.get_indexer(p)]
    (fit,) = isotonic_fits(cumulative, totals.counts, [y])
    np.testing.assert_allclose(fit.sums[0, 0], np.bincount(cells[0, 0], fitted, bins), atol=1e-10)
    assert fit.squared_error.item() == pytest.approx(((1 - y - fitted) ** 2).sum())


def test_recalibration_solves_the_score_equations():
    rng = np.random.default_rng(3)
    x = rng.normal(size=300)
    below = rng.random(300) < special.expit(0.4 + 1.7 * x)
    design = np.stack([np.ones(300), x])
    at_slope_one = optimize.brentq(lambda a: (below - special.expit(a + x)).sum(), -5, 5)
    full = optimize.fsolve(lambda beta: design @ (below - special.expit(beta @ design)), [0, 1])
    intercept, slope = logistic_recalibration(special.expit(x).reshape(1, -1, 1), below[None])
    np.testing.assert_allclose([intercept.item(), slope.item()], [at_slope_one, full[1]], atol=1e-6)
