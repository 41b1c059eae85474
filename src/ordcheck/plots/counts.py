"""The number behind each point, written along the foot of a panel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ordcheck._typing import Array
from ordcheck.plots.axis import Axis, apart
from ordcheck.plots.grid import Grid
from ordcheck.plots.style import font_size, ink
from ordcheck.plots.text import characters

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SMALL = 0.68  # of the labels' size
_UPRIGHT_WIDTH = 1.5  # characters


@dataclass(frozen=True)
class Counts:
    """Lays out counts: side by side, or upright if they would touch."""

    axis: Axis
    shown: Array
    is_upright: bool
    line: float
    """The height of a line of them, as a share of the panel's."""

    @classmethod
    def of(cls, axis: Axis, grid: Grid, largest: float) -> Counts:
        """Choose one layout for all of a figure's panels."""
        size, digits = _SMALL * font_size(), len(f"{largest:.0f}")
        places = axis.places(axis.x) * characters(grid.panel_width, size)
        is_upright = digits > 1 and not apart(places, 1.1 * digits + 0.5).all()
        points = size * (0.66 * digits + 0.4 if is_upright else 1.25)
        shown = apart(places, _UPRIGHT_WIDTH if is_upright else digits)
        return cls(axis, shown, is_upright, points / 72 / grid.panel_height)

    def write(self, ax: Axes, counts: Array, label: str, gid: str, line: int = 0) -> None:
        """Write one line of counts, the first at the very foot."""
        font = {"fontsize": _SMALL * font_size(), "color": ink(), "alpha": 0.75, "gid": gid}
        font |= {"rotation": 90 * self.is_upright, "style": "italic" if line else "normal"}
        ax.margins(x=0.08)  # room for the outermost numbers
        for x, count in zip(self.axis.x[self.shown], counts[self.shown], strict=True):
            at, frame = (x, 0.015 + line * self.line), ax.get_xaxis_transform()
            ax.text(*at, f"{count:.0f}", ha="center", va="bottom", transform=frame, **font)
        ax.plot([], [], ls="", marker="$n$", color=ink(), alpha=0.75, mew=0, label=label)

    def below(self, low: float, high: float, n_lines: int = 1) -> tuple[float, float]:
        """Return a panel's limits, with room for the counts under a range of values."""
        share = min(n_lines * self.line + 0.03, 0.5)
        return low - (high - low) * share / (1 - share), high


def fit_range(axes: Array, values: Array, counts: Counts | None, n_lines: int = 1) -> None:
    """Give some panels the range of their values, with ticks only where values can be."""
    from matplotlib.ticker import MaxNLocator

    known = values[np.isfinite(values)]
    low, high = (known.min(), known.max()) if len(known) else (0.0, 1.0)
    margin = max(0.08 * (high - low), (0.05 - (high - low)) / 2)  # a flat line gets five points
    limits = low - margin, high + margin
    ticks = np.array(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(*limits))
    ticks = ticks[(ticks >= max(limits[0], 0) - 1e-12) & (ticks <= limits[1])]
    for ax in axes.flat:
        ax.set_yticks(ticks)
        ax.set_ylim(counts.below(*limits, n_lines) if counts else limits)
