"""Placing a variable along the x axis: numbers, dates, durations or labels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ordcheck._typing import Array
from ordcheck.errors import OrdcheckError
from ordcheck.plots.style import font_size
from ordcheck.plots.text import LITERAL, characters, shorten_all, value_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LONGEST_TICK, _SHORT_TICK = 30, 4  # characters: longer labels are cut, shorter ones never crowd
_MOST_VISITS = 15  # so many round values each get a tick


@dataclass(frozen=True)
class Axis:
    """Where a variable's values lie, and how they are named."""

    label: str
    x: Array
    ticks: tuple[str, ...] = ()
    """The names of the positions 0, 1, ..., if the values are labels."""
    dates: bool = False
    log: bool = False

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

    @classmethod
    def along(cls, result: xr.Dataset, name: str, log: bool = False) -> Axis:
        """Place the cells along one of a result's dims."""
        is_typical = name in result.attrs.get("at_typical_effects", "").split(", ")
        axis = cls.of(name + ", for a typical subject" * is_typical, result[name].to_numpy())
        return axis.logarithmic() if log else axis

    def logarithmic(self) -> Axis:
        """Return the axis on a log scale; a zero, such as a baseline or a placebo, stays on it."""
        if len(self.ticks) == 2:  # a pair looks the same on any scale
            return self
        if self.ticks or self.dates or (self.x < 0).any():
            raise OrdcheckError(
                f"log_x needs numbers of zero or more, and {self.label} has others."
            )
        return replace(self, log=True)

    @property
    def _least_positive(self) -> float:
        return float(self.x[self.x > 0].min())

    def places(self, x: Array) -> Array:
        """Return about where values lie across a panel, from 0 to 1."""
        if self.ticks:
            return (x + 0.6) / (len(self.ticks) + 0.2)
        ends = np.array([np.nanmin(self.x), np.nanmax(self.x)])
        if self.log:
            x, ends = (np.log10(v.clip(self._least_positive / 3)) for v in (x, ends))
        return 0.07 + 0.86 * (x - ends[0]) / (np.ptp(ends) or 1)

    @property
    def room(self) -> dict[str, float]:
        """The width that a panel needs for its ticks, and the room for them below, in inches."""
        longest = min(max(map(len, self.ticks), default=0), _LONGEST_TICK)
        crowded = longest > _SHORT_TICK and longest * len(self.ticks) > 24
        width = float(np.clip(0.2 * len(self.ticks), 2.3, 4.0))
        return {"width": width, "below": 0.075 * longest * crowded}

    def dress(self, ax: Axes, inches: float) -> None:
        """Put the ticks on a panel of some width."""
        from matplotlib import dates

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
        else:
            self._dress_numbers(ax, room)

    def _dress_numbers(self, ax: Axes, room: int) -> None:
        """Put a tick at each visit, if the values are few and round, and label those that fit."""
        from matplotlib import ticker

        values = np.unique(self.x[np.isfinite(self.x)])
        if self.log:
            self._make_logarithmic(ax, values)
        labels = [f"{x:g}" for x in values]
        if len(values) <= _MOST_VISITS and np.allclose(
            [float(f"{x:.3g}") for x in values], values, rtol=1e-9, atol=0
        ):
            fits = apart(self.places(values) * room, [len(x) + 1 for x in labels])
            ax.set_xticks(values[fits], np.array(labels)[fits])
            ax.set_xticks(values[~fits], minor=True)
        elif not self.log and (values % 1 == 0).all():
            locator = ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True)
            ax.xaxis.set_major_locator(locator)

    def _make_logarithmic(self, ax: Axes, values: Array) -> None:
        """Put a zero half a decade to the left of the least other value."""
        from matplotlib import ticker

        least = self._least_positive
        margin = (values[-1] / (values[0] or least / 3)) ** 0.08
        if values[0] > 0:
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=least, linscale=0.45)
        steps = (1, 3) if values[-1] < 300 * least else (1,)
        ticks = np.array(ticker.LogLocator(subs=steps, numticks=6).tick_values(least, values[-1]))
        ticks = ticks[(ticks >= least) & (ticks <= values[-1] * margin)]
        ticks = np.append(values[values == 0], ticks if len(ticks) > 1 else [least, values[-1]])
        ax.set_xticks(ticks, [f"{x:.3g}" if x < 100 else f"{x:.0f}" for x in ticks])
        ax.set_xticks([], minor=True)
        ax.xaxis.set_minor_formatter(ticker.NullFormatter())
        ax.set_xlim(values[0] / margin or -2 * least * np.log10(margin), values[-1] * margin)


def apart(places: Array, widths: Any) -> Array:
    """Choose labels, from the left, that do not overlap."""
    widths, free_from = np.broadcast_to(widths, len(places)), -np.inf
    fits = np.zeros(len(places), bool)
    for i in np.argsort(places):
        if places[i] - widths[i] / 2 >= free_from:
            fits[i], free_from = True, places[i] + widths[i] / 2
    return fits
