"""What a skilled user would run without ordcheck. Each returns a `Cost` of the whole work."""

import numpy as np

from . import quadrature
from .measuring import Cost, measured, timed
from .workloads import container

REPLICATES = 2500  # per draw, for a standard error of 0.01 at a probability of one half


def numpy_quadrature(workload, rule, n_timed):
    """Time some draws and scale; the memory includes the output for all of them."""
    table, posterior = workload.simulate()
    chain = posterior.isel(chain=0, draw=slice(n_timed))
    result, cost = measured(
        lambda: quadrature.marginal_probabilities(workload.design, table, chain, rule)
    )
    scale = workload.draws / len(result)
    error = quadrature.largest_error(result, workload.design, table, posterior)
    return Cost(cost.seconds * scale, cost.memory + result.nbytes * (scale - 1), error=error)


def replicate(problem, posterior):
    """Simulate responses; PyMC redraws the effects that the posterior lacks."""
    import pymc as pm

    return pm.sample_posterior_predictive(
        container(posterior), problem.model, random_seed=0, progressbar=False
    )


def without_effects(problem):
    return problem.posterior.drop_vars([*problem.design.effects, "subject"])


def repeated_simulation(workload, n_replicates):
    """Replicate a few draws many times over, and scale all but the cost of setting up."""
    problem = workload.build()
    draws = quadrature.checked_draws(without_effects(problem)).drop_vars("chain")
    n_timed, cutpoints = draws.sizes["draw"], np.arange(workload.categories - 1)

    def frequencies(count):
        copies = draws.isel(draw=np.tile(range(n_timed), count))
        copies = copies.assign_coords(draw=range(count * n_timed)).expand_dims(chain=[0])
        y = replicate(problem, copies).posterior_predictive["y"].to_numpy()
        y = y.reshape(count, n_timed, -1)
        return np.stack([(y <= k).mean(axis=0) for k in cutpoints], axis=-1)

    frequencies(1)  # compiles
    setup = timed(lambda: frequencies(1))
    result, cost = measured(lambda: frequencies(n_replicates))
    scale = workload.draws / n_timed
    seconds = setup + max(cost.seconds - setup, 0) * scale * REPLICATES / n_replicates
    error = quadrature.largest_error(result, problem.design, problem.table, problem.posterior)
    return Cost(seconds, cost.memory + result.nbytes * (scale - 1), error=error)


def arviz_calibration(workload):
    """Compute what ``plot_ppc_pava`` draws, at both levels, without drawing it."""
    from arviz_stats.helper_stats import isotonic_fit

    problem = workload.build()

    def calibrate(posterior):
        replicates = replicate(problem, posterior)
        return isotonic_fit(replicates, "y", "posterior_predictive", 0.9, "ordinal")

    levels = [problem.posterior, without_effects(problem)]
    return measured(lambda: [calibrate(posterior) for posterior in levels])[1]
