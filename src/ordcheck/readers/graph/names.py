"""What the name of a dim says about it, where the graph alone leaves doubt."""

import re

_SUBJECTS = "subject subj usubjid id pid patient participant person individual animal respondent"
_OTHERS = (
    "visit time week day month year period occasion wave session item question site centre center "
    "clinic hospital country region study arm treatment trt dose rater category cutpoint"
)


def _mentions(dim: str | None, words: str) -> bool:
    parts = re.findall(r"[a-z]+", (dim or "").lower())
    return any({part, part.removesuffix("s")}.intersection(words.split()) for part in parts)


def names_others(dim: str | None) -> bool:
    """Tell whether a dim is named like visits, items, sites or arms."""
    return _mentions(dim, _OTHERS)


def names_subjects(dim: str | None) -> bool:
    """Tell whether a dim is named like subjects."""
    return _mentions(dim, _SUBJECTS) and not names_others(dim)
