"""How each level looks, and what is taken from the active Matplotlib style."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Look:
    """A level's name, its Okabe-Ito colour, and a marker and dash that survive greyscale."""

    name: str
    colour: str
    marker: str
    dash: str
    fill: float = 0.2
    """The opacity of its bands."""


LOOKS = {
    "conditional": Look("conditional", "#0072B2", "o", "-"),
    "marginal": Look("marginal", "#E69F00", "s", "--"),
    "sequential": Look("sequential", "#009E73", "D", "-."),
    "held_out": Look("held-out", "#CC79A7", "^", ":"),
}


def setting(name: Any) -> Any:
    """Return a setting of the active style."""
    import matplotlib

    return matplotlib.rcParams[name]


def ink() -> Any:
    """Return the colour that stands out from the background."""
    return setting("text.color")


def font_size(name: str = "axes.labelsize") -> float:
    """Return one of the style's font sizes, in points."""
    from matplotlib.font_manager import FontProperties

    return FontProperties(size=setting(name)).get_size_in_points()


def zoom() -> float:
    """Return the factor by which a figure grows to make room for the style's fonts."""
    return max(font_size(), font_size("xtick.labelsize")) / 10
