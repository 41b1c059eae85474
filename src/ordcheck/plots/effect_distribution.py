"""Drawing the distribution of one standardised effect."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from ordcheck._typing import Array
from ordcheck.diagnostics.ecdf import envelope
from ordcheck.plots import marks
from ordcheck.plots.style import LOOKS, font_size, ink
from ordcheck.plots.text import percent
from ordcheck.stats.effect_shapes import GRID, estimated_densities
from ordcheck.stats.intervals import interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LOOK = LOOKS["conditional"]
_MOST_RANKS = 200  # more points would not show in a Q-Q curve
_REPLICATES = 10_000  # fixes a 95% envelope's coverage to about 0.2 points
_LEAST_SUBJECTS = 15  # as for the test of the shape
_ASSUMED: dict[str, Any] = {"linestyle": "--", "linewidth": 1, "label": "assumed density"}


def normal_envelope(size: int, ranks: Array, prob: float) -> Array:
    """Return the band that holds all of some order statistics (from 1) of a normal sample."""
    # Uniform order statistics are ratios of sums of gamma spacings. The seed is fixed, as the
    # band is a constant of its arguments.
    spacings = np.diff(ranks, prepend=0, append=size + 1)
    sums = (
        np.random.default_rng(0).gamma(spacings, size=(_REPLICATES, len(spacings))).cumsum(axis=1)
    )
    return envelope(ndtri(sums[:, :-1] / sums[:, -1:]), prob)


def draw_qq(ax: Axes, draws: Array, prob: float) -> None:
    """Draw the Q-Q curves of (draw, subject), with their density in the empty corner."""
    size = draws.shape[1]
    ranks = np.arange(1, size + 1)
    normal = ndtri((ranks - 0.375) / (size + 0.25))
    if size > _MOST_RANKS:
        kept = np.unique(normal.searchsorted(np.linspace(normal[0], normal[-1], _MOST_RANKS)))
        ranks, normal = ranks[kept], normal[kept]
    ordered = np.sort(draws, axis=1)[:, ranks - 1]
    marks.diagonal(ax)
    what = f"{percent(prob)} simultaneous envelope of a draw"
    marks.band(ax, normal, normal_envelope(size, ranks, prob), _LOOK, what)
    marks.some_draws(ax, normal, ordered, _LOOK)
    marks.curve(ax, normal, ordered.mean(axis=0), _LOOK, "mean of the sorted draws", linewidth=2)
    ax.set_xlabel("standard normal quantile")
    if size >= _LEAST_SUBJECTS:
        inset = ax.inset_axes((0.03, 0.66, 0.38, 0.31), xticks=[], yticks=[])
        _density_curves(inset, draws, prob)
        inset.set_xlabel("estimated density", fontsize=0.7 * font_size(), labelpad=1.5)
        ax.plot([], [], **_ASSUMED | {"color": ink()})


def draw_density(ax: Axes, draws: Array, prob: float) -> None:
    """Draw the density that (draw, subject) points to, beside the assumed one."""
    _density_curves(ax, draws, prob)
    ax.set(xlabel="standardised effect", ylabel="density")


def _density_curves(ax: Axes, draws: Array, prob: float) -> None:
    estimate, *scattered = estimated_densities(draws)
    ends, what = interval(np.array(scattered), prob), f"{percent(prob)} interval of the density"
    marks.band(ax, GRID, ends, _LOOK, what)
    marks.curve(ax, GRID, estimate, _LOOK, "estimated density", gid="density")
    ax.plot(GRID, np.exp(-(GRID**2) / 2) / np.sqrt(2 * np.pi), color=ink(), **_ASSUMED)
    ax.set(xlim=(-3, 3), ylim=(0, 1.05 * max(ends.max(), 0.4)))
