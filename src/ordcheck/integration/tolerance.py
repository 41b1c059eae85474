"""How much error an integral may have by default."""

import numpy as np

from ordcheck.fit import Fit

_TIGHT, _USUAL = 1e-4, 1e-3
_TIGHT_UP_TO = {"marginal": 3, "log-likelihood": 2}
"""The number of continuous effects up to which the tight tolerance is affordable."""


def _n_continuous_effects(fit: Fit) -> int:
    return sum(not slot.classes for slot in fit.population.slots) if fit.population else 0


def default_tolerance(fit: Fit, quantity: str) -> float:
    """Return the error allowed in each probability of a level, or in a log-likelihood."""
    return _TIGHT if _n_continuous_effects(fit) <= _TIGHT_UP_TO.get(quantity, -1) else _USUAL


def tolerance_for_tests(fit: Fit) -> float:
    """Return an error in single probabilities that is small beside the error of their mean.

    The bound is about that standard error. Actual errors fall to either side, and their root mean
    square is a hundredth of it.
    """
    if _n_continuous_effects(fit) > 4:
        return 0.03  # quasi-random rules err to either side, and typically by a tenth of this
    return float(np.clip(0.5 / np.sqrt(len(fit.records)), _USUAL, 1e-2))
