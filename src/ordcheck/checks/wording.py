"""A test's result as sentences."""

from collections.abc import Sequence

from ordcheck._typing import Array
from ordcheck.checks.results import Finding, Status, TestResult
from ordcheck.diagnostics.strata import MAX_LEVELS
from ordcheck.errors import listing
from ordcheck.fit import Fit
from ordcheck.model.partitions import count, equivalent

IMPOSSIBLE_ADVICE = "Check those rows for errors, or let the model allow such responses."
_MOST_COLUMNS = 12


def sentences(result: TestResult, status: Status) -> str:
    """Say what a test found."""
    finding = result.finding
    if status is Status.FITTED:
        return "No power: the model fits this pattern by construction, so it is no evidence."
    if status is Status.TOO_FEW_RECORDS:
        return "No power: too few records or subjects to test this."
    if status is Status.NO_MISFIT:
        is_a_place = finding.cutpoint is not None and result.hypothesis.kind != "prior"
        return "No misfit found." + f" The clearest gap: {finding.text}." * is_a_place
    text = f"{finding.text[0].upper()}{finding.text[1:]}."
    if finding.support:
        text += " This rests on few data: {} records of {} subjects.".format(*finding.support)
    return text


def in_words(items: Sequence[str]) -> str:
    """Join some items as a sentence would."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def either(lead: Finding, rival: Finding | None = None) -> tuple[str, str]:
    """Return a cause and its advice; with a rival, both of each."""
    if rival is None:
        return lead.cause, lead.advice
    other = f"{rival.advice[0].lower()}{rival.advice[1:]}"
    advice = f"{lead.advice.removesuffix('.')}; or, as the records cannot tell which, {other}"
    return f"{lead.cause} or {rival.cause}", advice


def diluted(columns: Sequence[str]) -> tuple[str, ...]:
    """Say which columns, if any, only the number of others keeps from being flagged."""
    note = f"Not flagged among so many columns, but would be if named alone: {listing(columns)}."
    return (note,) if columns else ()


def validity(impossible_rows: Array) -> str:
    """Say which responses, if any, the model calls impossible."""
    if not len(impossible_rows):
        return "The probabilities are ordered, finite and positive for every response."
    return (
        f"The responses of {len(impossible_rows)} records have a probability of zero, or all but "
        f"zero: rows {listing(impossible_rows)}."
    )


def population_note(fit: Fit) -> str:
    """Say how dropout bears on a misfit at a population level, if subjects leave."""
    if not fit.dropout:
        return ""
    if fit.population_level == "marginal":
        return "Subjects leave early, which can look like misfit at this level."
    return "This level also rests on the chance of leaving, so a misfit may lie in that."


def limits(fit: Fit, level: str, obstacle: str | None, by: Sequence[str]) -> list[str]:
    """Say what limits a verdict, given why it does not rest on the sequential level, if so."""
    records, notes = fit.records, []
    if obstacle and records.time:
        notes.append(f"The verdict rests on the {level} level, not the sequential: {obstacle}")
    elif obstacle:
        notes.append(
            f"No time was given, so the verdict rests on the {level} level, and trends in time "
            "and serial dependence were not tested. Pass time= to the reader."
        )
    if level == "marginal":
        notes.append("At this level, dropout that depends on the responses can look like misfit.")
    elif fit.is_distorted(level):
        notes.append("At this level, dropout through another endpoint can look like misfit.")
    if fit.dropout:
        notes.append(f"Dropout: {'; '.join(fit.describe_dropout())}.")
    if not records.subjects.name:
        notes.append(
            "No subjects were found, so dependence between records was not tested. If subjects "
            "have several records, pass subject= to the reader."
        )
    unknown = dict.fromkeys(x.serves for x in fit.design.inputs if not x.sources and x.serves)
    if unknown:
        notes.append(
            f"No column was found for the input that goes with {listing(unknown, 4)}. If it is "
            f"made from tested columns, little is lost; if not, it was not tested. {records.advice}"
        )
    if untested := untested_columns(fit, by):
        notes.append(
            f"Columns that were not tested: {listing(untested, _MOST_COLUMNS)}. Name any that may "
            "matter in by=, or rank them with screen."
        )
    if fit.external:
        notes.append("These records are new to the posterior, so this is external validation.")
    if fit.crossed:
        notes.append(f"Effects held at their draws, not integrated: {listing(fit.crossed)}.")
    if fit.unverified:
        notes.append(f"The posterior was not verified: {fit.unverified}")
    return notes


def untested_columns(fit: Fit, by: Sequence[str]) -> list[str]:
    """Return the table's columns that vary, have no role, and are not tested under any name."""
    records, design = fit.records, fit.design
    tested = [name for name in (records.time, *fit.covariates, *by) if name]
    roles = {records.response, records.subjects.name}
    roles.update(design.response_columns, design.subject_columns)

    def is_news(name: str) -> bool:
        column, n_values = records.table[name], count(records.table[name])
        copies = (equivalent(column, records.table[other]) for other in tested)
        return n_values > 1 and not (n_values <= MAX_LEVELS and any(copies))

    return [name for name in records.table if name not in (*tested, *roles) and is_news(name)]
