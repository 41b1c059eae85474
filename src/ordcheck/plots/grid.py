"""Panels in rows and columns, with their titles, labels and legend."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np

from ordcheck._typing import Array
from ordcheck.errors import OrdcheckError
from ordcheck.plots.style import font_size, setting, zoom
from ordcheck.plots.text import LITERAL, characters, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PANELS = 150  # more are slow to lay out, and too small to read
USUAL_PANELS = 16  # as many as read well on one page
_PAGE = 10.5  # inches, either way round
_LEAST_PANEL = 1.0
_MAX_ACROSS, _MANY_ROWS = 5, 4  # a longer row of panels wraps, unless the rows are many
_LEAST_WIDTH = 6.0  # inches, which the legend needs


def require_few_panels(count: int) -> None:
    """Refuse a figure that nobody could read."""
    if count > MAX_PANELS:
        raise OrdcheckError(
            f"That makes {count} panels, and the limit is {MAX_PANELS}. Ask for fewer groups, "
            "levels or subjects, or plot a selection from the computed result."
        )


@dataclass(frozen=True)
class Grid:
    """Panels by (row, column). Many columns are folded into bands, each with all the rows."""

    axes: Array
    places: Array | None
    """The panels where they stand, `None` in a gap; unknown for the user's own axes."""
    figure: Any

    @classmethod
    def of(
        cls,
        ax: Any,
        rows: Sequence[str],
        columns: Sequence[str],
        *,
        width: float = 2.3,
        height: float = 1.9,
        below: float = 0.0,
    ) -> Grid:
        """Make titled panels of a size in inches, with more room `below` them, or adopt `ax`."""
        from matplotlib.figure import FigureBase

        shape = len(rows), len(columns)
        require_few_panels(shape[0] * shape[1])
        if ax is not None and not isinstance(ax, FigureBase):
            axes = _adopt(ax, shape)
            grid = cls(axes, None, axes.flat[0].figure)
        else:
            bands = 1 if shape[0] > _MANY_ROWS else ceil(shape[1] / _MAX_ACROSS)
            down, across = bands * shape[0], ceil(shape[1] / bands)
            width = min(width, max((_PAGE - 0.9) / across, 0.8 * width))
            height = min(height, max((_PAGE - 1.4 - bands * below) / down, _LEAST_PANEL))
            size = max(across * width + 0.9, _LEAST_WIDTH), down * height + 1.4 + bands * below
            figure = ax or new_figure(size[0], size[1] + 0.3 * height * (down == 1))
            grid = cls(*_fold(figure, shape, down, across), figure)
        grid._entitle(rows, columns)
        return grid

    @property
    def panel_width(self) -> float:
        """About how wide a panel is, in inches."""
        if self.places is None:
            return self.axes.flat[0].bbox.width / self.figure.dpi
        return (_inches(self.figure)[0] - 0.9 * zoom()) / self.places.shape[1] * 0.92

    @property
    def panel_height(self) -> float:
        """About how tall a panel is, in inches."""
        if self.places is None:
            return self.axes.flat[0].bbox.height / self.figure.dpi * 0.85
        return (_inches(self.figure)[1] - 1.5 * zoom()) / self.places.shape[0] * 0.85

    def fitted(self, text: str) -> str:
        """Wrap a label to a panel's width."""
        return wrap(text, characters(self.panel_width, font_size()))

    def _entitle(self, rows: Sequence[str], columns: Sequence[str]) -> None:
        font = LITERAL | {"fontsize": font_size()}
        margin = self.places is not None and len(rows) > 1
        for (i, j), ax in np.ndenumerate(self.axes):
            parts = [columns[j] * (i == 0)] if margin else [columns[j], rows[i]]
            ax.set_title(self.fitted("\n".join(filter(None, parts))), **font)
        if self.places is None or not margin:
            return
        room = characters((_inches(self.figure)[1] - 1.4) / len(self.places) * 0.9, font_size())
        for i, line in enumerate(self.places):
            next(filter(None, line[::-1])).annotate(
                wrap(rows[i % len(rows)], room),
                (1, 0.5),
                (5, 0),
                xycoords="axes fraction",
                textcoords="offset points",
                rotation=-90,
                va="center",
                ma="center",
                **font,
            )

    def share(self, x: str | None = None, y: str | None = None) -> None:
        """Give every panel the same range along an axis, and label that axis once."""
        for name, label in ("x", x), ("y", y):
            if label is not None:
                same_range(self.axes, name)
                self._hide_inner_ticks(name)
                self.label(name, label)

    def _lines(self, name: str) -> list[list[Axes]]:
        """Return the lines of panels that end at the x or y axis, each from that edge inward."""
        if self.places is None:
            return []
        lines = self.places.T[:, ::-1] if name == "x" else self.places
        return [list(filter(None, line)) for line in lines]

    def _hide_inner_ticks(self, name: Any) -> None:
        for ax in (ax for line in self._lines(name) for ax in line[1:]):
            ax.tick_params(name, **{"labelbottom" if name == "x" else "labelleft": False})
            getattr(ax, f"{name}axis").get_offset_text().set_visible(False)

    def label(self, name: str, label: str) -> None:
        """Label the x or y axis, once if the layout is known."""
        if self.places is None:
            for ax in self.axes.flat:
                spec = ax.get_subplotspec()
                if name == "x" or ax is self.axes.flat[0] or not spec or spec.is_first_col():
                    getattr(ax, f"set_{name}label")(self.fitted(label), **LITERAL)
            return
        lines = self._lines(name)
        length = _inches(self.figure)["xy".index(name)] - 0.9
        text = wrap(label, characters(length, font_size()))
        if len(lines) == 1:
            getattr(lines[0][0], f"set_{name}label")(text, **LITERAL)
        else:
            font = {"fontsize": font_size(), "fontweight": setting("axes.labelweight")}
            getattr(self.figure, f"sup{name}label")(text, ma="center", **font, **LITERAL)

    def finish(self, note: str = "") -> Array:
        """Add one legend of all that has a label, under a note, and return the panels."""
        handles, labels = legend_entries(self.axes.flat)
        size = 0.88 * font_size("legend.fontsize")
        if self.places is None:
            legend = self.axes.flat[0].legend(handles, labels, fontsize=0.8 * size)
        else:
            room = characters(_inches(self.figure)[0], size) // (max(map(len, labels)) + 5)
            lines = ceil(len(labels) / max(room, 1))
            legend = self.figure.legend(
                handles,
                labels,
                loc="outside upper center",
                ncols=ceil(len(labels) / lines),
                fontsize=size,
                frameon=False,
                columnspacing=1.2,
                labelspacing=0.3,
            )
        if note:
            width = self.panel_width if self.places is None else _inches(self.figure)[0]
            points = legend.get_texts()[0].get_fontsize()
            legend.set_title(wrap(note, characters(width, points), lines=4), {"size": points})
        for text in [*legend.get_texts(), legend.get_title()]:
            text.set(**LITERAL)
        return self.axes


