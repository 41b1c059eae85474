"""The result of `check`, and how it prints."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from html import escape
from typing import Any

import pandas as pd

from ordcheck.checks.results import Status
from ordcheck.fit import Fit


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """A `Report` without its plot, which is all that the plots need to know of one."""

    table: pd.DataFrame
    levels: pd.DataFrame
    alpha: float
    level: str
    notes: tuple[str, ...]
    fit: Fit

    @property
    def passed(self) -> bool:
        """Whether no misfit was found, which does not show that the model is right."""
        return not self.table["flagged"].any()

    @property
    def headline(self) -> str:
        """The verdict in one line."""
        tests, flagged = (self.table["df"] > 0) & self.table["decides"], self.table["flagged"].sum()
        verdict = f"misfit found by {flagged} of" if flagged else "no misfit found in"
        scope = f"{tests.sum()} tests at the {self.level} level, alpha = {self.alpha:g}"
        return f"{self.fit.records.response}: {verdict} {scope}"

    def _findings(self) -> list[tuple[str, str]]:
        """Return each finding once, after the tests that made it."""
        found = self.table[self.table["pvalue"] < self.alpha]
        return [
            ("; ".join(map(name_test, rows.itertuples())), str(finding))
            for finding, rows in found.groupby("finding", sort=False)
        ]

    def _remarks(self) -> list[str]:
        """Return the notes, and for each thing that can limit a test, the tests that it does."""
        table, remarks = self.table, list(self.notes)
        limited = {
            "No power, as the model fits them by construction": table["status"] == Status.FITTED,
            "No power, for want of records": table["status"] == Status.TOO_FEW_RECORDS,
            "Too few effective draws (sample more, or raise num_samples)": table["few_draws"],
            "Within Monte Carlo error of alpha": table["borderline"],
        }
        for lead, applies in limited.items():
            rows = table[applies].itertuples()
            names = [name_test(row) if row.df else f"{row.check}, {row.variable}" for row in rows]
            if names:
                remarks.append(f"{lead}: {'; '.join(dict.fromkeys(names))}.")
        return remarks

    def _scores(self) -> pd.DataFrame:
        def cell(name: str) -> pd.Series:
            ends = self.levels[[name, f"{name}_lower", f"{name}_upper"]]
            return ends.apply(lambda row: "{:.3f} [{:.3f}, {:.3f}]".format(*row), axis=1)

        names = ("brier", "log_score", "calibration_error")
        return pd.DataFrame({name: cell(name) for name in names}).rename_axis(None)

    def _caption(self) -> str:
        return (
            f"Scores by level, with {self.levels.attrs['ci_prob']:.0%} intervals. Lower is better; "
            "the conditional level has seen its own records, so its lead is not misfit."
        )

    def __repr__(self) -> str:
        def paragraph(text: str, indent: str = "") -> str:
            return textwrap.fill(text, 96, initial_indent=indent, subsequent_indent=indent)

        parts = [f"ordcheck.Report for {self.headline}"]
        parts += [
            f"* {paragraph(title, '  ')[2:]}\n{paragraph(text, '  ')}"
            for title, text in self._findings()
        ]
        parts += map(paragraph, self._remarks())
        parts.append(f"{paragraph(self._caption())}\n{self._scores().to_string()}")
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        findings = "".join(
            f"<li><strong>{escape(title)}</strong><br>{escape(text)}</li>"
            for title, text in self._findings()
        )
        remarks = "".join(f"<p>{escape(text)}</p>" for text in self._remarks())
        everything = self.table[["check", "variable", "level", "pvalue", "flagged", "finding"]]
        with pd.option_context("display.max_colwidth", None):
            table = everything.to_html(index=False, float_format="{:.2g}".format, border=0)
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<h3><strong>{escape(self.headline)}</strong></h3><ul>{findings}</ul>{remarks}"
            f"<details><summary>All tests</summary>{table}</details>"
            f"<p>{escape(self._caption())}</p>{self._scores().to_html(border=0)}</div>"
        )


def name_test(row: Any) -> str:
    """Name a row of a report's table, with its p-value."""
    p = "p < 1e-12" if row.pvalue < 1e-12 else f"p = {row.pvalue:.2g}"
    return f"{row.check}, {row.variable} ({row.level}, {p})"
