"""Which predictor computes which level."""

from ordcheck.fit import Fit, Population
from ordcheck.integration.averaging import Averager
from ordcheck.integration.conditioning import Conditioner
from ordcheck.integration.marginal import Marginal
from ordcheck.integration.prediction import Predictor
from ordcheck.integration.streaming import one_blas_thread
from ordcheck.integration.tiles import Evaluator

_TIGHT_UP_TO = {"marginal": 3, "log-likelihood": 2}
"""The number of effects up to which the default tolerance is 1e-4, and not 1e-3."""


def predictor_for(fit: Fit, level: str, tolerance: float | None = None) -> Predictor:
    """Return the predictor of a level, or refuse the level."""
    fit.require(level)
    if level == "conditional" or not fit.population or not fit.population.slots:
        if "conditional" not in fit.cache:
            assert fit.fitted
            evaluator = Evaluator(Population(fit.fitted), fit.records)
            fit.cache["conditional"] = Averager(evaluator, fit.records)
        return fit.cache["conditional"]
    return integrator_for(fit, level, tolerance)


@one_blas_thread()
def integrator_for(fit: Fit, level: str, tolerance: float | None) -> Marginal | Conditioner:
    """Return what computes an integrated level or the "log-likelihood", with its rule chosen."""
    population = fit.population
    assert population
    if tolerance is None:
        effects = sum(not slot.classes for slot in population.slots)
        tolerance = 1e-4 if effects <= _TIGHT_UP_TO.get(level, -1) else 1e-3
    if (level, tolerance) not in fit.cache:
        fit.cache[level, tolerance] = (
            Marginal(fit, population, tolerance)
            if level == "marginal"
            else Conditioner(fit, population, tolerance, level)
        )
    return fit.cache[level, tolerance]
