"""What computes each level of a fit, and its subjects' likelihood."""

from __future__ import annotations

from collections.abc import Callable
from weakref import WeakKeyDictionary

from ordcheck._threads import one_blas_thread
from ordcheck.fit import Fit
from ordcheck.model.population import Population
from ordcheck.prediction.conditional import ConditionalLevel
from ordcheck.prediction.given_records import HeldOutLevel, SequentialLevel, SubjectLikelihood
from ordcheck.prediction.marginal import MarginalLevel
from ordcheck.prediction.probabilities import Level
from ordcheck.prediction.tolerance import USUAL_TOLERANCE, likelihood_tolerance, marginal_tolerance

_INTEGRATED: dict[str, Callable[[Fit, Population, float], Level]] = {
    "marginal": MarginalLevel,
    "sequential": SequentialLevel,
    "held_out": HeldOutLevel,
}
_PREPARED: WeakKeyDictionary[Fit, dict[tuple[str, float], Level]] = WeakKeyDictionary()
"""By name and tolerance. Preparing a level tries some draws, so it is kept as long as its fit."""
_LIKELIHOODS: WeakKeyDictionary[Fit, dict[float, SubjectLikelihood]] = WeakKeyDictionary()


def level_of(fit: Fit, name: str, tolerance: float | None = None) -> Level:
    """Return a level, or refuse it."""
    fit.require(name)
    if name == "conditional" or not fit.population or not fit.population.latents:
        name, tolerance = "conditional", 0.0  # without effects, all levels are this one
    elif not tolerance:
        tolerance = marginal_tolerance(fit) if name == "marginal" else USUAL_TOLERANCE
    prepared = _PREPARED.setdefault(fit, {})
    if (name, tolerance) not in prepared:
        prepared[name, tolerance] = _prepare(fit, name, tolerance)
    return prepared[name, tolerance]


@one_blas_thread()
def _prepare(fit: Fit, name: str, tolerance: float) -> Level:
    if name == "conditional":
        assert fit.fitted
        return ConditionalLevel(Population(fit.fitted), fit.records)
    assert fit.population
    return _INTEGRATED[name](fit, fit.population, tolerance)


@one_blas_thread()
def likelihood_of(fit: Fit, population: Population, tolerance: float | None) -> SubjectLikelihood:
    """Return what computes the subjects' likelihood."""
    prepared, tolerance = _LIKELIHOODS.setdefault(fit, {}), tolerance or likelihood_tolerance(fit)
    if tolerance not in prepared:
        prepared[tolerance] = SubjectLikelihood(fit, population, tolerance)
    return prepared[tolerance]
