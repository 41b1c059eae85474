"""A fitted model as the checks see it: records, draws and a formula for the probabilities."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ordcheck.errors import OrdcheckError, listing, require_choice
from ordcheck.formula.expr import Array, Expr
from ordcheck.formula.form import Form
from ordcheck.formula.program import Block

LEVELS = ("conditional", "marginal", "sequential", "held_out")
INTEGRATED_LEVELS = LEVELS[1:]


@dataclass(frozen=True)
class Records:
    """The records that have a response, in the model's order."""

    response: str
    categories: pd.Index
    y: Array
    """Category codes, 0..K-1."""
    obs: Array
    """Positions among all the model's rows."""
    subject: Array
    """Positions in `subjects`."""
    subjects: pd.Index
    """The subjects' labels, named after their dim or column."""
    table: pd.DataFrame
    time: str | None = None
    times: Array | None = None
    """The time column as numbers."""
    n_dropped: int = 0

    def __len__(self) -> int:
        return len(self.y)

    def column(self, name: str) -> pd.Series:
        """Return a column of the table, or refuse with the names there are."""
        if name not in self.table:
            raise OrdcheckError(
                f"There is no record-level variable {name!r}; there are: "
                f"{listing(self.table, 20)}. Pass a table that holds it as data= to the reader."
            )
        return self.table[name]


@dataclass(frozen=True)
class Draws:
    """The posterior variables that the formula reads, each as (draw, element)."""

    variables: Mapping[str, Any]
    posterior: xr.Dataset

    @property
    def shape(self) -> tuple[int, int]:
        """The number of chains, and of draws in each."""
        return self.posterior.sizes["chain"], self.posterior.sizes["draw"]

    @property
    def size(self) -> int:
        """The number of draws in all."""
        return self.shape[0] * self.shape[1]

    @property
    def is_lazy(self) -> bool:
        """Whether the posterior is held in Dask chunks."""
        return any(hasattr(values, "dask") for values in self.variables.values())

    def spread(self, count: int) -> Array:
        """Return the positions of at most `count` evenly spaced draws."""
        return np.linspace(0, self.size - 1, min(count, self.size)).round().astype(int)

    def parts(self, ids: Array) -> tuple[Array, dict[str, Any], Array]:
        """Return the arguments of a `Block` of draws, still lazy if the posterior is."""
        chain, draw = np.unravel_index(ids, self.shape)
        names = np.stack([self._labels[0][chain], self._labels[1][draw]], axis=1)
        return ids, {name: values[ids] for name, values in self.variables.items()}, names

    def block(self, ids: Array) -> Block:
        """Return some draws, in memory."""
        ids, variables, names = self.parts(ids)
        return Block(ids, {name: np.asarray(x) for name, x in variables.items()}, names)

    @cached_property
    def _labels(self) -> tuple[Array, Array]:
        return self.posterior["chain"].to_numpy(), self.posterior["draw"].to_numpy()


@dataclass(frozen=True)
class Slot:
    """A latent variable: standard normal, or a class 0..C-1 if it has class probabilities."""

    per_occasion: bool = False
    classes: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class Population:
    """The probabilities of a subject whose effects are made from independent latent variables."""

    form: Form
    slots: tuple[Slot, ...] = ()
    occasion: Array | None = None
    """Each record's occasion, numbered within its subject; an occasion is unbroken in time."""

    @property
    def expressions(self) -> list[Expr]:
        """Everything that is evaluated for a new subject."""
        return [*self.form.terms, *(p for slot in self.slots for p in slot.classes)]


@dataclass(frozen=True)
class Effect:
    """One of a subject's effects, at its posterior draws."""

    name: str
    score: Expr
    """Its value on the scale where the model says that it is standard normal."""
    applies: Array
    """The records at which `score` is this effect."""


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted ordinal model, ready to be checked. Make one with a reader such as `from_pymc`.

    Printing it shows what was found in the model. Its attributes are internal.
    """

    records: Records
    draws: Draws
    fitted: Form | None
    """The probabilities at the subjects' own posterior effects."""
    population: Population | None
    container: Callable[[dict[str, xr.Dataset]], Any]
    """Packs groups into the kind of container that the user gave."""
    rebuild: Callable[[Fit, pd.DataFrame], Fit]
    effects: tuple[Effect, ...] = ()
    integrated: tuple[str, ...] = ()
    held: tuple[str, ...] = ()
    crossed: tuple[str, ...] = ()
    """Of those held at their draws, the random effects of other groupings."""
    covariates: tuple[str, ...] = ()
    """The columns that the model uses."""
    refusals: Mapping[str, str] = field(default_factory=dict)
    """Why a level cannot be computed."""
    external: bool = False
    """Whether the records are new to the posterior."""
    cache: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def with_data(self, table: pd.DataFrame) -> Fit:
        """Return other subjects' records under the same posterior, for external validation.

        Parameters
        ----------
        table : pandas.DataFrame
            One row per record: the response, the subject, the time and the model's covariates,
            named as in the original table or as the model's ``pm.Data``. Every subject counts
            as new, so the conditional level is refused if the model has random effects.
        """
        if not isinstance(table, pd.DataFrame):
            raise OrdcheckError(f"with_data needs a pandas DataFrame, not {type(table).__name__}.")
        return self.rebuild(self, table)

    def refusal(self, level: str) -> str | None:
        """Return the reason why a level cannot be computed, if there is one."""
        require_choice("level", level, LEVELS)
        if level == "sequential" and level not in self.refusals and self.records.time is None:
            return "it needs the order of each subject's records. Pass time= to the reader."
        return self.refusals.get(level)

    def require(self, level: str) -> None:
        """Refuse a level that cannot be computed."""
        if reason := self.refusal(level):
            raise OrdcheckError(f"The {level} level is refused: {reason}")

    def _facts(self) -> dict[str, str]:
        records, (chains, draws) = self.records, self.draws.shape
        form = self.population.form if self.population else self.fitted
        link = f", cumulative {form.link}" if form and form.link else ""
        dropped = f" ({records.n_dropped} dropped: no response)" if records.n_dropped else ""
        subject, refused = records.subjects.name, dict[str, list[str]]()
        for level, why in self.refusals.items():
            refused.setdefault(why, []).append(level)
        return {
            "response": f"{records.response}{link}",
            "categories": f"K = {len(records.categories)}: "
            + " < ".join(map(str, records.categories)),
            "records": f"{len(records)}{dropped}" + ", new to the posterior" * self.external,
            "subjects": f"{len(records.subjects)} ({subject})" if subject else "one per record",
            "time": records.time or "not given",
            "covariates": ", ".join(self.covariates) or "none",
            "draws": f"{chains} chains x {draws}",
            "effects integrated": ", ".join(self.integrated) or "none",
            "held at their draws": ", ".join(self.held) or "none",
            **({"of them, other effects": ", ".join(self.crossed)} if self.crossed else {}),
            **{", ".join(levels): f"refused: {why}" for why, levels in refused.items()},
        }

    def __repr__(self) -> str:
        return "\n".join(["ordcheck.Fit", *(f"  {k:<23} {v}" for k, v in self._facts().items())])

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr><th>{escape(key)}</th><td style="text-align:left">{escape(value)}</td></tr>'
            for key, value in self._facts().items()
        )
        return (
            '<div class="tex2jax_ignore mathjax_ignore"><strong>ordcheck.Fit</strong>'
            f"<table>{rows}</table></div>"
        )
