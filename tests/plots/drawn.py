"""Reading back what was drawn."""

import numpy as np
from matplotlib.text import Text


def marks(ax, gid):
    return [artist for artist in ax.get_children() if artist.get_gid() == gid]


def xy(ax, gid):
    """Return the x and y of a panel's lines of one kind."""
    return np.concatenate([np.empty((0, 2)), *(line.get_xydata() for line in marks(ax, gid))]).T


def band_ends(ax, x):
    """Return the lowest and highest point of a ribbon at each x."""
    (band,) = marks(ax, "band")
    corners = np.concatenate([path.vertices for path in band.get_paths()])
    heights = [corners[np.isclose(corners[:, 0], at), 1] for at in x]
    return np.array([[y.min(), y.max()] for y in heights])


def texts(figure):
    return [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]


def words(figure):
    return " | ".join(text.get_text().replace("\n", " ") for text in texts(figure))


def mean(values):
    return values.mean(["chain", "draw"])
