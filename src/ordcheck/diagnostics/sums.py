"""The sampling distribution of residual sums, allowing for estimation without refitting.

Let T be a vector of residual sums, computed per draw. By the law of total variance, its
posterior mean varies between data sets by about V_rep - V_post: its covariance under the model,
less its covariance across draws. For records that the posterior has not seen, the two add.
Bands and tests both come from here, so that pictures and verdicts agree.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special

from ordcheck.diagnostics.run import Run
from ordcheck.formula.expr import Array
from ordcheck.integration.streaming import one_blas_thread

FITTED_SHARE = 0.1
"""A direction that keeps less than this share of its variance has been fitted by the model."""
Weigh = Callable[[Array], Any]
"""Turns values by draw, record and column into what each adds to the sums: a matrix, dense or
sparse, with a row per draw and record. Covariances of such sums are totals over the draws."""
_BAND_SIMULATIONS = 4000
_LONG_ROW, _BLOCK_ROWS = 20, 600
_CERTAIN = 1e-12  # a smaller share of the largest variance is rounding: that sum cannot vary
_ALLOWANCE = 1.06  # real sums have longer tails than the normal, out where small p-values lie


def covariance_run(run: Run, *, simulated: bool) -> Run:
    """Return enough of the draws to estimate V_rep, which changes little between them."""
    records = len(run.fit.records)
    return run.thinned(int(np.clip((120_000 if simulated else 15_000) // records, 8, 400)))


def cumulative_covariance(weigh: Weigh, cumulative: Array, cutpoint: Array) -> Array:
    """Return the records' own part of V_rep, for sums of cumulative residuals.

    For k <= l, the covariance of I(Y <= k) and I(Y <= l) is F_k (1 - F_l). `cutpoint` says which
    one each sum is of.
    """
    products = _cross(weigh(cumulative), weigh(1 - cumulative))
    return np.where(cutpoint[:, None] <= cutpoint, products, products.T)


def category_covariance(weigh: Weigh, p: Array, category: Array) -> Array:
    """Return the records' own part of V_rep, for sums of category residuals: a multinomial's."""
    own = weigh(p)
    return np.where(category[:, None] == category, _cross(own, weigh(1 - p)), -_cross(own, own))


def enumerated_covariance(terms: Callable[[int], Any], p: Array) -> Array:
    """Return the records' own part of V_rep, from what they add to the sums in each category."""
    roots = np.sqrt(p).reshape(-1, p.shape[-1])
    scaled = (_scale_rows(terms(k), roots[:, k]) for k in range(p.shape[-1]))
    return np.sum([_cross(matrix, matrix) for matrix in scaled], axis=0)


