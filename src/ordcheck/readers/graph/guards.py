"""Proving that the posterior belongs to the model, and that the model was read rightly."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr
from pytensor.graph.traversal import ancestors

from ordcheck.errors import OrdcheckError, listing
from ordcheck.fit import Draws
from ordcheck.formula.program import Program
from ordcheck.readers.containers import group
from ordcheck.readers.graph.interpreter import Interpreter
from ordcheck.readers.graph.response import Response
from ordcheck.readers.graph.tensor import Tensor
from ordcheck.readers.graph.trace import SAME_MODEL, aligned


def _close(first: Any, second: Any, tolerance: float = 1e-4) -> bool:
    """Compare loosely enough for draws stored in single precision."""
    return np.shape(first) == np.shape(second) and bool(
        np.allclose(first, second, rtol=tolerance, atol=tolerance, equal_nan=True)
    )


def require_same_data(idata: Any, model: Any, response: Any) -> None:
    """Refuse a model whose data are not those stored with the posterior."""
    read = Interpreter({})
    used = set(ancestors([response, model.rvs_to_values[response]]))
    current = {v.name: v for v in model.data_vars if v in used}
    current |= {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs if rv in used}
    for stored in group(idata, "constant_data"), group(idata, "observed_data"):
        for name in sorted(current.keys() & stored.keys()):
            now, then = np.atleast_1d(read(current[name]).value, aligned(model, stored, name))
            if not _close(now, then, 1e-6):
                raise OrdcheckError(
                    f"The model's data {name!r} differ from those stored with the posterior: they "
                    f"were changed since sampling (pm.set_data), or this is another model. "
                    f"{SAME_MODEL} For new subjects use fit.with_data(table)."
                )


def require_right_reading(response: Response, draws: Draws) -> None:
    """Refuse unless the expressions give the probabilities that PyTensor does."""
    ours = Program(response.probabilities).table(draws.block(np.zeros(1, int)), len(response.y))[0]
    valid = np.isfinite(response.reference)
    if not _close(ours[valid], response.reference[valid], 1e-5):
        raise OrdcheckError(
            f"The probabilities of {response.name!r} could not be reproduced from the model's "
            "graph. Please report the model; from_arviz can take its formula instead."
        )


def require_same_model(
    idata: Any,
    model: Any,
    posterior: xr.Dataset,
    read: Interpreter,
    response: Response,
    draws: Draws,
) -> None:
    """Refuse a posterior whose stored quantities are not what this model makes of its draws."""
    upstream = set(ancestors(response.rv.owner.inputs, blockers=model.basic_RVs))
    stored = [v for v in model.deterministics if v in upstream and v.name in posterior]
    wrong = [
        v.name for v in stored if not _close(read(v).value, aligned(model, posterior, v.name)[0, 0])
    ]
    log_likelihood = group(idata, "log_likelihood")
    if response.rv.name in log_likelihood and _same_draws(log_likelihood, posterior):
        if not _same_log_likelihood(
            aligned(model, log_likelihood, response.rv.name), response, draws
        ):
            wrong.append("log_likelihood")
    elif not any(np.size(read(v).value) >= response.reference.size for v in stored):
        statistics = group(idata, "sample_stats")
        if _same_draws(statistics, posterior) and not _same_log_density(
            model, posterior, statistics
        ):
            wrong.append("log density")
    if wrong:
        raise OrdcheckError(
            f"The stored {listing(wrong)} cannot be reproduced from the posterior's draws under "
            f"this model: the posterior is from another model, or was edited. {SAME_MODEL}"
        )


def _same_draws(stored: xr.Dataset, posterior: xr.Dataset) -> bool:
    dims = ("chain", "draw")
    return all(
        d in stored.dims and stored.get_index(d).equals(posterior.get_index(d)) for d in dims
    )


def _same_log_likelihood(stored: xr.DataArray, response: Response, draws: Draws) -> bool:
    if np.prod(stored.shape[2:]) != len(response.y):
        return True  # summed by subject, or otherwise the user's own
    ids = draws.spread(3)
    p = Program(response.probabilities).table(draws.block(ids), len(response.y))
    theirs = [np.ravel(stored[np.unravel_index(i, draws.shape)]) for i in ids]
    return _close(p[:, np.arange(len(response.y)), response.y], np.exp(theirs))


def _same_log_density(model: Any, posterior: xr.Dataset, statistics: xr.Dataset) -> bool:
    """Compare the sampler's log density with the model's, up to its sign and a constant."""
    name = next((name for name in ("lp", "logp") if name in statistics), None)
    rvs = model.free_RVs
    if name is None or statistics[name].ndim != 2 or model.discrete_value_vars:
        return True  # with several step methods, it is not the density at the stored draw
    if any(rv.name not in posterior for rv in rvs):
        return True
    density = model.logp()
    places = np.unique(np.linspace(0, posterior.sizes["draw"] - 1, 3).astype(int))
    ours = []
    for draw in places:
        values = {rv: aligned(model, posterior, rv.name)[0, draw].to_numpy() for rv in rvs}
        natural = Interpreter({rv: Tensor.constant(x.astype(rv.dtype)) for rv, x in values.items()})
        point = {model.rvs_to_values[rv]: natural(_unconstrained(model, rv)) for rv in rvs}
        ours.append(float(Interpreter(point)(density).value))
    theirs = statistics[name].transpose("chain", "draw")[0, places].to_numpy()
    slack = 0.01 + 1e-5 * np.abs(theirs).max()
    return not min(np.ptp(ours - theirs), np.ptp(ours + theirs)) > slack


def _unconstrained(model: Any, rv: Any) -> Any:
    transform = model.rvs_to_transforms[rv]
    return rv if transform is None else transform.forward(rv, *rv.owner.inputs)
