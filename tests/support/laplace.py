"""Posteriors of random-intercept models, normal around a mode found by brute force."""

import numpy as np
import pandas as pd
from scipy import optimize, special

import ordcheck as oc
from support.cohort import draws_of

_Z = np.linspace(-5, 5, 31)
_LOG_PRIOR = special.log_softmax(-(_Z**2) / 2)


class Model:
    """A cumulative logit in some columns; a position holds cutpoints, coefficients and the SD."""

    def __init__(self, table, columns):
        self.table, self.columns = table, list(columns)
        self.x, self.y = table[self.columns].to_numpy(float), table.y.to_numpy()
        self.who, self.labels = pd.factorize(table.patient, sort=True)
        self.n_cutpoints = self.y.max()

    def at_nodes(self, position):
        """Return each record's probability, (record, node), and those of its two bounds."""
        cuts, beta, (sd,) = np.split(position, [self.n_cutpoints, -1])
        eta, bounds = (self.x @ beta)[:, None] + sd * _Z, np.r_[-np.inf, cuts, np.inf]
        lower, upper = (special.expit(bounds[self.y + i, None] - eta) for i in (0, 1))
        return (upper - lower).clip(1e-300), lower, upper

    def by_subject(self, values):
        return pd.DataFrame(values).groupby(self.who).sum().to_numpy()

    def log_likelihood(self, position):
        """Return its value and its gradient."""
        p, lower, upper = self.at_nodes(position)
        logs = self.by_subject(np.log(p)) + _LOG_PRIOR
        weights = special.softmax(logs, axis=1)[self.who]
        down, up = (weights * x * (1 - x) / p for x in (lower, upper))
        size = self.n_cutpoints + 2
        cuts = np.bincount(self.y + 1, up.sum(1), size) - np.bincount(self.y, down.sum(1), size)
        gradient = np.r_[cuts[1:-1], (down - up).sum(1) @ self.x, (down - up).sum(0) @ _Z]
        return special.logsumexp(logs, axis=1).sum(), gradient

    def mode(self, priors=()):
        """Return the mode and the covariance, given (column, mean, SD) for some normal priors."""
        size = self.n_cutpoints + len(self.columns) + 1
        means, precisions = np.zeros(size), np.zeros(size)
        for name, mean, sd in priors:
            place = self.n_cutpoints + self.columns.index(name)
            means[place], precisions[place] = mean, sd**-2

        def loss(position):
            value, gradient = self.log_likelihood(position)
            pull = precisions * (position - means)
            return pull @ (position - means) / 2 - value, pull - gradient

        start = np.r_[
            special.logit(np.bincount(self.y).cumsum()[:-1] / len(self.y)),
            means[self.n_cutpoints : -1],
            1,
        ]
        mode = optimize.minimize(loss, start, jac=True).x
        return mode, np.linalg.inv(optimize.approx_fprime(mode, lambda x: loss(x)[1], 1e-6))

    def fit(self, priors=(), *, moved=None, time="t", seed=0):
        """Return a fit; `moved` is a column, and by how many SDs to displace its coefficient."""
        rng, (mode, covariance) = np.random.default_rng(seed), self.mode(priors)
        draws = rng.multivariate_normal(mode, (covariance + covariance.T) / 2, 400)
        if moved:
            place = self.n_cutpoints + self.columns.index(moved[0])
            draws[:, place] += moved[1] * draws[:, place].std()
        variables = {
            f"beta_{name}": draws[:, self.n_cutpoints + i].reshape(2, -1)
            for i, name in enumerate(self.columns)
        }
        # Only the conditional level reads the effects.
        effects = [self._effects(x, rng) for x in draws[:: 400 if time else 1]]
        variables["b"] = "patient", np.resize(effects, (2, 200, len(self.labels)))
        idata = draws_of(
            {"patient": list(self.labels)},
            (2, 200),
            cutpoints=("k", draws[:, : self.n_cutpoints].reshape(2, 200, -1)),
            sd=np.abs(draws[:, -1]).reshape(2, -1),
            **variables,
        )
        return oc.from_arviz(
            idata,
            data=self.table,
            response="y",
            subject="patient",
            time=time,
            predictor=lambda v: sum(
                (getattr(v, f"beta_{x}") * getattr(v, x) for x in self.columns), v.b
            ),
            random_effects={"b": "sd"},
        )

    def _effects(self, position, rng):
        logs = self.by_subject(np.log(self.at_nodes(position)[0])) + _LOG_PRIOR
        return position[-1] * _Z[(logs + rng.gumbel(size=logs.shape)).argmax(axis=1)]
