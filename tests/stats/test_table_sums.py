"""The tests' sums against enumeration, exact distributions and a classical score test."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from ordcheck.stats.chi_square import QuadraticForm, chi_square
from ordcheck.stats.relay import Relay
from ordcheck.stats.table_sums import EfficientSums, TableSums, orthonormal, unbent

DATA_SETS = np.array(list(product(range(3), repeat=4)))


def random_sums(seed):
    rng = np.random.default_rng(seed)
    p = rng.dirichlet(np.ones(3), (1, 4)).transpose(2, 0, 1)
    sums = TableSums(rng.normal(size=(2, 1, 4)), rng.normal(size=(2, 3, 1, 4)), p)
    scores = orthonormal(rng.normal(size=(2, 3, 1, 4)), p)
    return EfficientSums.of(sums, scores, 0, 1e-6), p[DATA_SETS, 0, np.arange(4)].prod(axis=1)


def totals(sums):
    return np.array([sums.terms(y).sum(axis=1) for y in DATA_SETS])


@pytest.mark.parametrize("seed", range(5))
def test_efficient_sums_are_standard_and_uncorrelated_with_the_scores(seed):
    efficient, chances = random_sums(seed)
    both = np.hstack(
        [totals(efficient), efficient.scores[:, DATA_SETS, 0, np.arange(4)].sum(axis=-1).T]
    )
    assert_allclose(chances @ both, 0, atol=1e-9)
    assert_allclose((both.T * chances) @ both, np.eye(6), atol=1e-8)


def test_pairs_of_dependent_records_complete_the_covariance():
    efficient, chances = random_sums(0)
    pair = np.array([[1, -1, 0], [-1, 1, 0], [0, 0, 0]])[DATA_SETS[:, 0], DATA_SETS[:, 1]]
    chances += 0.01 * pair * efficient.sums.p[DATA_SETS[:, 2:], 0, [2, 3]].prod(axis=1)
    units, turn = np.array([0, 0, 1, 1]), np.zeros((1, 4), int)
    pairs = [efficient.covariance(Relay([y], turn), units) for y in DATA_SETS]
    sums = totals(efficient)
    assert_allclose(
        np.eye(4) + np.tensordot(chances, pairs, 1), (sums.T * chances) @ sums, atol=1e-8
    )


def binary(p):
    return np.stack([1 - p, p])[:, None], np.array([0.0, 1.0]).reshape(1, 2, 1, 1)


def test_it_is_raos_score_test_in_a_logistic_regression():
    rng = np.random.default_rng(0)
    x = np.vstack([np.ones(200), rng.normal(size=(3, 200))])
    y, beta = 1 * (rng.random(200) < special.expit(x[1] + 0.4 * x[3])), np.zeros(2)
    for _ in range(20):
        mean = special.expit(beta @ x[:2])
        information = (x * mean * (1 - mean)) @ x.T
        beta += np.linalg.solve(information[:2, :2], x[:2] @ (y - mean))
    rao = (x @ (y - mean)) @ np.linalg.solve(information, x @ (y - mean))

    p, table = binary(mean)
    scores = orthonormal(table * x[:2, None, None], p)
    efficient = EfficientSums.of(TableSums(x[1:, None], table, p), scores, 0, 0.1)
    assert len(efficient) == 2
    assert (efficient.terms(y).sum(axis=1) ** 2).sum() == pytest.approx(rao)


def test_a_count_of_rare_events_gets_its_long_tail():
    """There are 13 events where 5 are expected."""
    p, table = binary(np.full(1000, 0.005))
    sums = TableSums(np.ones((1, 1, 1000)), table, p)
    form = EfficientSums.of(sums, np.empty((0, *p.shape)), 0, 0.1).quadratic_form()
    count = stats.binom(1000, 0.005)
    assert_allclose([form.squared_skewness**0.5, form.kurtosis], count.stats("sk"))
    statistic, exact = (13 - 5) ** 2 / count.var(), count.sf(13) + count.pmf(13) / 2
    assert 1 / 1.5 < np.exp(form.log_pvalue(statistic)) / exact < 1.5
    assert stats.chi2.sf(statistic, 1) < exact / 3


@pytest.mark.parametrize("df", [1, 4, 30])
def test_normal_sums_give_a_chi_square_however_far_out(df):
    form = QuadraticForm(df)
    assert form.log_pvalue(40) == pytest.approx(stats.chi2.logsf(40, df))
    assert form.log_pvalue(5000) == pytest.approx(stats.gamma.logpdf(2500, df / 2), abs=0.01)


def test_the_bias_from_curvature_is_removed():
    """Estimates scatter around a true zero, and draws around those, so squares are biased by 2."""
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(200, 1, 20)) + rng.normal(size=(200, 400, 20))
    means = []
    for z in draws:
        centre = z.mean(axis=0)
        without_scores = (z**2).sum(axis=1) - 2 * (z - centre) @ centre
        means.append([without_scores.mean(), unbent(without_scores[:, None], z)[0].mean()])
    assert_allclose(np.mean(means, axis=0), [40, 0], atol=1.5)


def test_the_monte_carlo_error_is_that_between_sets_of_draws():
    draws = np.random.default_rng(0).normal([1.5, 1], [0.7, 0.4], (200, 2, 100, 2))
    tests = [chi_square(sums, np.eye(2), external=False) for sums in draws]
    ratio = np.std([x.statistic for x in tests]) / np.mean([x.error for x in tests])
    assert ratio == pytest.approx(1, abs=0.2)
