"""What is drawn in a panel. Each kind of mark has a ``gid``, by which it can be restyled."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ordcheck._typing import Array
from ordcheck.plots.style import Look, ink
from ordcheck.plots.text import percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SUPPORT_HEIGHT = 0.09  # of a panel
DASHES: dict[str, Any] = {"linestyle": "", "marker": "_", "markersize": 9, "markeredgewidth": 1.5}
DRAWS_SHOWN = 20  # enough to show their spread, and few enough to follow each
_MANY_POINTS = 15  # beyond this, markers of the usual size would touch


def zero_line(ax: Axes) -> None:
    """Draw the line of no residual."""
    ax.axhline(0, color=ink(), linewidth=0.6, alpha=0.5, zorder=1.5)


def diagonal(ax: Axes) -> None:
    """Draw the line of equality."""
    ax.axline((0, 0), slope=1, color=ink(), linewidth=0.6, alpha=0.5, zorder=1.5)


def shading(look: Look, what: str) -> dict[str, Any]:
    """Return the properties of a level's band."""
    return {
        "facecolor": (look.colour, look.fill),
        "edgecolor": (look.colour, 0.75),
        "linewidth": 0.7,
        "linestyle": look.dash,
        "label": f"{look.name}: {what}",
        "hatch": look.hatch or None,
        "gid": "band",
    }


def band(ax: Axes, x: Array, ends: Array, look: Look, what: str, box: float = 0.0) -> None:
    """Shade between ends (point, bound): as a ribbon, or as boxes of some width."""
    lower, upper = ends.T
    if box:
        x = (x[:, None] + box * np.array([-0.5, 0.5, np.nan])).ravel()
        lower, upper = lower.repeat(3), upper.repeat(3)
    else:
        known = np.pad(np.isfinite(lower), 1)
        if (alone := known[1:-1] & ~known[:-2] & ~known[2:]).any():
            ax.vlines(x[alone], lower[alone], upper[alone], look.colour, linewidth=7, alpha=0.3)
    ax.fill_between(x, lower, upper, **shading(look, what))


def curve(ax: Axes, x: Array, y: Array, look: Look, what: str, **changes: Any) -> None:
    """Draw a level's line."""
    line: dict[str, Any] = {"color": look.colour, "linestyle": look.dash, "linewidth": 1.4}
    line |= {"marker": "", "gid": "curve", "label": f"{look.name}: {what}"}
    ax.plot(x, y, **line | changes)


def predictive(
    ax: Axes, x: Array, predicted: Array, ends: Array, look: Look, what: str, box: float
) -> None:
    """Draw a predictive band with its mean: a ribbon and a line, or boxes and dashes."""
    band(ax, x, ends, look, what, box)
    curve(ax, x, predicted, look, "predicted", **(DASHES if box else {}))


def points(ax: Axes, x: Array, y: Array, look: Look, what: str, joined: bool = True) -> None:
    """Draw a level's values with its marker."""
    dash = look.dash if joined else ""
    curve(ax, x, y, look, what, linestyle=dash, linewidth=1.1, gid="values", **_marker(x, look))


def observations(ax: Axes, x: Array, y: Array, joined: bool = False) -> None:
    """Draw data, which belong to no level."""
    line = {"color": ink(), "linestyle": "-" if joined else "", "linewidth": 0.9, "zorder": 2.5}
    ax.plot(x, y, marker="o", markersize=_size(x), label="observed", gid="observed", **line)


def _size(x: Array) -> float:
    return 2.8 if len(x) > _MANY_POINTS else 4.0


def _marker(x: Array, look: Look) -> dict[str, Any]:
    return {"marker": look.marker, "markersize": _size(x), "markeredgewidth": 0.8}


def some_draws(ax: Axes, x: Array, y: Array, look: Look, count: int = DRAWS_SHOWN) -> None:
    """Draw evenly spaced rows of (draw, point) as thin lines."""
    x, y = np.broadcast_arrays(x, y)
    rows = np.unique(np.linspace(0, len(y) - 1, count).astype(int))
    one_line = [np.column_stack([v[rows], np.full(len(rows), np.nan)]).ravel() for v in (x, y)]
    thin = {"linestyle": "-", "linewidth": 0.5, "alpha": 0.4, "gid": "draws"}
    curve(ax, one_line[0], one_line[1], look, "single posterior draws", **thin)


def credible_label(probability: float) -> str:
    """Name a credible interval."""
    return f"{percent(probability)} credible interval (not a test)"


def whiskers(ax: Axes, x: Array, ends: Array, look: Look, prob: float, alpha: float = 1) -> None:
    """Draw credible intervals (point, bound)."""
    label, (lower, upper) = f"{look.name}: {credible_label(prob)}", ends.T
    ax.vlines(x, lower, upper, look.colour, lw=0.8, alpha=alpha, label=label, gid="credible")


def hollow(ax: Axes, x: Array, y: Array, where: Array, look: Look) -> None:
    """Empty the markers of sparse cells."""
    if where.any():
        face: dict[str, Any] = {"markerfacecolor": ax.get_facecolor(), "linestyle": "", "zorder": 3}
        ax.plot(x[where], y[where], color=look.colour, gid="sparse", **face, **_marker(x, look))
        ax.plot([], [], "o", color=ink(), markersize=4, label="hollow if sparse", **face)


def rings(ax: Axes, x: Array, y: Array, where: Array, label: str, colour: Any, grow: int) -> None:
    """Ring the points that lie outside a band; a wider ring fits around a narrower one."""
    if where.any():
        ring: dict[str, Any] = {
            "markersize": _size(x) + 5.5 + 4 * grow,
            "markeredgewidth": 1.1,
            "fillstyle": "none",
        }
        ax.plot(x[where], y[where], "o", color=colour, zorder=4, label=label, gid="outside", **ring)


def pointers(ax: Axes, x: Array, where: Array, label: str) -> None:
    """Shade each run of neighbouring points, and point at it from the top of the panel."""
    if not where.any():
        return
    first, after = np.flatnonzero(np.diff(np.pad(where, 1))).reshape(-1, 2).T
    frame, nearest = ax.get_xaxis_transform(), np.diff(x).min(initial=np.inf, where=np.diff(x) > 0)
    margin = min(0.03 * np.ptp(x), nearest / 2) or 0.01
    for low, high in zip(x[first], x[after - 1], strict=True):
        ax.axvspan(low - margin, high + margin, color=ink(), lw=0, alpha=0.08, zorder=0.9)
    middle, top = (x[first] + x[after - 1]) / 2, np.full(len(first), 0.96)
    ax.plot(middle, top, "v", color=ink(), ms=6, transform=frame, label=label, gid="flagged")


def support(ax: Axes, x: Array, counts: Array, most: float, colour: Any) -> None:
    """Stand the cells' numbers of records along the foot of a panel."""
    heights, frame = SUPPORT_HEIGHT * counts / most, ax.get_xaxis_transform()
    ax.vlines(x, 0, heights, colors=colour, lw=2, alpha=0.45, transform=frame, gid="support")
    label = f"records (tallest bar {most:.0f})"
    ax.plot([], [], "|", color=ink(), alpha=0.45, ms=8, markeredgewidth=2, label=label)
