"""A link averaged over a normal shift, tabulated once for every size of shift.

Additive normal effects add up to one normal variable, so this table integrates any number of
them at the cost of an interpolation.
"""

from functools import cache

import numpy as np
from scipy import special

from ordcheck._typing import Array
from ordcheck.kernels.averaging import HALF_WIDTH, STEPS_PER_SD, TABLE_ROWS
from ordcheck.model.links import LINKS


@cache
def smoothed_link(name: str) -> tuple[Array, float]:
    """Return the table, and a bound on the error of interpolating it linearly.

    It holds the distribution function of the standardised sum of the link's error and a normal.
    Rows are the link's share of the standard deviation, from 0 to 1. Each comes from the
    product of the two characteristic functions.
    """
    link = LINKS[name]
    size = 2 * HALF_WIDTH * STEPS_PER_SD
    share = np.linspace(0, 1, TABLE_ROWS)[:, None]
    frequency = np.pi / HALF_WIDTH * np.arange(1, 320)
    scaled = share * frequency / np.sqrt(link.variance)
    spectrum = link.characteristic(scaled) * np.exp(-1j * scaled * link.mean)
    spectrum *= np.exp(-(1 - share**2) * frequency**2 / 2)
    # What the sum has over a normal vanishes at both ends, so it can be treated as periodic.
    excess = np.conj(spectrum - np.exp(-(frequency**2) / 2)) / (1j * frequency)
    excess = np.fft.irfft(np.pad(excess, ((0, 0), (1, 0))), size) * STEPS_PER_SD
    grid = np.arange(size) / STEPS_PER_SD - HALF_WIDTH
    table = special.ndtr(grid) + np.fft.fftshift(excess, axes=1)
    table = np.maximum.accumulate(table.clip(0, 1), axis=1)
    table[:, :2], table[:, -2:] = 0, 1  # an infinite cutpoint gives exactly these
    error = sum(np.abs(np.diff(table, 2, axis=axis)).max() for axis in (0, 1)) / 8
    return table, float(error)
