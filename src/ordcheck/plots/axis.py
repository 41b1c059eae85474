"""Placing a variable along the x axis: numbers, dates, durations or labels."""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ordcheck._typing import Array
from ordcheck.plots.style import font_size
from ordcheck.plots.text import LITERAL, characters, shorten_all, value_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LONGEST_TICK, _SHORT_TICK = 30, 4  # characters: longer labels are cut, shorter ones never crowd


@dataclass(frozen=True)
class Axis:
    """Where a variable's values lie, and how they are named."""

    label: str
    x: Array
    ticks: tuple[str, ...] = ()
    """The names of the positions 0, 1, ..., if the values are labels."""
    dates: bool = False

    @classmethod
    def of(cls, name: str, values: Any) -> Axis:
        """Place quantities by value; anything else, or a mere pair of values, is labels."""
        from matplotlib.dates import date2num

        index = pd.Index(values)
        if index.dtype.kind not in "iufmM" or index.nunique() <= 2:
            return cls.of_labels(name, index.to_numpy())
        if index.dtype.kind == "M":
            return cls(name, date2num(index.tz_localize(None).to_numpy()), dates=True)
        if index.dtype.kind == "m":
            unit = "days" if index.max() > pd.Timedelta(days=2) else "hours"
            return cls(f"{name} ({unit})", (index / pd.Timedelta(1, unit)).to_numpy())
        return cls(name, index.to_numpy(float))

    @classmethod
    def of_labels(cls, name: str, values: Array, order: Any = None) -> Axis:
        """Place values side by side: in an order, else numbers sorted and text as it comes."""
        if order is None:
            order = pd.factorize(values, sort=values.dtype.kind in "iufmM")[1]
        codes = pd.Index(order).get_indexer(values)
        return cls(name, np.where(codes < 0, np.nan, codes), tuple(map(value_label, order)))

    @property
    def room(self) -> dict[str, float]:
        """The width that a panel needs for its ticks, and the room for them below, in inches."""
        longest = min(max(map(len, self.ticks), default=0), _LONGEST_TICK)
        crowded = longest > _SHORT_TICK and longest * len(self.ticks) > 24
        width = float(np.clip(0.2 * len(self.ticks), 2.3, 4.0))
        return {"width": width, "below": 0.075 * longest * crowded}

    def dress(self, ax: Axes, inches: float) -> None:
        """Put the ticks on a panel of some width."""
        from matplotlib import dates, ticker

        size = font_size("xtick.labelsize")
        room = characters(inches, size)
        if self.ticks:
            step = ceil(len(self.ticks) / (inches * 72 / size / 1.1))
            labels = shorten_all(self.ticks[::step], _LONGEST_TICK)
            longest = max(map(len, labels))
            upright = longest > 2 and (longest + 1) * len(labels) > room
            at = range(0, len(self.ticks), step)
            ax.set_xticks(at, labels, rotation=90 * upright, **LITERAL)
            ax.set_xlim(-0.6, len(self.ticks) - 0.4)
        elif self.dates:
            locator = dates.AutoDateLocator(minticks=2, maxticks=max(room // 6, 5))
            ax.xaxis.set_major_locator(locator)
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        elif (np.nan_to_num(self.x) % 1 == 0).all():
            ax.xaxis.set_major_locator(
                ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True)
            )
