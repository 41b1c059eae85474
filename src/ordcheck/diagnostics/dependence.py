"""Association between a subject's successive records."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ordcheck._typing import Array, Container, Names, Seed
from ordcheck.diagnostics import strata
from ordcheck.diagnostics.analysis import SAMPLE_DIMS, Analysis, Options, require_count
from ordcheck.errors import OrdcheckError
from ordcheck.fit import Fit
from ordcheck.model.draws import Block
from ordcheck.prediction.probabilities import Level, Prediction
from ordcheck.prediction.randomness import Randomness
from ordcheck.stats.intervals import BOUNDS, interval, probability
from ordcheck.stats.residuals import location_residual
from ordcheck.stats.visits import Visits


class _Pairs:
    """Each record paired with its subject's visits up to some lag before it."""

    def __init__(self, visits: Visits, max_lag: int, gap_bins: Any) -> None:
        self.visits, self.lags = visits, np.arange(1, min(max_lag, visits.rank.max()) + 1)
        if not len(self.lags):
            raise OrdcheckError(
                "No subject has records at two times, so there is no serial dependence."
            )
        lag, record = np.nonzero(visits.rank >= self.lags[:, None])
        then = np.stack([visits.lagged(visits.times, k) for k in self.lags])[lag, record]
        gaps = pd.Series(visits.times[record] - then, name="gap")
        # Nine digits, so that gaps that differ only by rounding are one value.
        self.gaps = strata.stratum(gaps.round(9 - int(np.log10(gaps.max()))), gap_bins)
        size, cells = len(visits.rank), np.concatenate([lag, len(self.lags) + self.gaps.codes])
        members = (cells, np.tile(lag * size + record, 2))
        shape = len(self.lags) + len(self.gaps), len(self.lags) * size
        self._cells = sparse.csr_array((np.ones(len(cells)), members), shape)
        self.counts = self._cells.sum(axis=1).astype(int)

    def correlations(self, now: Array, past: Array) -> Array:
        """Return the correlation about zero of residuals and earlier ones, by lag and then gap."""
        before = np.concatenate([self.visits.lagged(past, k) for k in self.lags], axis=1)
        now = np.tile(now, len(self.lags))
        cross, first, second = (self._cells @ x.T for x in (now * before, now**2, before**2))
        with np.errstate(invalid="ignore"):
            return (cross / np.sqrt(first * second)).T

    def transitions(self, past: Array, now: Array) -> Array:
        """Return the shares (draw, previous category, category), from indicators or chances."""
        previous = self.visits.lagged(np.eye(now.shape[2])[past].swapaxes(-1, -2))
        with np.errstate(invalid="ignore"):
            return previous @ now / previous.sum(axis=-1, keepdims=True)


def _block_dependence(
    pairs: _Pairs, level: Level, level_name: str, random: Randomness, block: Block
) -> list[Array]:
    observed = level.predict(block)
    replicate = level.replicate(block, observed, random)
    # Sequential and conditional predictions may read the real history, so replicates keep it.
    past: Prediction = replicate if level_name in ("marginal", "held_out") else observed
    residuals, indicators = (
        location_residual(*observed.interval),
        np.eye(observed.categories.shape[2]),
    )
    real = pairs.transitions(observed.y, indicators[observed.y][None])
    fake = pairs.transitions(past.y, indicators[replicate.y])
    return [
        pairs.correlations(residuals, residuals),
        pairs.correlations(
            location_residual(*replicate.interval), location_residual(*past.interval)
        ),
        np.broadcast_to(real, fake.shape),
        fake,
        fake if past is replicate else pairs.transitions(observed.y, observed.categories),
    ]


def serial_dependence(
    fit: Fit | Container,
    *,
    level: Names = "sequential",
    max_lag: int = 5,
    bins: int | Sequence[float] | None = None,
    ci_prob: float | None = None,
    random_seed: Seed = None,
    **options: Unpack[Options],
) -> xr.Dataset:
    """Return residual association by lag and by time gap, and transitions between categories.

    The residual is F(y-) + F(y) - 1. At the sequential and conditional levels a correct model
    leaves it uncorrelated with the past; at the others, the bands show the correlation expected.

    Parameters
    ----------
    fit, ci_prob, random_seed, **options
        As for `calibration`. The fit needs a time.
    level : str or sequence of str
    max_lag : int
        Records are paired with up to this many earlier visits.
    bins : int or sequence, optional
        A count or edges for the time gaps.

    Returns
    -------
    xarray.Dataset
        ``lag_correlation`` and ``gap_correlation`` per draw, with a replicate's interval in
        ``lag_band`` and ``gap_band``, and ``lag_pairs`` and ``gap_pairs``.
        ``transition_observed``, ``transition_predicted`` (per draw) and ``transition_band`` are
        the shares of each ``category`` after each ``previous`` one, of ``transition_count``.

    Raises
    ------
    OrdcheckError
        If the fit has no time, or no subject has records at two times.

    References
    ----------
    Li and Shepherd (2012). A new residual for ordinal outcomes. Biometrika 99, 473-480.

    Examples
    --------
    >>> oc.serial_dependence(fit, max_lag=2, random_seed=1)["lag"].values
    array([1, 2])
    """
    require_count("max_lag", max_lag)
    analysis, ci_prob = Analysis.of(fit, options), probability("ci_prob", ci_prob)
    records, random = analysis.fit.records, Randomness.of(analysis.fit, random_seed)
    pairs = _Pairs(Visits(records.subject, records.require_times()), max_lag, bins)
    labels, table = np.asarray(records.categories), ("previous", "category")
    starts = pairs.visits.lagged(np.eye(len(labels))[records.y].T).sum(axis=1)

    def at_level(name: str) -> xr.Dataset:
        level = analysis.level(name)
        compute = partial(_block_dependence, pairs, level, name, random)
        real, fake, seen, simulated, predicted = analysis.collect(
            compute, level.cost, f"{name} lags"
        )
        variables: dict[str, Any] = {}
        for dim, part in ("lag", slice(len(pairs.lags))), ("gap", slice(len(pairs.lags), None)):
            variables[f"{dim}_correlation"] = (*SAMPLE_DIMS, dim), analysis.by_chain(real[:, part])
            variables[f"{dim}_band"] = (dim, "ci_bound"), interval(fake[:, part], ci_prob)
            variables[f"{dim}_pairs"] = dim, pairs.counts[part]
        variables |= {
            "transition_observed": (table, seen[0]),
            "transition_predicted": ((*SAMPLE_DIMS, *table), analysis.by_chain(predicted)),
            "transition_band": ((*table, "ci_bound"), interval(simulated, ci_prob)),
            "transition_count": ("previous", starts),
        }
        coords = {"lag": pairs.lags, "ci_bound": BOUNDS} | dict.fromkeys(table, labels)
        attrs = {"ci_prob": ci_prob, "time": records.time}
        return xr.Dataset(variables, analysis.coords | coords | pairs.gaps.coords, attrs)

    return analysis.over_levels(level, at_level)
