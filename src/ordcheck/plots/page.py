"""A report on one page."""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

from ordcheck._typing import Seed
from ordcheck.checks.verdict import Verdict
from ordcheck.diagnostics.analysis import Analysis, Options
from ordcheck.errors import OrdcheckError
from ordcheck.plots.flags import require_report
from ordcheck.plots.grid import new_figure
from ordcheck.plots.style import zoom
from ordcheck.plots.text import LITERAL, characters
from ordcheck.plots.topics import Picture, Topic, picture_of, topics_of
from ordcheck.prediction.tolerance import tolerance_for_tests

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WIDTH, _INDENT, _LINE_SPACING = 10.0, 0.015, 1.35  # inches; a share of that; font sizes
_DRAWS = 500  # enough for a band, and for a mean to about a tenth of a percentage point
_RINGS_AND_FLAGS = (
    "A band covers one plot, or for dependence and transitions one point, while the p-values allow "
    "for all the tests: a point outside its band need not be flagged. A test pools its cells, so a "
    "flagged point can lie inside."
)


@dataclass(frozen=True)
class _Paragraph:
    """Text across the page, with some inches of space above it."""

    text: str
    size: float = 10.0
    weight: str = "normal"
    space: float = 0.04

    @property
    def lines(self) -> list[str]:
        room = characters(_WIDTH * (0.9 if self.weight == "bold" else 1.0), self.size)
        unbroken = re.sub(" (<=|=|<) ", "\0\\1\0", self.text)
        return [line.replace("\0", " ") for line in textwrap.wrap(unbroken, room)]

    @property
    def height(self) -> float:
        return self.space + len(self.lines) * self.size * _LINE_SPACING / 72

    def draw(self, ax: Any) -> None:
        font = {"fontsize": self.size * zoom(), "fontweight": self.weight}
        top = 1 - self.space / self.height
        ax.text(_INDENT, top, "\n".join(self.lines), va="top", **font, **LITERAL)


def plot_report(report: Verdict, *, random_seed: Seed = None, **options: Unpack[Options]) -> Figure:
    """Draw a report on one page: each cause's sentences above the plot that shows it.

    The page opens on the report's causes. With few or none, it goes on to residuals by
    time, calibration, serial dependence and the effects. Plots are at the report's level,
    except that effects are always conditional.

    Parameters
    ----------
    report : Report
        The result of `check`.
    random_seed : int or numpy.random.Generator, optional
    **options
        See `Options`. By default the plots use 500 draws, and the tolerance of `check`.

    Returns
    -------
    matplotlib.figure.Figure
    """
    from ordcheck.plots.sheet import Sheet

    require_report(report)
    options.setdefault("num_samples", _DRAWS)
    options.setdefault("tolerance", tolerance_for_tests(report.fit))
    Analysis.of(report.fit, options)  # a bad option is an error, not a remark on the page
    blocks: list[_Paragraph | Picture] = [_Paragraph(report.headline, 13, "bold", 0.15)]
    if report.convergence.remark:
        blocks.insert(0, _Paragraph(report.convergence.remark, 11, "bold", 0.15))
    if report.passed:
        blocks.append(_Paragraph("Finding no misfit does not show that the model is right."))
    for topic in topics_of(report):
        blocks += [_Paragraph(topic.title, 11, "bold", 0.2), *map(_Paragraph, topic.lines)]
        blocks += _illustration(report, topic, random_seed, options)
    blocks += [_Paragraph(_RINGS_AND_FLAGS, space=0.2), *map(_Paragraph, report.notes)]
    heights = [block.height for block in blocks]
    figure = new_figure(_WIDTH, sum(heights), FigureClass=Sheet)
    places = figure.subfigures(len(blocks), height_ratios=heights, squeeze=False, hspace=0)
    for block, place in zip(blocks, places.flat, strict=True):
        block.draw(ax=place)
    return figure


def _illustration(
    report: Verdict, topic: Topic, seed: Seed, options: Options
) -> list[_Paragraph | Picture]:
    try:
        picture = picture_of(report, topic, seed, options)
    except OrdcheckError as refusal:
        return [_Paragraph(f"This cannot be plotted. {refusal}")]
    if picture is None:
        return []
    return [_Paragraph(picture.remark), picture] if picture.remark else [picture]
