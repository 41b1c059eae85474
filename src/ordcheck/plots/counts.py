"""The number behind each point, written along the foot of a panel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import optimize

from ordcheck._typing import Array
from ordcheck.plots.axis import Axis, apart
from ordcheck.plots.grid import Grid
from ordcheck.plots.style import font_size, ink
from ordcheck.plots.text import characters

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SMALL = 0.68  # of the labels' size
_UPRIGHT_WIDTH = 1.8  # characters


@dataclass(frozen=True)
class Counts:
    """Lays out counts: side by side, or upright if they would touch."""

    axis: Axis
    shifts: Array
    """How far to the right of its point each is, in inches; NaN if there is no room for it."""
    is_upright: bool
    line: float
    """The height of a line of them, as a share of the panel's."""

    @classmethod
    def of(cls, axis: Axis, grid: Grid, largest: float) -> Counts:
        """Choose one layout for all of a figure's panels."""
        size, digits = _SMALL * font_size(), len(f"{largest:.0f}")
        room = characters(grid.panel_width, size)
        places = axis.places(axis.x) * room
        is_upright = digits > 1 and not apart(places, 1.1 * digits + 0.5).all()
        points = size * (0.66 * digits + 0.4 if is_upright else 1.25)
        shifts = _spread(places, _UPRIGHT_WIDTH if is_upright else digits + 0.5, room) - places
        inches = shifts * grid.panel_width / room
        return cls(axis, inches, is_upright, points / 72 / grid.panel_height)

    def write(self, ax: Axes, counts: Array, label: str, gid: str, line: int = 0) -> None:
        """Write one line of counts, the first at the very foot."""
        from matplotlib.transforms import ScaledTranslation

        font = {"fontsize": _SMALL * font_size(), "color": ink(), "alpha": 0.75, "gid": gid}
        font |= {"rotation": 90 * self.is_upright, "style": "italic" if line else "normal"}
        ax.margins(x=0.08)  # room for the outermost numbers
        for i in np.flatnonzero(np.isfinite(self.shifts)):
            shift = ScaledTranslation(self.shifts[i], 0, ax.figure.dpi_scale_trans)
            at, frame = (self.axis.x[i], 0.015 + line * self.line), ax.get_xaxis_transform() + shift
            ax.text(*at, f"{counts[i]:.0f}", ha="center", va="bottom", transform=frame, **font)
        ax.plot([], [], ls="", marker="$n$", color=ink(), alpha=0.75, mew=0, label=label)

    def below(self, low: float, high: float, n_lines: int = 1) -> tuple[float, float]:
        """Return a panel's limits, with room for the counts under a range of values."""
        share = min(n_lines * self.line + 0.03, 0.5)
        return low - (high - low) * share / (1 - share), high


def _spread(places: Array, width: float, room: float) -> Array:
    """Move labels apart by as little as can be; if they cannot all fit, leave some out."""
    if (len(places) + 1) * width > room or not np.isfinite(places).all():
        return np.where(apart(places, width), places, np.nan)
    order, steps, spread = np.argsort(places), width * np.arange(len(places)), places.copy()
    starts = optimize.isotonic_regression(places[order] - steps).x
    spread[order] = starts.clip(width, room - width - steps[-1]) + steps
    return spread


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
