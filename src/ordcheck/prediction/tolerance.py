"""How much error an integral may have by default."""

from __future__ import annotations

import numpy as np

from ordcheck.fit import Fit
from ordcheck.prediction.ladder import MAX_LATTICE_DIMENSION

USUAL_TOLERANCE = 1e-3
"""A tenth of a percentage point: well below a probability's posterior SD."""
_TIGHT_TOLERANCE = 1e-4  # wherever it is affordable


def _n_continuous_effects(fit: Fit) -> int:
    return sum(not variable.classes for variable in fit.population.latents) if fit.population else 0


def marginal_tolerance(fit: Fit) -> float:
    """Return the error allowed in a marginal probability."""
    return _TIGHT_TOLERANCE if _n_continuous_effects(fit) <= 3 else USUAL_TOLERANCE


def likelihood_tolerance(fit: Fit) -> float:
    """Return the error allowed in a subject's log-likelihood."""
    return _TIGHT_TOLERANCE if _n_continuous_effects(fit) <= 2 else USUAL_TOLERANCE


def tolerance_for_tests(fit: Fit) -> float:
    """Return an error in single probabilities that is small beside the error of their mean.

    The bound is 0.5 / sqrt(N), the largest standard error of a proportion of N records. Actual
    errors fall to either side, and their root mean square is a hundredth of it.
    """
    if _n_continuous_effects(fit) > MAX_LATTICE_DIMENSION:
        return 0.03  # quasi-random rules err to either side, and typically by a tenth of this
    return float(np.clip(0.5 / np.sqrt(len(fit.records)), USUAL_TOLERANCE, 1e-2))
