"""Telling an order that somebody chose from one that came of sorting text."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_FIRST_VISIT = re.compile(r"base|bl$|screen|pre\b|day 0", re.IGNORECASE)


def _numbers_by_wording(labels: Sequence[str]) -> dict[str, list[tuple[float, ...]]]:
    """Group labels such as "Week 2" and "Week 10" by their words, keeping their order."""
    groups = defaultdict(list)
    for label in labels:
        groups[_NUMBER.sub("#", label)].append(tuple(map(float, _NUMBER.findall(label))))
    return groups


def is_missorted(labels: Sequence[str]) -> bool:
    """Tell whether labels are in alphabetical order against their numbers, as 10 before 2."""
    groups = _numbers_by_wording(labels).values()
    return list(labels) == sorted(labels) and any(own != sorted(own) for own in groups)


def is_doubtful(labels: Sequence[str]) -> bool:
    """Tell whether labels that nobody declared ordered may be out of order."""
    groups = _numbers_by_wording(labels)
    steady = all(own in (sorted(own), sorted(own, reverse=True)) for own in groups.values())
    if list(labels) != sorted(labels):
        return not steady
    single_letters = np.char.str_len(np.array(labels, str)).max() == 1
    wordings = len(groups) - bool(_FIRST_VISIT.match(labels[0]))
    return is_missorted(labels) or (wordings > 1 and not single_letters)
