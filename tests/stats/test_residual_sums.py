"""V_rep against enumeration of every data set, and the reference against a normal model's."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from ordcheck.stats.chi_square import chi_square
from ordcheck.stats.relay import Relay
from ordcheck.stats.residual_sums import (
    CategoryResiduals,
    CellWeights,
    CumulativeResiduals,
    ResidualSums,
    TabulatedResiduals,
)
from ordcheck.stats.residuals import location_and_spread

RNG = np.random.default_rng(0)
P = RNG.dirichlet(np.ones(3), (1, 4))
CUMULATIVE = P.cumsum(axis=-1)[..., :-1]
LOCATION, SPREAD = location_and_spread(np.moveaxis(CUMULATIVE, -1, 0))
RESIDUALS = {
    "cumulative": CumulativeResiduals(CUMULATIVE, range(2)),
    "category": CategoryResiduals(P),
    "spread": TabulatedResiduals(lambda y: SPREAD[y, 0, np.arange(4)][None], CUMULATIVE),
}
DATA_SETS = np.array(list(product(range(3), repeat=4)))


def weights_and_matrix(n_columns):
    """Return weights, and the same as a dense array (record, column, sum)."""
    cells = np.array([[0, 1, -1, 0], [1, 1, 0, -1], [0, 0, 0, 1]])[:n_columns]
    members = cells[..., None] == np.arange(2)
    dense = np.einsum("cia,cd->icda", members / members.sum(axis=1)[:, None], np.eye(n_columns))
    return CellWeights.of(cells[None], 2).as_means(), dense.reshape(4, n_columns, -1)


@pytest.mark.parametrize("name", RESIDUALS)
@pytest.mark.parametrize("units", [None, np.array([0, 0, 1, 1])])
def test_covariance_over_all_data_sets(name, units):
    residuals = RESIDUALS[name]
    weights, dense = weights_and_matrix(residuals.of(DATA_SETS[0]).shape[-1])
    chances = P[0, np.arange(4), DATA_SETS].prod(axis=1)
    if units is not None:  # make the first two records agree more, and keep their marginals
        pair = np.array([[1, -1, 0], [-1, 1, 0], [0, 0, 0]])[DATA_SETS[:, 0], DATA_SETS[:, 1]]
        chances = chances + 0.01 * pair * P[0, [2, 3], DATA_SETS[:, 2:]].prod(axis=1)
    sums = np.array([np.einsum("ic,ics->s", residuals.of(y)[0], dense) for y in DATA_SETS])
    estimates = [
        ResidualSums(residuals, weights).covariance(
            Relay([y], np.zeros(residuals.of(y).shape[:2], int)), units
        )
        for y in DATA_SETS
    ]
    np.testing.assert_allclose(chances @ sums, 0, atol=1e-12)
    np.testing.assert_allclose(
        np.tensordot(chances, estimates, 1), (sums.T * chances) @ sums, atol=1e-12
    )


def test_location_and_spread_are_uncorrelated():
    np.testing.assert_allclose(
        (np.moveaxis(P, -1, 0) * LOCATION * SPREAD).sum(axis=0), 0, atol=1e-12
    )


def test_a_fitted_mean_gives_the_classical_test_of_one_group():
    """With y ~ N(mu, 1), the first 30 of 100 residuals sum to a variance of 30 * 70 / 100."""
    rng = np.random.default_rng(2)
    y = rng.normal(size=100) + 0.4 * (np.arange(100) < 30)
    mu = rng.normal(y.mean(), 0.1, (4, 20_000))
    sums = np.stack([y[:30].sum() - 30 * mu, y.sum() - 100 * mu], axis=-1)
    tested = chi_square(sums, np.array([[30.0, 30], [30, 100]]), external=False)
    classical = (y[:30].sum() - 30 * y.mean()) ** 2 / 21
    assert tested.df == 1
    assert stats.chi2.isf(np.exp(tested.log_pvalue), 1) == pytest.approx(classical, rel=0.01)
