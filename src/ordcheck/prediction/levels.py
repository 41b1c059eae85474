"""What computes each level of a fit, and its subjects' likelihood."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from ordcheck._threads import one_blas_thread
from ordcheck.fit import Fit
from ordcheck.model.population import Population
from ordcheck.prediction.conditional import ConditionalLevel
from ordcheck.prediction.given_records import HeldOutLevel, SequentialLevel, SubjectLikelihood
from ordcheck.prediction.marginal import MarginalLevel
from ordcheck.prediction.probabilities import Level
from ordcheck.prediction.tolerance import USUAL_TOLERANCE, likelihood_tolerance, marginal_tolerance

_PREPARED: WeakKeyDictionary[Fit, dict[tuple[str, float | None], Level]] = WeakKeyDictionary()
"""By name and tolerance. Preparing a level tries some draws, so it is kept as long as its fit."""
_LIKELIHOODS: WeakKeyDictionary[Fit, dict[float, SubjectLikelihood]] = WeakKeyDictionary()


def level_of(fit: Fit, name: str, tolerance: float | None = None) -> Level:
    """Return a level, or refuse it."""
    fit.require(name)
    prepared = _PREPARED.setdefault(fit, {})
    if (name, tolerance) not in prepared:
        prepared[name, tolerance] = _prepare(fit, name, tolerance)
    return prepared[name, tolerance]


@one_blas_thread()
def _prepare(fit: Fit, name: str, tolerance: float | None) -> Level:
    population = fit.population
    if name == "conditional" or not population or not population.latents:
        assert fit.fitted  # without effects, all levels are this one
        return ConditionalLevel(Population(fit.fitted), fit.records)
    if name == "marginal":
        return MarginalLevel(fit, population, tolerance or marginal_tolerance(fit))
    if name == "sequential":
        return SequentialLevel(fit, population, tolerance or USUAL_TOLERANCE)
    return HeldOutLevel(fit, population, tolerance or USUAL_TOLERANCE)


def likelihood_of(fit: Fit, population: Population, tolerance: float | None) -> SubjectLikelihood:
    """Return what computes the subjects' likelihood."""
    prepared, tolerance = _LIKELIHOODS.setdefault(fit, {}), tolerance or likelihood_tolerance(fit)
    if tolerance not in prepared:
        prepared[tolerance] = SubjectLikelihood(fit, population, tolerance)
    return prepared[tolerance]
