"""The ordinal response: its observations and the expressions for its probabilities."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors

from ordcheck._typing import Array
from ordcheck.errors import OrdcheckError, listing
from ordcheck.model.expressions import Expr
from ordcheck.readers.pytensor.interpreter import Interpreter

_IMPUTED = "_observed"


@dataclass(frozen=True)
class Response:
    """An observed Categorical or Bernoulli variable, without the values that PyMC imputes."""

    name: str
    rv: Any
    shape: tuple[int, ...]
    """With the missing values."""
    rows: Array
    y: Array
    probabilities: list[Expr]
    reference: Array
    """The probabilities as PyTensor computes them at the first draw, (record, category)."""

    @property
    def n_rows(self) -> int:
        """The number of records, with those whose response is missing."""
        return int(np.prod(self.shape))


def choose_response(model: Any, name: str | None, hazard: Any = None) -> Any:
    """Return the observed variable to check, which is not that for leaving."""
    ordinal = {
        _public_name(model, rv): rv
        for rv in model.observed_RVs
        if type(rv.owner.op).__name__ in ("CategoricalRV", "BernoulliRV") and rv is not hazard
    }
    chosen = [rv for key, rv in ordinal.items() if name in (None, key, rv.name)]
    graded = [rv for rv in chosen if type(rv.owner.op).__name__ == "CategoricalRV"]
    if len(graded) == 1:  # any binary ones beside it are events, such as leaving
        return graded[0]
    if len(chosen) == 1:
        return chosen[0]
    if chosen:
        raise OrdcheckError(
            f"The model has several ordinal responses: {listing(ordinal)}. Choose with response=."
        )
    if ordinal:
        raise OrdcheckError(
            f"response={name!r} is not one of the ordinal ones: {listing(ordinal)}."
        )
    raise OrdcheckError(
        f"None of the observed variables ({listing(rv.name for rv in model.observed_RVs)}) is an "
        "ordinal response: an OrderedLogistic, OrderedProbit, Categorical or Bernoulli with one "
        "value per record. Write the likelihood as one of those, or use from_arviz."
    )


def _public_name(model: Any, rv: Any) -> str:
    base = rv.name.removesuffix(_IMPUTED)
    return base if f"{base}_unobserved" in model.named_vars else rv.name


def read_response(model: Any, rv: Any, read: Interpreter) -> Response:
    """Return the observations of a variable and their probabilities."""
    name, observed = _public_name(model, rv), np.asarray(read(rv).value)
    p = read(rv.owner.op.dist_params(rv.owner)[0])
    index = np.arange(observed.size)
    if type(rv.owner.op).__name__ == "BernoulliRV":
        success = p.spread(observed.shape, index)
        probabilities = [-success + 1, success]
    else:
        size = p.shape[-1]
        probabilities = [p.spread((*observed.shape, size), index * size + k) for k in range(size)]
    size = len(probabilities)
    if size < 2 or not np.isin(observed, range(size)).all():
        raise OrdcheckError(
            f"The response {name!r} holds {listing(np.setdiff1d(observed, range(size)))}, but PyMC "
            f"takes the codes 0 to {size - 1} and gives any other a probability of zero. Recode it "
            "from 0 and sample again."
        )
    reference = model_probabilities(rv, read)
    shape, rows = (observed.shape, index) if name == rv.name else _observed_rows(model, name, read)
    return Response(
        name, rv, shape, rows, observed.ravel().astype(np.intp), probabilities, reference
    )


def model_probabilities(rv: Any, read: Interpreter) -> Array:
    """Return the probabilities as PyTensor computes them, (record, category)."""
    p = read(rv.owner.op.dist_params(rv.owner)[0]).value
    if type(rv.owner.op).__name__ == "BernoulliRV":
        p = np.stack([1 - p, p], axis=-1)
    return np.broadcast_to(p, (*read(rv).shape, p.shape[-1])).reshape(-1, p.shape[-1])


def _observed_rows(model: Any, name: str, read: Interpreter) -> tuple[tuple[int, ...], Array]:
    """Find where PyMC puts the observed values among the imputed ones."""
    found = ancestors([model[name]], blockers=model.basic_RVs)
    scatter = next(v.owner for v in found if v.owner and model[name + _IMPUTED] in v.owner.inputs)
    mask = read(scatter.inputs[-1]).value
    return mask.shape, np.flatnonzero(mask)
