"""True probabilities from a model's formula in NumPy.

A formula is `formula(p, b)` and returns P(Y <= k), shaped (..., record, cutpoint). `p` has one
draw's variables as attributes. `b` hands out the subject effects, one value per record: their
posterior draws for the conditional level, or a new quadrature axis each for the marginal one.
"""

import numpy as np
from scipy import special, stats

from support.posterior import groups_of

logit, probit = special.expit, special.ndtr


def cloglog(x):
    return -np.expm1(-np.exp(np.minimum(x, 50)))


def cumulative(cutpoints, eta, link=logit):
    return link(cutpoints - eta[..., None])


def stopping_ratio(thresholds, eta, link=logit):
    return 1 - np.cumprod(1 - cumulative(thresholds, eta, link), axis=-1)


def lower_triangle(packed):
    """Unpack a Cholesky factor stored row by row."""
    size = int(np.sqrt(2 * len(packed)))
    rows = np.split(packed, np.cumsum(np.arange(1, size)))
    return np.array([np.pad(row, (0, size - len(row))) for row in rows])


class Draw(dict):
    """One posterior draw."""

    __getattr__ = dict.__getitem__


class Fitted:
    """Effects at their posterior draw; `at` indexes the variable once per record."""

    def __init__(self, draw):
        self.draw = draw

    def _lookup(self, name, at, *args, **kwargs):
        return self.draw[name][at]

    normal = follows = choice = mixture = _lookup

    def vector(self, name, at, *args, **kwargs):
        return self.draw[name][at].T


class Grid:
    """Effects of a new subject, on a product grid that gains a leading axis per effect."""

    def __init__(self, size):
        if size > 40:
            self.z = np.linspace(-7, 7, size)
            self.w = stats.norm.pdf(self.z)
        else:
            self.z, self.w = special.roots_hermitenorm(size)
        self.weights, self.n_continuous = np.ones(1), 0

    def _axis(self, values, weights):
        shape = (-1,) + (1,) * self.weights.ndim
        self.weights = self.weights * np.reshape(weights / np.sum(weights), shape)
        return np.reshape(values, shape)

    def normal(self, name, at, sd=1.0, mean=0.0):
        self.n_continuous += 1
        return mean + sd * self._axis(self.z, self.w)

    def follows(self, name, at, law):
        """Return an effect with a frozen SciPy distribution."""
        return law.ppf(np.clip(probit(self.normal(name, at)), 1e-13, 1 - 1e-13))

    def choice(self, name, at, weights):
        return self._axis(np.arange(len(weights)), weights)

    def mixture(self, name, at, weights, means, sds):
        component = self.choice(name, at, weights)
        return self.normal(name, at, sds[component], means[component])

    def vector(self, name, at, chol, mean=0.0, df=None):
        """Return the components of a multivariate normal, or Student-t, effect."""
        z = [self.normal(name, at) for _ in chol]
        scale = 1.0 if df is None else np.sqrt(df / self.follows(name, at, stats.chi2(df)))
        return [
            centre + scale * sum(entry * zj for entry, zj in zip(row, z, strict=True))
            for centre, row in zip(np.broadcast_to(mean, len(chol)), chol, strict=True)
        ]


def per_draw(idata, function):
    """Stack `function(draw)` along chain and draw."""
    posterior = groups_of(idata)["posterior"]
    arrays = {name: values.to_numpy() for name, values in posterior.items()}
    return np.array(
        [
            [
                function(Draw({name: x[chain, draw] for name, x in arrays.items()}))
                for draw in range(posterior.sizes["draw"])
            ]
            for chain in range(posterior.sizes["chain"])
        ]
    )


def count_effects(idata, formula):
    """Return the dimension of one record's marginal integral."""

    def count(p):
        grid = Grid(1)
        formula(p, grid)
        return grid.n_continuous

    return int(per_draw(idata, count).max())


def conditional(idata, formula):
    """Return P(Y <= k) given the fitted effects, shaped (chain, draw, record, cutpoint)."""
    return per_draw(idata, lambda p: formula(p, Fitted(p)))


def marginal(idata, formula, *, refine=1.0):
    """Return P(Y <= k) for a new subject, shaped (chain, draw, record, cutpoint)."""
    size = int(refine * (1, 281, 57, 22, 11)[count_effects(idata, formula)])

    def integrate(p):
        grid = Grid(size)
        cdf = formula(p, grid)
        return (grid.weights[..., None] * cdf).reshape(-1, *cdf.shape[-2:]).sum(axis=0)

    return per_draw(idata, integrate)
