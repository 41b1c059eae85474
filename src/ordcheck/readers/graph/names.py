"""What the name of a dim says about it, where the graph alone leaves doubt."""

import re

_SUBJECTS = "subject subj usubjid id pid patient participant person individual animal respondent"
_OTHERS = (
    "visit time week day month year period occasion wave session item question site centre center "
    "clinic hospital country region study arm treatment trt dose rater category cutpoint"
)
_FILLERS = "idx ix index indices dim factor code label name no nr num number unique"


def _words(dim: str | None) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", dim or "").lower())


def _is_among(word: str, words: str) -> bool:
    return not {word, word.removesuffix("s")}.isdisjoint(words.split())


def names_others(dim: str | None) -> bool:
    """Tell whether a dim is named like visits, items, sites or arms."""
    return any(_is_among(word, _OTHERS) for word in _words(dim))


def names_subjects(dim: str | None) -> bool:
    """Tell whether a dim is named like subjects: `patient_id`, not `patient_type` or `drug_id`."""
    words = [word for word in _words(dim) if not _is_among(word, _FILLERS)]
    nouns = [word for word in words if not _is_among(word, "id")] or words
    return bool(nouns) and _is_among(nouns[-1], _SUBJECTS) and not names_others(dim)
