"""Replacing the subject's effects by their distribution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.traversal import ancestors

from ordcheck.errors import OrdcheckError
from ordcheck.fit import Effect, Population, Records, Slot
from ordcheck.formula import expr
from ordcheck.formula.expr import Array, Expr, Parameter
from ordcheck.formula.form import Form
from ordcheck.partitions import count, determines, equivalent, rank_within
from ordcheck.readers.graph.groupings import MANY_GROUPS, Structure, free_ancestors
from ordcheck.readers.graph.laws import INDEPENDENT, Law, UnknownLawError
from ordcheck.readers.graph.usage import Use, components, single_valued, touches
from ordcheck.readers.occasions import occasions_are_unbroken

_MAX_SLOTS = 64
_FOLLOWABLE = "write that step with elementwise operations, sums and a scan of fixed length"
_AS_DISTRIBUTION = "state that constraint by the effect's own distribution"


class NoPopulationError(Exception):
    """A new subject's effects have no distribution that can be integrated."""

    def __init__(self, name: str, cause: object, way_out: str) -> None:
        super().__init__(
            f"{name!r} {cause}, so a new subject's effects cannot be integrated. Use the "
            f"conditional level{', or ' * bool(way_out)}{way_out}."
        )


@dataclass(frozen=True)
class Element:
    """An element of an effect's variable, as each record reads it."""

    variable: str
    index: Array
    applies: Array
    value: Expr
    """For a new subject."""


@dataclass(frozen=True)
class Built:
    """A population, the fitted subjects' standardised effects, and what went into them."""

    population: Population
    effects: list[Effect]
    laws: dict[str, Law]
    elements: list[Element]


def subject_effects(
    structure: Structure, records: Records, listed: Sequence[str] | None
) -> list[str]:
    """Return the variables of which each element belongs to one subject."""
    if not records.subjects.name:
        return []
    effects = []
    for name in structure.vectors if listed is None else listed:
        if name in structure.uses and _owners(structure, name, records.subject, 1) is not None:
            effects.append(name)
        elif refusal := _coupling(structure, name, records):
            raise refusal
        elif listed is not None and name in structure.uses:
            raise OrdcheckError(
                f"{name!r} is in random_effects, but its elements are shared between subjects. "
                "Leave it out: crossed and enclosing effects stay at their draws."
            )
    for name, operation in structure.hidden:
        if name in effects:
            raise NoPopulationError(
                name, f"enters through {operation}, which cannot be followed", _FOLLOWABLE
            )
    others = [name for name in structure.shapes if name in structure.uses and name not in effects]
    _require_no_held_children(structure, effects, others)
    if listed is None:
        _require_no_pieces(structure, records, others)
    return [name for name in structure.shapes if name in effects]


def _require_no_held_children(
    structure: Structure, effects: Sequence[str], held: Sequence[str]
) -> None:
    """Refuse to keep a variable at its draws while an effect in its distribution is redrawn."""
    for name in held:
        for parent in structure.parents(name):
            if parent in effects:
                cause = f"is in the distribution of {name!r}, which is not among the random_effects"
                raise NoPopulationError(parent, cause, "list both")


def _require_no_pieces(structure: Structure, records: Records, held: Sequence[str]) -> None:
    """Refuse effects written as one scalar per subject, which would stay at their draws."""
    pieces = [name for name in held if count(records.subject[structure.moved_by(name)]) == 1]
    if len(pieces) >= min(MANY_GROUPS, len(records.subjects)) > 1:
        raise NoPopulationError(
            pieces[0],
            "and others are scalars that serve one subject each",
            "write them as one vector",
        )


