"""Which predictor computes which level."""

from ordcheck.fit import Fit, Population
from ordcheck.integration.averaging import Averager
from ordcheck.integration.conditioning import Conditioner
from ordcheck.integration.marginal import Marginal
from ordcheck.integration.prediction import Predictor
from ordcheck.integration.tiles import Evaluator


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


def integrator_for(fit: Fit, level: str, tolerance: float | None) -> Marginal | Conditioner:
    """Return the predictor of an integrated level, choosing its rule on first use."""
    population = fit.population
    assert population
    if tolerance is None:
        few = sum(not slot.classes for slot in population.slots) <= 3
        tolerance = 1e-4 if level == "marginal" and few else 1e-3
    if (level, tolerance) not in fit.cache:
        fit.cache[level, tolerance] = (
            Marginal(fit, population, tolerance)
            if level == "marginal"
            else Conditioner(fit, population, tolerance, leave_out=level == "held_out")
        )
    return fit.cache[level, tolerance]
