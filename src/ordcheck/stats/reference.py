"""The sampling distribution of residual sums, allowing for estimation without refitting.

Let T be a vector of residual sums, computed per draw. By the law of total variance, its
posterior mean varies between data sets by about V_rep - V_post: its covariance under the model
(see `residual_sums`), less its covariance across draws. For records that the posterior has not
seen, the two add. Bands and tests both come from here, so that pictures and verdicts agree.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from ordcheck._threads import one_blas_thread
from ordcheck._typing import Array

LEAST_KEPT_SHARE = 0.1
"""A direction that keeps less than this share of its variance has been fitted by the model."""
_BAND_SIMULATIONS = 4000  # fixes a 95% band's coverage to about 0.3 points
_CERTAIN = 1e-12  # a smaller share of the largest variance is rounding: that sum cannot vary
_LEADING_DIRECTIONS = 4  # those in which the draws differ most, and so their number matters most
_LEAST_DRAWS_FOR_ESS = 8  # per chain; shorter ones show no autocorrelation
_REDUNDANT = 1e-6  # a direction with less standardised variance only repeats the other sums


def effective_draws(sums: Array) -> Array:
    """Return the effective number of draws behind each mean of an array (chain, draw, sum)."""
    from arviz_stats.base import array_stats

    size = sums.shape[0] * sums.shape[1]
    varies = np.ptp(sums, axis=(0, 1)) > 1e-9
    ess = np.full(sums.shape[2], float(size))
    if sums.shape[1] >= _LEAST_DRAWS_FOR_ESS and varies.any():
        ess[varies] = array_stats.ess(sums[..., varies], chain_axis=0, draw_axis=1, method="mean")
    return np.fmin(ess, size)


@dataclass(frozen=True)
class Reference:
    """The distribution of the posterior mean of the sums if the model is right."""

    whiten: Array
    """(sum, direction): to independent directions with variance one under the model."""
    colour: Array
    """(sum, direction): back from them."""
    kept_share: Array
    """What estimation leaves of each direction's variance; above one for new records."""
    ess: float

    @classmethod
    @one_blas_thread()
    def of(cls, sums: Array, v_rep: Array, *, external: bool) -> Reference:
        """Find directions that are independent under both V_rep and V_post.

        `sums` is (chain, draw, sum), and V_post is its covariance over the draws.
        """
        whiten, colour = square_roots(v_rep)
        white, n_draws = sums @ whiten, sums.shape[0] * sums.shape[1]
        centred = (white - white.mean(axis=(0, 1))).reshape(n_draws, whiten.shape[1])
        v_post = centred.T @ centred / max(n_draws - 1, 1)
        explained, turn = np.linalg.eigh(v_post)

        leading = white @ turn[:, -_LEADING_DIRECTIONS:]
        ess = float(np.median(effective_draws(leading))) if len(explained) else float(n_draws)
        monte_carlo = explained / ess  # the mean is of finitely many draws
        share = 1 + (explained if external else -explained) + monte_carlo
        return cls(whiten @ turn, colour @ turn, share, ess)

    @property
    def fitted(self) -> Array:
        """The share of each sum's variance that the model reproduces by construction."""
        by_direction = self.colour**2
        left = by_direction @ self.kept_share.clip(0, 1)
        return (1 - left / by_direction.sum(axis=1).clip(1e-300)).clip(0, 1)

    @one_blas_thread()
    def half_widths(self, skewness: Array, prob: float) -> tuple[Array, Array]:
        """Return how far below and above zero all the means fall at once, with some probability."""
        factor = self.colour * np.sqrt(np.maximum(self.kept_share, LEAST_KEPT_SHARE))
        sd = np.sqrt((factor**2).sum(axis=1))
        # A fixed stream makes this an integral, like any other, and not a source of noise. The
        # symmetric root of the correlation is the one that rounding cannot turn or flip.
        axes, sizes, _ = np.linalg.svd(factor / sd.clip(1e-300)[:, None], full_matrices=False)
        normal = np.random.default_rng(0).standard_normal((_BAND_SIMULATIONS, len(factor)))
        largest = np.abs(normal @ ((axes * sizes) @ axes.T)).max(axis=1, initial=0)
        z = np.quantile(largest, prob)
        return sd * _skewed_quantile(-z, skewness), sd * _skewed_quantile(z, skewness)


def square_roots(v_rep: Array) -> tuple[Array, Array]:
    """Return matrices (sum, direction) to independent standard normals, and back."""
    variances = np.diag(v_rep)
    varies = variances > _CERTAIN * variances.max(initial=0)
    sd = np.sqrt(np.where(varies, variances, 1))
    correlation = v_rep * np.outer(varies / sd, varies / sd)
    sizes, axes = np.linalg.eigh(correlation)
    kept = sizes > _REDUNDANT
    axes, roots = axes[:, kept] * varies[:, None], np.sqrt(sizes[kept])
    return axes / roots / sd[:, None], axes * roots * sd[:, None]


def _skewed_quantile(z: float, skewness: Array) -> Array:
    """Return a standardised gamma's quantile: sums of rare events have one long tail."""
    size = np.abs(skewness).clip(1e-3, 6)  # a gamma's shape must be finite, and not tiny
    sign, shape = np.where(skewness < 0, -1, 1), 4 / size**2
    quantile = sign * (special.gammaincinv(shape, special.ndtr(sign * z)) - shape) * size / 2
    # The short tail keeps at least one SD, since a count of zero must lie inside the band.
    return np.sign(z) * np.maximum(np.abs(quantile), np.minimum(abs(z), 1.0))