def covariance_within_units(replicated: Any, units: Array) -> Array:
    """Return the part of V_rep from pairs of dependent records, given one replicate's terms."""
    by_unit = summing(units, replicated.shape[0] // len(units)) @ replicated
    return _cross(by_unit, by_unit) - _cross(replicated, replicated)


def summing(groups: Array, draws: int) -> Any:
    """Return the matrix that adds up rows (draw, record) within each draw and group."""
    size = groups.max() + 1
    rows = (size * np.arange(draws)[:, None] + groups).ravel()
    members = np.ones(len(rows)), rows, np.arange(len(rows) + 1)
    return sparse.csc_array(members, (size * draws, len(rows))).tocsr()


def _scale_rows(matrix: Any, factors: Array) -> Any:
    if not sparse.issparse(matrix):
        return matrix * factors[:, None]
    matrix.data *= np.repeat(factors, np.diff(matrix.indptr))
    return matrix


def _cross(first: Any, second: Any) -> Array:
    """Return first.T @ second, for matrices that are dense, or sparse in the same places."""
    if not sparse.issparse(first):
        return first.T @ second
    n_rows, n_sums = first.shape
    if first.nnz < _LONG_ROW * n_rows:
        return (first.T @ second).toarray()
    # On a long scale, rows of the same cell fill a dense block, and are multiplied as one.
    middles = first.indices.take((first.indptr[:-1] + first.indptr[1:]) // 2, mode="clip")
    total = np.zeros((n_sums, n_sums))
    for rows in np.array_split(np.argsort(middles, kind="stable"), -(-n_rows // _BLOCK_ROWS)):
        left = first[rows]
        used = np.flatnonzero(np.bincount(left.indices, minlength=n_sums))
        left = left[:, used].toarray()
        right = left if second is first else second[rows][:, used].toarray()
        total[np.ix_(used, used)] += left.T @ right
    return total


def effective_draws(sums: Array) -> Array:
    """Return the effective number of draws behind each mean of an array (chain, draw, sum)."""
    from arviz_stats.base import array_stats

    size = sums.shape[0] * sums.shape[1]
    varies = np.ptp(sums, axis=(0, 1)) > 1e-9
    ess = np.full(sums.shape[2], float(size))
    if sums.shape[1] >= 8 and varies.any():
        ess[varies] = array_stats.ess(sums[..., varies], chain_axis=0, draw_axis=1, method="mean")
    return np.fmin(ess, size)


@dataclass(frozen=True)
class Reference:
    """The distribution of the posterior mean of the sums if the model is right."""

    whiten: Array
    """(sum, direction): to independent directions with variance one under the model."""
    colour: Array
    """(sum, direction): back from them."""
    share: Array
    """What estimation leaves of each direction's variance."""
    ess: float

    @classmethod
    @one_blas_thread()
    def of(
        cls, sums: Array, v_rep: Array, *, external: bool, ess: float | None = None
    ) -> Reference:
        """Decompose V_rep and the covariance of `sums`, an array (chain, draw, sum)."""
        variances = np.diag(v_rep)
        varies = variances > _CERTAIN * variances.max(initial=0)
        scale = np.sqrt(np.where(varies, variances, 1))
        size, axes = np.linalg.eigh(v_rep * np.outer(varies / scale, varies / scale))
        keep = size > 1e-6
        axes = axes * varies[:, None]
        whiten = axes[:, keep] / np.sqrt(size[keep]) / scale[:, None]
        white = sums @ whiten
        centred = (white - white.mean(axis=(0, 1))).reshape(np.prod(sums.shape[:2]), keep.sum())
        explained, turn = np.linalg.eigh(centred.T @ centred / max(len(centred) - 1, 1))
        if ess is None:
            leading = white @ turn[:, -4:]  # the directions in which the draws differ most
            ess = float(np.median(effective_draws(leading))) if keep.any() else float(len(centred))
        share = 1 + explained * ((1 if external else -1) + 1 / ess)
        colour = scale[:, None] * axes[:, keep] * np.sqrt(size[keep])
        return cls(whiten @ turn, colour @ turn, share, ess)

    @property
    def fitted(self) -> Array:
        """The share of each sum's variance that the model reproduces by construction."""
        weights = self.colour**2
        return (1 - weights @ self.share.clip(0, 1) / weights.sum(axis=1).clip(1e-300)).clip(0, 1)

    @one_blas_thread()
    def half_widths(self, skewness: Array, prob: float) -> tuple[Array, Array]:
        """Return how far below and above zero all the means fall at once, with some probability."""
        factor = self.colour * np.sqrt(np.maximum(self.share, FITTED_SHARE))
        sd = np.sqrt((factor**2).sum(axis=1))
        # A fixed stream makes this an integral, like any other, and not a source of noise. The
        # symmetric root of the correlation is the one that rounding cannot turn or flip.
        axes, sizes, _ = np.linalg.svd(factor / sd.clip(1e-300)[:, None], full_matrices=False)
        normal = np.random.default_rng(0).standard_normal((_BAND_SIMULATIONS, len(factor)))
        largest = np.abs(normal @ ((axes * sizes) @ axes.T)).max(axis=1, initial=0)
        z = np.quantile(largest, prob)
        return sd * _skewed_quantile(-z, skewness), sd * _skewed_quantile(z, skewness)


def _skewed_quantile(z: float, skewness: Array) -> Array:
    """Return a standardised gamma's quantile: sums of rare events have one long tail."""
    size = np.abs(skewness).clip(1e-3, 6)
    sign, shape = np.where(skewness < 0, -1, 1), 4 / size**2
    quantile = sign * (special.gammaincinv(shape, special.ndtr(sign * z)) - shape) * size / 2
    return np.sign(z) * np.maximum(np.abs(quantile), np.minimum(abs(z), 1.0))


@dataclass(frozen=True)
class Outcome:
    """A chi-square test of the posterior mean of the sums."""

    pvalue: float
    statistic: float
    df: int
    n_sums: int
    fitted_share: float
    """The share of the sums' variance that the model reproduces by construction."""
    partly_fitted: bool
    """Whether the evidence lies mostly along directions that the model partly fits."""
    ess: float
    mcse: float
    """The Monte Carlo error of the p-value."""


def chi_square(sums: Array, v_rep: Array, *, external: bool) -> Outcome:
    """Test the sums (chain, draw, sum), leaving out the directions that the model has fitted."""
    reference = Reference.of(sums, v_rep, external=external)
    explained = np.abs(1 - reference.share)
    # A share is estimated from the draws: dividing by one that is too small would cry wolf.
    noise = explained * np.sqrt(2 / reference.ess)
    free = reference.share - noise > FITTED_SHARE
    fitted = float((1 - reference.share.clip(0, 1)).mean()) if len(free) else 1.0
    if not free.any():
        return Outcome(1.0, 0.0, 0, len(v_rep), fitted, False, reference.ess, 0.0)
    error = explained * (explained + explained[free].sum()) / reference.ess
    share = (reference.share + 2 * error / reference.share.clip(FITTED_SHARE))[free]
    parts = (sums.mean(axis=(0, 1)) @ reference.whiten[:, free]) ** 2 / (_ALLOWANCE * share)
    statistic, df = float(parts.sum()), int(free.sum())
    spread = (
        4 * parts * explained[free] / share / reference.ess + (parts * noise[free] / share) ** 2
    )
    lower, upper = special.chdtrc(
        df, (statistic + np.sqrt(spread.sum()) * np.array([1, -1])).clip(0)
    )
    partly = bool(parts[share < 0.5].sum() > statistic / 2)
    pvalue = float(special.chdtrc(df, statistic))
    return Outcome(
        pvalue, statistic, df, len(v_rep), fitted, partly, reference.ess, float(upper - lower) / 2
    )
