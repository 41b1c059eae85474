"""Which predictor computes which level."""

from ordcheck.fit import Fit, Population
from ordcheck.integration.conditional import Conditional
from ordcheck.integration.conditioning import Conditioner
from ordcheck.integration.marginal import Marginal
from ordcheck.integration.prediction import Predictor
from ordcheck.integration.streaming import one_blas_thread
from ordcheck.integration.tolerance import default_tolerance


def predictor_for(fit: Fit, level: str, tolerance: float | None = None) -> Predictor:
    """Return the predictor of a level, or refuse the level."""
    fit.require(level)
    if level == "conditional" or not fit.population or not fit.population.slots:
        if "conditional" not in fit.cache:
            assert fit.fitted
            fit.cache["conditional"] = Conditional(Population(fit.fitted), fit.records)
        return fit.cache["conditional"]
    return integrator_for(fit, level, tolerance)


@one_blas_thread()
def integrator_for(fit: Fit, level: str, tolerance: float | None) -> Marginal | Conditioner:
    """Return what computes an integrated level or the "log-likelihood"."""
    population = fit.population
    assert population
    tolerance = tolerance or default_tolerance(fit, level)
    if (level, tolerance) not in fit.cache:
        fit.cache[level, tolerance] = (
            Marginal(fit, population, tolerance)
            if level == "marginal"
            else Conditioner(fit, population, tolerance, level)
        )
    return fit.cache[level, tolerance]