def _owners(structure: Structure, name: str, unit: Array, width: int) -> Array | None:
    """Return the unit that reads each block of a variable, unless units share one."""
    size = int(np.prod(structure.shapes[name])) // width
    for active in False, True:  # an element times a zero covariate counts, unless it is a dummy's
        rows, elements = touches(structure.uses[name], active=active)
        if (owners := single_valued(elements // width, unit[rows], size)) is not None:
            return owners
    return None


def _coupling(structure: Structure, name: str, records: Records) -> NoPopulationError | None:
    """Return the refusal of a variable that has a value per subject, but is no subject's own."""
    hidden = [source for variable, source in structure.hidden if variable == name]
    per_subject = records.subjects.name in structure.dims(name)
    for source in hidden:
        large = np.prod(structure.shapes[name]) >= len(records.subjects)
        fine = any(determines(use.index, records.subject) for use in structure.uses[source])
        fine = fine and not source.is_regression
        if per_subject or (large and (fine or len(records.subjects) in structure.shapes[name])):
            cause = f"enters through {source}, which cannot be followed"
            return NoPopulationError(name, cause, _FOLLOWABLE)
    if name not in structure.uses:
        return None
    grouping = structure.grouping(name)
    groups = [use.index for use in structure.uses[name]] + ([grouping.codes] if grouping else [])
    if (
        per_subject
        or any(determines(codes, records.subject) for codes in groups)
        or any(_singles_out_most(use, records) for use in structure.uses[name])
    ):
        cause = "is coupled across subjects: a record depends on other subjects' values of it"
        return NoPopulationError(name, cause, INDEPENDENT)
    return None


def _singles_out_most(use: Use, records: Records) -> bool:
    """Tell whether nearly all subjects read their own element, as if the last were their sum."""
    subject = records.subject[use.active]
    enough = count(subject) >= max(2, 0.75 * len(records.subjects))
    return enough and determines(use.index[use.active], subject)


def build_population(
    structure: Structure, records: Records, form: Form, effects: Sequence[str]
) -> Built:
    """Return the form for a new subject, and the fitted subjects' standardised effects."""
    _require_untouched(structure, effects, records.response)
    laws = {}
    for name in effects:
        try:
            laws[name] = Law.of(structure.model, name, structure.read)
        except UnknownLawError as cause:
            raise NoPopulationError(name, *cause.args) from None
    occasion, per_occasion = _occasions(structure, records, laws)
    builder = _Builder(structure, records, Population(form, (), occasion))
    for name in reversed(effects):  # an effect's distribution may read an earlier effect
        try:
            builder.integrate(name, laws[name], per_occasion=name in per_occasion)
        except UnknownLawError as cause:
            raise NoPopulationError(name, *cause.args) from None
    return Built(builder.population, builder.effects, laws, builder.elements)


def _require_untouched(structure: Structure, effects: Sequence[str], response: str) -> None:
    """Refuse effects that a constraint reshapes, or that a predictor of the response informs."""
    model = structure.model
    for potential in model.potentials:
        for name in set(effects).intersection(free_ancestors(model, [potential])):
            cause = f"is reshaped by the Potential {potential.name!r}"
            raise NoPopulationError(name, cause, _AS_DISTRIBUTION)
    upstream = set(ancestors(model[response].owner.inputs))
    own = (response, f"{response}_observed")
    for observed in model.observed_RVs:
        driving = [name for name in free_ancestors(model, observed.owner.inputs) if name in effects]
        if not driving or observed.name in own:
            continue
        if observed in upstream:
            cause = f"also drives {observed.name!r}, whose data are a predictor of the response"
            raise NoPopulationError(driving[0], cause, "")
        if _is_constraint(structure.read(observed).value, observed):
            cause = f"is reshaped by {observed.name!r}, whose constant data make it a constraint"
            raise NoPopulationError(driving[0], cause, _AS_DISTRIBUTION)


def _is_constraint(data: Array, observed: Any) -> bool:
    """Tell a sum that is observed to be zero from an endpoint, such as an event that nobody had."""
    is_event = type(observed.owner.op).__name__ in ("BernoulliRV", "CategoricalRV")
    return np.ptp(data) == 0 and not (is_event and np.size(data) > 1)


def _occasions(
    structure: Structure, records: Records, laws: dict[str, Law]
) -> tuple[Array | None, list[str]]:
    """Find effects that are redrawn from one stretch of a subject's records to the next.

    They then need one latent variable each. Otherwise every element takes its own.
    """
    nested = {}
    for name, law in laws.items():
        rows, elements = touches(structure.uses[name])
        groups = components(rows, elements // law.width, len(records))
        if not law.has_classes and not determines(records.subject[rows], groups[rows]):
            nested[name] = groups
    if not nested:
        return None, []
    groups = next(iter(nested.values()))
    agree = all(equivalent(groups, other) for other in nested.values())
    if not agree or not occasions_are_unbroken(records, groups):
        return None, []
    return rank_within(records.subject, groups), list(nested)


class _Builder:
    """Replaces one variable after another."""

    def __init__(self, structure: Structure, records: Records, population: Population) -> None:
        self._structure, self._records = structure, records
        self.population = population
        self.effects: list[Effect] = []
        self.elements: list[Element] = []

    def integrate(self, name: str, law: Law, *, per_occasion: bool) -> None:
        occasion = self.population.occasion
        unit = self.population.units(Slot(per_occasion), self._records.subject)
        owners = _owners(self._structure, name, unit, law.width)
        if owners is None:
            raise UnknownLawError(
                "is coupled across subjects by its multivariate distribution", INDEPENDENT
            )
        owned = np.flatnonzero(owners >= 0)
        rank = np.zeros(len(owners), int)
        rank[owned] = rank_within(owners[owned], owned)
        if len(self.population.slots) + (rank.max() + 1) * law.width > _MAX_SLOTS:
            cause = f"takes a subject past the limit of {_MAX_SLOTS} joint effects"
            raise UnknownLawError(
                cause,
                "pass time=, so that occasions can be taken in turn" * (self._records.time is None),
            )
        blocks = np.full((unit.max() + 1, rank.max() + 1), -1)
        blocks[owners[owned], rank[owned]] = owned

        slots = list(self.population.slots)

        def new(classes: Sequence[Expr] = ()) -> Expr:
            slots.append(Slot(per_occasion, tuple(classes)))
            return expr.latent(len(slots) - 1)

        values, effects = [], []
        for column in blocks[unit].T:
            block = np.where(column >= 0, column, column.max())
            values += law.values(block, new)
            for i, value in enumerate(values[-law.width :]):
                self.elements.append(Element(name, block * law.width + i, column >= 0, value))
            own = [expr.parameter(name, block * law.width + i) for i in range(law.width)]
            for leaf, score in zip(own, law.scores(block, own), strict=False):
                effects.append(Effect(self._label(name, leaf, column >= 0), score, column >= 0))
        self.effects[:0] = self._distinct(name, effects, occasion if per_occasion else None)

        replacements = {}
        in_laws = [element.value for element in self.elements]
        for node in expr.walk([*self.population.expressions, *in_laws]):
            if isinstance(node, Parameter) and node.source == name and node.index is not None:
                which = rank[node.index // law.width] * law.width + node.index % law.width
                branches = {int(i): values[i] for i in np.unique(which)}
                replacements[node] = expr.choose(expr.data(which), branches)
        slots = [replace(s, classes=tuple(expr.substitute(s.classes, replacements))) for s in slots]
        in_laws = expr.substitute(in_laws, replacements)
        self.elements = [replace(e, value=x) for e, x in zip(self.elements, in_laws, strict=True)]
        self.population = Population(
            self.population.form.substitute(replacements), tuple(slots), occasion
        )

    def _label(self, name: str, leaf: Parameter, applies: Array) -> str:
        """Name an effect by its variable and the coordinates that all subjects share."""
        structure = self._structure
        elements = np.broadcast_to(leaf.index, applies.shape)[applies]  # type: ignore[arg-type]
        parts = []
        places = (
            np.unravel_index(elements, structure.shapes[name]) if structure.shapes[name] else ()
        )
        for dim, place in zip(structure.dims(name), places, strict=True):
            if count(place) == 1 and dim != self._records.subjects.name:
                coordinate = structure.model.coords.get(dim)
                parts.append(str(place[0] if coordinate is None else coordinate[place[0]]))
        return f"{name}[{', '.join(parts)}]" if parts else name

    @staticmethod
    def _distinct(name: str, effects: list[Effect], occasion: Array | None) -> list[Effect]:
        """Give each effect a name of its own, and each occasion an effect of its own."""
        if not pd.Index([effect.name for effect in effects]).is_unique:
            effects = [replace(e, name=f"{name}[{i}]") for i, e in enumerate(effects)]
        if occasion is None:
            return effects
        return [
            replace(e, name=f"{e.name} (occasion {o + 1})", applies=e.applies & (occasion == o))
            for e in effects
            for o in range(occasion.max() + 1)
        ]
