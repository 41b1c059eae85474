"""A figure that shows once in a notebook, although it is both open in pyplot and returned."""

from typing import Any

import matplotlib
from matplotlib import pyplot
from matplotlib.figure import Figure


class Sheet(Figure):
    """A figure that, once a notebook has displayed it, is not shown again as the cell ends."""

    def _repr_html_(self) -> Any:
        if "inline" in matplotlib.get_backend():
            pyplot.close(self)
        return super()._repr_html_()
