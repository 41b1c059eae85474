"""The hazard's posterior mode and precision, against closed forms and a general optimiser."""

import numpy as np
import pytest
from scipy import optimize, special

from ordcheck.stats.hazard import HazardModel


def test_one_cause_per_visit_gives_the_log_odds_of_each_group():
    group, left = np.repeat([0, 1], [40, 50]), np.r_[np.arange(40) < 10, np.arange(50) < 40]
    flat = np.zeros(2), np.full(2, 1e6)
    fitted = HazardModel(np.eye(2)[group], np.arange(90), left, *flat).fit()
    np.testing.assert_allclose(fitted.mode, special.logit([0.25, 0.8]), atol=1e-4)
    np.testing.assert_allclose(fitted.precision, np.diag([40 * 0.25 * 0.75, 8]), atol=1e-3)


@pytest.mark.parametrize("seed", range(8))
def test_competing_causes_reach_the_highest_posterior(seed):
    rng = np.random.default_rng(seed)
    visit = np.sort(np.r_[np.arange(80), rng.integers(80, size=100)])
    features = np.column_stack([np.ones(180), rng.normal(size=(180, 2))])
    fires = rng.random(180) < special.expit(features @ rng.normal([-2, 0, 0], [0.5, 3, 1]))
    left = np.bincount(visit, fires) > 0

    def loss(beta):
        staying = np.array([special.expit(-features[visit == v] @ beta).prod() for v in range(80)])
        return beta @ beta / 18 - np.log(np.where(left, 1 - staying, staying)).sum()

    fitted = HazardModel(features, visit, left, np.zeros(3), np.full(3, 3.0)).fit()
    np.testing.assert_allclose(fitted.mode, optimize.minimize(loss, np.zeros(3)).x, atol=1e-3)