def legend_entries(axes: Iterable[Axes]) -> tuple[list[Any], list[str]]:
    """Return one handle for each label in some panels, grouped by level or model."""
    entries: dict[str, Any] = {}
    for ax in axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    owners = [label.rpartition(": ")[0] for label in entries]
    labels = sorted(entries, key=lambda x: (": " not in x, owners.index(x.rpartition(": ")[0])))
    return [entries[label] for label in labels], labels


def same_range(axes: Array, name: str) -> None:
    """Widen some panels' x or y axes to one range; linking them would be slow for many."""
    limits = np.array([getattr(ax, f"get_{name}lim")() for ax in axes.flat])
    for ax in axes.flat:
        ax.set(**{f"{name}lim": (limits[:, 0].min(), limits[:, 1].max())})


def new_figure(width: float, height: float, **keywords: Any) -> Any:
    """Return a pyplot figure, of a size in inches that suits ten-point fonts."""
    from matplotlib import pyplot

    return pyplot.figure(
        figsize=(width * zoom(), height * zoom()), layout="constrained", **keywords
    )


def _inches(figure: Any) -> Array:
    return figure.bbox.size / figure.dpi


def _fold(figure: Any, shape: tuple[int, int], down: int, across: int) -> tuple[Array, Array]:
    """Return new panels by (row, column), and by where they stand."""
    spec = figure.add_gridspec(down, across)
    axes, places = np.empty(shape, object), np.full((down, across), None)
    for i, j in np.ndindex(shape):
        place = j // across * shape[0] + i, j % across
        axes[i, j] = places[place] = figure.add_subplot(spec[place])
    return axes, places


def _adopt(ax: Axes | Sequence[Any], shape: tuple[int, int]) -> Array:
    from matplotlib.axes import Axes

    axes, count = np.asarray(ax, object), shape[0] * shape[1]
    if not all(isinstance(one, Axes) for one in axes.flat):
        raise OrdcheckError("ax must be Matplotlib axes, an array of them, or an empty figure.")
    if axes.size != count:
        raise OrdcheckError(
            f"This plot has {count} panels ({shape[0]} by {shape[1]}), but ax holds {axes.size}."
        )
    return axes.reshape(shape)
