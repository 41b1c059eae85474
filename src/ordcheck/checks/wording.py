"""A test's result as sentences."""

from ordcheck._typing import Array
from ordcheck.checks.results import Status, TestResult
from ordcheck.errors import listing
from ordcheck.fit import Fit


def sentences(result: TestResult, status: Status, *, few_draws: bool, borderline: bool) -> str:
    """Say what a test found, and what limits it."""
    if status is Status.FITTED:
        return "No power: the model fits this pattern by construction, so it is no evidence."
    if status is Status.TOO_FEW_RECORDS:
        return "No power: too few records or subjects to test this."
    if status is Status.MISFIT:
        parts = _misfit(result)
    else:
        parts = [f"No misfit found. The largest gap: {result.finding.text}."]
    if few_draws:
        ess = result.chi_square.ess
        parts.append(f"Too few effective draws ({ess:.0f}) support this test: sample more.")
    if borderline:
        parts.append("The p-value is within Monte Carlo error of alpha.")
    return " ".join(parts)


def _misfit(result: TestResult) -> list[str]:
    finding, kind, text = result.finding, result.hypothesis.kind, result.finding.text
    if kind == "proportional odds":
        text = f"The odds are not proportional as modelled: {text}"
    if finding.advice:
        text = f"{text}: {finding.advice}"
    parts = [f"{text[0].upper()}{text[1:]}."]
    if finding.support:
        parts.append("This rests on few data: {} records of {} subjects.".format(*finding.support))
    if result.chi_square.partly_fitted and kind != "effects":
        parts.append(
            "The model partly fits this pattern: if a prior is informative, this may be a "
            "conflict between it and the data."
        )
    return parts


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


def limits(fit: Fit, level: str, obstacle: str | None) -> list[str]:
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
            f"No column was found for what goes with {listing(unknown, 4)} in the model, so the "
            f"residuals were not tested against it. {records.advice}"
        )
    if fit.external:
        notes.append("These records are new to the posterior, so this is external validation.")
    if fit.crossed:
        notes.append(f"Effects held at their draws, not integrated: {listing(fit.crossed)}.")
    if fit.unverified:
        notes.append(f"The posterior was not verified: {fit.unverified}")
    return notes
