"""A fitted model as the checks see it: records, draws and a formula for the probabilities."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from html import escape
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ordcheck.design import Design
from ordcheck.errors import OrdcheckError, listing, require_choice
from ordcheck.formula.expr import Array, Expr, walk
from ordcheck.formula.form import Form
from ordcheck.formula.program import Block

LEVELS = ("conditional", "marginal", "sequential", "held_out")
INTEGRATED_LEVELS = LEVELS[1:]
NO_MODEL = "there is no model to compare it with."
PASS_A_TABLE = "Pass a table that holds it as data= to the reader."


@dataclass(frozen=True)
class Records:
    """The records that have a response, in the model's order."""

    response: str
    categories: pd.Index
    y: Array
    """Category codes, 0..K-1."""
    subject: Array
    """Positions in `subjects`."""
    subjects: pd.Index
    """The subjects' labels, named after their dim or column."""
    table: pd.DataFrame
    """Its index holds the records' positions among all the model's rows."""
    time: str | None = None
    times: Array | None = None
    """The time column as numbers."""
    n_dropped: int = 0
    advice: str = PASS_A_TABLE
    """How to supply a column that the table lacks."""

    def __len__(self) -> int:
        return len(self.y)

    @property
    def obs(self) -> Array:
        """The positions among all the model's rows."""
        return self.table.index.to_numpy()

    def column(self, name: str, role: str = "Asked for") -> pd.Series:
        """Return a column of the table, or refuse with the names there are."""
        return column_of(self.table, name, role, self.advice)


def column_of(table: pd.DataFrame, name: str, role: str, advice: str = PASS_A_TABLE) -> pd.Series:
    """Return the column that an argument names."""
    if name not in table:
        raise OrdcheckError(
            f"{role} {name!r}, which is not a record-level variable; there are: "
            f"{listing(table, 20)}. {advice}"
        )
    return table[name]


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
        chains, draws = np.unravel_index(ids, self.shape)
        names = np.stack([self._labels[0][chains], self._labels[1][draws]], axis=1)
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

    def units(self, slot: Slot, subject: Array) -> Array:
        """Return numbers that are equal for the records that share a latent variable's value."""
        if slot.per_occasion and self.occasion is not None:
            return subject * (self.occasion.max() + 1) + self.occasion
        return subject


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
    """Makes the fit of a new table, from the fit that was read."""
    design: Design = field(default_factory=Design)
    effects: tuple[Effect, ...] = ()
    integrated: tuple[str, ...] = ()
    held: tuple[str, ...] = ()
    crossed: tuple[str, ...] = ()
    """Of those held at their draws, the random effects of other groupings."""
    refusals: Mapping[str, str] = field(default_factory=dict)
    """Why a level cannot be computed."""
    unverified: str | None = None
    """Why the posterior could not be shown to belong to the model."""
    origin: Fit | None = None
    """For records that are new to the posterior, the fit that was read."""
    cache: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @property
    def external(self) -> bool:
        """Whether the records are new to the posterior."""
        return self.origin is not None

    @property
    def covariates(self) -> tuple[str, ...]:
        """The columns of this table that the model uses."""
        return tuple(name for name in self.design.covariates if name in self.records.table)

    def with_data(self, table: pd.DataFrame) -> Fit:
        """Return other subjects' records under the same posterior, for external validation.

        Parameters
        ----------
        table : pandas.DataFrame
            One row per record: the response, the subject, the time and the model's covariates,
            named as in the original table or as the model's ``pm.Data``. Every subject counts
            as new, so the conditional level is refused if the model has random effects.

        Raises
        ------
        OrdcheckError
            If an input of the model cannot be made from the table, or could be made in two ways.
        """
        if not isinstance(table, pd.DataFrame):
            raise OrdcheckError(f"with_data needs a pandas DataFrame, not {type(table).__name__}.")
        return self.rebuild(self.origin or self, table)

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

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the cache, by a pickler that can take a formula's lambdas."""
        import cloudpickle

        forms = [self.fitted.terms if self.fitted else (), (e.score for e in self.effects)]
        roots = chain(*forms, self.population.expressions if self.population else ())
        # With the nodes first, in order, pickling a deep formula needs no deep recursion.
        own = {f.name: getattr(self, f.name) for f in fields(self) if f.init}
        return _unpickle, (cloudpickle.dumps((walk(roots), own)),)

    def _facts(self) -> dict[str, list[str]]:
        records, design, (chains, draws) = self.records, self.design, self.draws.shape
        form = self.population.form if self.population else self.fitted
        link = f", cumulative {form.link}" if form and form.link else ""
        dropped = f" ({records.n_dropped} dropped: no response)" if records.n_dropped else ""
        subject, refused = records.subjects.name, dict[str, list[str]]()
        for level, why in self.refusals.items():
            refused.setdefault(why, []).append(level)

        def names(keyword: str, found: Sequence[str]) -> str:
            return (", ".join(found) or "none") + " (as stated)" * (keyword in design.stated)

        facts = {
            "response": f"{records.response}{link}",
            "categories": f"K = {len(records.categories)}: "
            + " < ".join(map(str, records.categories)),
            "records": f"{len(records)}{dropped}" + ", new to the posterior" * self.external,
            "subjects": f"{len(records.subjects)} ({subject})" if subject else "one per record",
            "time": design.time or "not given",
            "items": design.item,
            "occasions": design.occasion and str(design.occasion),
            "covariates": names("covariates", design.covariates),
            "lagged": names("lagged", design.lagged),
            "inputs": design.describe_inputs(),
            "draws": f"{chains} chain{'s' * (chains > 1)} x {draws}",
            "posterior": self.unverified and f"not verified: {self.unverified}",
            "effects integrated": ", ".join(self.integrated) or "none",
            "held at their draws": ", ".join(self.held) or "none",
            "held, though random": ", ".join(self.crossed),
            **{", ".join(levels): f"refused: {why}" for why, levels in refused.items()},
        }
        return {key: x if isinstance(x, list) else [str(x)] for key, x in facts.items() if x}

    def __repr__(self) -> str:
        lines = [
            f"  {'' if i else key:<23} {line}"
            for key, own in self._facts().items()
            for i, line in enumerate(own)
        ]
        return "\n".join(["ordcheck.Fit", *lines])

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr><th>{escape(key)}</th><td style="text-align:left">'
            f"{'<br>'.join(map(escape, lines))}</td></tr>"
            for key, lines in self._facts().items()
        )
        return (
            '<div class="tex2jax_ignore mathjax_ignore"><strong>ordcheck.Fit</strong>'
            f"<table>{rows}</table></div>"
        )


def _unpickle(payload: bytes) -> Fit:
    _, own = pickle.loads(payload)
    return Fit(**own)