@dataclass(frozen=True)
class QuadraticForm:
    """The distribution of the sum of squares of standardised sums: nearly a chi-square.

    Sums of rare events have longer tails than the normal. So this is the shifted and scaled
    chi-square with the right first three cumulants (Pearson, 1959).
    """

    df: float
    squared_skewness: float = 0.0
    kurtosis: float = 0.0
    """Both are totals over the sums, and zero for normal ones."""

    def of_some(self, count: int) -> QuadraticForm:
        """Return the distribution for so many of the sums."""
        share = count / self.df
        return QuadraticForm(count, share * self.squared_skewness, share * self.kurtosis)

    def log_pvalue(self, statistic: float) -> float:
        """Return the log of the chance of a larger value, even where that underflows."""
        kurtosis = max(self.kurtosis, 0.0)
        variance = 2 * self.df + kurtosis
        scale = (8 * self.df + 12 * kurtosis + 10 * self.squared_skewness) / (4 * variance)
        df = variance / (2 * scale**2)
        x = max((statistic - self.df) / scale + df, 0.0)
        pvalue = special.chdtrc(df, x)
        if pvalue > 0:
            return math.log(pvalue)
        return (df / 2 - 1) * math.log(x / 2) - x / 2 - math.lgamma(df / 2)


@dataclass(frozen=True)
class ChiSquare:
    """A test that the posterior mean of the sums is zero."""

    statistic: float
    error: float
    """The statistic's Monte Carlo error."""
    distribution: QuadraticForm
    df: int
    """The number of directions tested; zero if the test has no power."""
    fitted_share: float
    """The share of the sums' variance that the model reproduces by construction."""
    ess: float

    @classmethod
    def powerless(cls, fitted_share: float, ess: float) -> ChiSquare:
        """Return the result of testing no direction."""
        return cls(0.0, 0.0, QuadraticForm(1), 0, fitted_share, ess)

    @property
    def log_pvalue(self) -> float:
        """The log of the p-value."""
        return self.distribution.log_pvalue(self.statistic)

    @property
    def mcse(self) -> float:
        """The Monte Carlo error of the p-value."""
        ends = (self.statistic + side * self.error for side in (1, -1))
        lower, upper = (math.exp(self.distribution.log_pvalue(end)) for end in ends)
        return (upper - lower) / 2


def chi_square(
    sums: Array, v_rep: Array, distribution: QuadraticForm | None = None, *, external: bool
) -> ChiSquare:
    """Test the sums (chain, draw, sum), leaving out the directions that the model has fitted.

    The statistic is m' (V_rep - V_post)^-1 m for the posterior mean m, but for a correction
    below. In the reference's directions, that is the sum of m^2 over the ratio of m's variance to
    V_rep's, `kept_share`.
    """
    reference = Reference.of(sums, v_rep, external=external)
    ratio, ess = reference.kept_share, reference.ess
    fitted_share = float((1 - ratio.clip(0, 1)).mean()) if len(ratio) else 1.0

    # All that sets a ratio apart from one is estimated from the draws. Dividing by a ratio that
    # came out too small would cry wolf, so it must clear the least by a standard error.
    estimated = np.abs(1 - ratio)
    ratio_error = estimated * np.sqrt(2 / ess)
    is_free = ratio - ratio_error > LEAST_KEPT_SHARE
    if not is_free.any():
        return ChiSquare.powerless(fitted_share, ess)
    ratio, estimated, ratio_error = ratio[is_free], estimated[is_free], ratio_error[is_free]

    # The entries in row m of V_post have sampling variances that total v_m (v_m + sum v) / ess,
    # for its diagonal v. That makes 1 / ratio too large by a factor of 1 + total / ratio^2. The
    # ratio is raised by twice what would undo this, as the noise also lengthens the tail.
    row_variance = estimated * (estimated + estimated.sum()) / ess
    raised_ratio = ratio + 2 * row_variance / ratio

    mean = sums.mean(axis=(0, 1)) @ reference.whiten[:, is_free]
    parts, df = mean**2 / raised_ratio, len(mean)

    # By the delta method, the statistic has Monte Carlo variance from the means and the ratios.
    from_means = 4 * parts * estimated / raised_ratio / ess
    from_ratios = (parts * ratio_error / raised_ratio) ** 2
    error = math.sqrt((from_means + from_ratios).sum())
    distribution = distribution.of_some(df) if distribution else QuadraticForm(df)
    return ChiSquare(parts.sum(), error, distribution, df, fitted_share, ess)


def fitted_gap(sums: Array, v_rep: Array, most_kept: float) -> tuple[ChiSquare, Array]:
    """Test the directions that keep at most some share of their variance; return those too.

    Such shares are too small to estimate well, so none is divided by. Instead the squared gaps
    are bounded by a chi-square with the same mean, made of terms with the largest variance allowed.
    """
    reference = Reference.of(sums, v_rep, external=False)
    kept, ess = reference.kept_share.clip(0, 1), reference.ess
    directions = reference.whiten[:, kept <= most_kept]
    kept = kept[kept <= most_kept]
    if not len(kept):
        return ChiSquare.powerless(0.0, ess), directions
    statistic = ((sums.mean(axis=(0, 1)) @ directions) ** 2).sum() / most_kept
    bound = QuadraticForm(1 + kept.sum() / most_kept)
    error = 2 * math.sqrt(statistic / most_kept / ess)
    return ChiSquare(statistic, error, bound, len(kept), 1 - kept.mean(), ess), directions
