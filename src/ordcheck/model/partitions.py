"""Comparing the ways in which variables divide the records."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ordcheck._typing import Array


def codes(values: Any) -> Array:
    """Return numbers for the distinct values, in order of appearance; missing is one value."""
    return pd.factorize(values, use_na_sentinel=False)[0]


def count(values: Any) -> int:
    """Return the number of distinct values."""
    return len(pd.unique(values))


def joint_codes(columns: Iterable[Any], size: int) -> Array:
    """Return numbers that are equal where every column is."""
    joint = np.zeros(size, dtype=np.intp)
    for column in columns:
        if joint.max(initial=0) == size - 1:
            break
        joint = codes(joint * size + codes(column))
    return joint


def determines(key: Any, values: Any) -> bool:
    """Tell whether records with the same key always have the same value."""
    return count(key) == count(joint_codes([key, values], len(key)))


def equivalent(first: Any, second: Any) -> bool:
    """Tell whether two variables divide the records in the same way."""
    return np.array_equal(codes(first), codes(second))


def first_of_each(groups: Array) -> Array:
    """Return the position of each group's first member, in the order of the groups' numbers."""
    return np.unique(groups, return_index=True)[1]


def rank_within(groups: Array, values: Array) -> Array:
    """Return the rank of each value among the distinct values of its group, from zero."""
    return pd.Series(values).groupby(groups).rank(method="dense").to_numpy(dtype=np.intp) - 1


def visit_numbers(subject: Array, times: Array) -> tuple[Array, Array]:
    """Return each record's visit, numbered by subject and then time, and its rank in the subject.

    Records of a subject at the same time make one visit.
    """
    rank = rank_within(subject, times)
    return np.unique(subject * len(subject) + rank, return_inverse=True)[1], rank
