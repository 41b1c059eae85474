"""The residuals that the tests add up."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ordcheck.formula.expr import Array
from ordcheck.integration.prediction import Prediction

LOCATION, SPREAD, FIRST_CUTPOINT = range(3)


class Scores:
    """Residuals with mean zero under a prediction, as arrays (score, draw, record).

    The location and spread scores are the first two Legendre polynomials of the uniform quantile
    residual, averaged over its randomization. Spread is made uncorrelated with location in each
    record, so that a shifted mean is not mistaken for it. Then come the cumulative residuals.
    """

    def __init__(self, prediction: Prediction) -> None:
        self.prediction = prediction
        self.cumulative = np.ascontiguousarray(np.moveaxis(prediction.cumulative, -1, 0))
        bounds = np.pad(self.cumulative - 0.5, [(1, 1), (0, 0), (0, 0)])
        bounds[0], bounds[-1] = -0.5, 0.5
        lower, upper = bounds[:-1], bounds[1:]
        self._location = lower + upper
        spread = 2 * (self._location**2 - lower * upper) - 0.5
        weighted = (upper - lower) * self._location
        variance, covariance = (
            np.einsum("kdi,kdi->di", weighted, x) for x in (self._location, spread)
        )
        self._spread = spread - covariance / variance.clip(1e-12) * self._location

    @property
    def by_category(self) -> tuple[Array, Array]:
        """The location and the spread score of every category, each (category, draw, record)."""
        return self._location, self._spread

    def at(self, y: Array) -> Array:
        """Return the scores of some responses."""
        y = np.broadcast_to(y, self.cumulative.shape[1:])
        place = y * y.size + np.arange(y.size).reshape(y.shape)
        out = np.empty((FIRST_CUTPOINT + len(self.cumulative), *y.shape))
        out[LOCATION], out[SPREAD] = self._location.take(place), self._spread.take(place)
        below = y <= np.arange(len(self.cumulative))[:, None, None]
        np.subtract(below, self.cumulative, out=out[FIRST_CUTPOINT:])
        return out

    @cached_property
    def observed(self) -> Array:
        """The scores of the observed responses."""
        return self.at(self.prediction.y)
