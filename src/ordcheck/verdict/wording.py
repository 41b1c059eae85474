"""A test's answer as sentences."""

import numpy as np
import pandas as pd

from ordcheck.diagnostics.history import History
from ordcheck.fit import Records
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
