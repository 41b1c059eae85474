"""Association between a subject's successive records."""

from __future__ import annotations

from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ordcheck.diagnostics import strata
from ordcheck.diagnostics.history import History, location_scores
from ordcheck.diagnostics.intervals import BOUNDS, interval, probability
from ordcheck.diagnostics.run import SAMPLE_DIMS, Level, Options, Run, require_count
from ordcheck.errors import OrdcheckError
from ordcheck.formula.expr import Array
from ordcheck.formula.program import Block
from ordcheck.integration.prediction import Prediction, Predictor
from ordcheck.integration.randomness import Randomness, Seed


class _Pairs:
    """Each record paired with its subject's visits up to some lag before it."""

    def __init__(self, history: History, max_lag: int, gap_bins: Any) -> None:
        self.history, self.lags = history, np.arange(1, min(max_lag, history.rank.max()) + 1)
        if not len(self.lags):
            raise OrdcheckError(
                "No subject has records at two times, so there is no serial dependence."
            )
        lag, record = np.nonzero(history.rank >= self.lags[:, None])
        then = np.stack([history.lagged(history.times, k) for k in self.lags])[lag, record]
        gaps = pd.Series(history.times[record] - then, name="gap")
        self.gaps = strata.stratum(gaps.round(9 - int(np.log10(gaps.max()))), gap_bins)
        size, cells = len(history.rank), np.concatenate([lag, len(self.lags) + self.gaps.codes])
        members = (cells, np.tile(lag * size + record, 2))
        shape = len(self.lags) + len(self.gaps), len(self.lags) * size
        self._cells = sparse.csr_array((np.ones(len(cells)), members), shape)
        self.counts = self._cells.sum(axis=1).astype(int)

    def correlations(self, now: Array, past: Array) -> Array:
        """Return the correlation about zero of residuals and earlier ones, by lag and then gap."""
        before = np.concatenate([self.history.lagged(past, k) for k in self.lags], axis=1)
        now = np.tile(now, len(self.lags))
        cross, first, second = (self._cells @ x.T for x in (now * before, now**2, before**2))
        with np.errstate(invalid="ignore"):
            return (cross / np.sqrt(first * second)).T

    def transitions(self, past: Array, now: Array) -> Array:
        """Return the shares (draw, previous category, category), from indicators or chances."""
        previous = self.history.lagged(np.eye(now.shape[2])[past].swapaxes(-1, -2))
        with np.errstate(invalid="ignore"):
            return previous @ now / previous.sum(axis=-1, keepdims=True)


def _block_dependence(
    pairs: _Pairs, predictor: Predictor, level: str, random: Randomness, block: Block
) -> list[Array]:
    observed = predictor.predict(block)
    replicate = predictor.replicate(block, observed, random)
    # Sequential and conditional predictions may read the real history, so replicates keep it.
    past: Prediction = replicate if level in ("marginal", "held_out") else observed
    scores, indicators = location_scores(observed), np.eye(observed.categories.shape[2])
    real = pairs.transitions(observed.y, indicators[observed.y][None])
    fake = pairs.transitions(past.y, indicators[replicate.y])
    return [
        pairs.correlations(scores, scores),
        pairs.correlations(location_scores(replicate), location_scores(past)),
        np.broadcast_to(real, fake.shape),
        fake,
        fake if past is replicate else pairs.transitions(observed.y, observed.categories),
    ]


def serial_dependence(
    fit: Any,
    *,
    level: Level = "sequential",
    max_lag: int = 5,
    bins: Any = None,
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
    """
    require_count("max_lag", max_lag)
    run, ci_prob = Run.of(fit, options), probability("ci_prob", ci_prob)
    records, random = run.fit.records, Randomness.of(run.fit, random_seed)
    pairs = _Pairs(History(records), max_lag, bins)
    labels, table = np.asarray(records.categories), ("previous", "category")
    starts = pairs.history.lagged(np.eye(len(labels))[records.y].T).sum(axis=1)

    def at_level(name: str) -> xr.Dataset:
        predictor = run.predictor(name)
        compute = partial(_block_dependence, pairs, predictor, name, random)
        real, fake, seen, simulated, predicted = run.collect(
            compute, predictor.cost, f"{name} lags"
        )
        variables: dict[str, Any] = {}
        for dim, part in ("lag", slice(len(pairs.lags))), ("gap", slice(len(pairs.lags), None)):
            variables[f"{dim}_correlation"] = (*SAMPLE_DIMS, dim), run.by_chain(real[:, part])
            variables[f"{dim}_band"] = (dim, "ci_bound"), interval(fake[:, part], ci_prob)
            variables[f"{dim}_pairs"] = dim, pairs.counts[part]
        variables |= {
            "transition_observed": (table, seen[0]),
            "transition_predicted": ((*SAMPLE_DIMS, *table), run.by_chain(predicted)),
            "transition_band": ((*table, "ci_bound"), interval(simulated, ci_prob)),
            "transition_count": ("previous", starts),
        }
        coords = {"lag": pairs.lags, "ci_bound": BOUNDS} | dict.fromkeys(table, labels)
        attrs = {"ci_prob": ci_prob, "time": records.time}
        return xr.Dataset(variables, run.coords | coords | pairs.gaps.coords, attrs)

    return run.over_levels(level, at_level)
