"""A test's answer as sentences."""

import numpy as np
import pandas as pd

from ordcheck.diagnostics.history import History
from ordcheck.errors import listing
from ordcheck.fit import Fit, Records
from ordcheck.verdict.probe import Answer

_LEAST_DRAWS, _DRAWS_PER_SUM = 100, 10


def sentence(answer: Answer, pvalue: float, mcse: float, alpha: float) -> str:
    """Say what a test found, and what limits it."""
    outcome, finding, question = answer.outcome, answer.finding, answer.question
    if not outcome.df:
        if outcome.n_sums:
            return "No power: the model fits this pattern by construction, so it is no evidence."
        return "No power: too few records or subjects to test this."
    if pvalue < alpha:
        lead = "The odds are not proportional as modelled: " * (
            question.kind == "proportional odds"
        )
        text = lead + finding.text + (f": {finding.advice}" if finding.advice else "")
        parts = [f"{text[0].upper()}{text[1:]}."]
        if finding.support:
            parts.append(
                "This rests on few data: {} records of {} subjects.".format(*finding.support)
            )
        if outcome.partly_fitted and question.kind != "effects":
            parts.append(
                "The model partly fits this pattern: if a prior is informative, this may be a "
                "conflict between it and the data."
            )
    else:
        parts = [f"No misfit found. The largest gap: {finding.text}."]
    if outcome.ess < max(_LEAST_DRAWS, _DRAWS_PER_SUM * outcome.df):
        parts.append(f"Too few effective draws ({outcome.ess:.0f}) support this test: sample more.")
    if abs(pvalue - alpha) < 2 * mcse:
        parts.append("The p-value is within Monte Carlo error of alpha.")
    return " ".join(parts)


def dropout_note(records: Records, history: History) -> str:
    """Say whether subjects leave early, and whether their last responses stand out."""
    frame = pd.DataFrame({"y": records.y, "rank": history.rank, "subject": records.subject})
    last = frame["rank"] == frame.groupby("subject")["rank"].transform("max")
    ends = pd.Series(history.times).groupby(frame["subject"]).transform("max")
    early = ends < np.quantile(history.times, 0.85, method="lower")
    share = early.groupby(frame["subject"]).first().mean()
    if share < 0.05:
        return ""
    leaving = (frame["y"] - frame.groupby("rank")["y"].transform("mean"))[last & early]
    z = leaving.mean() / (frame["y"].std() / np.sqrt(len(leaving)) + 1e-12)
    how = f", after {'higher' if z > 0 else 'lower'} responses than the others'" * bool(abs(z) > 2)
    return f"Dropout may explain a marginal misfit: {share:.0%} of subjects leave early{how}."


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
