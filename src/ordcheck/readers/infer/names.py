"""What the name of a dim or column says about it, where the numbers alone leave doubt."""

import re

_SUBJECTS = (
    "subject subj usubjid id pid patient participant person individual animal respondent volunteer "
    "mouse mice rat dog monkey pig"
)
_PLACES = "site centre center clinic hospital country region study rater item question"
_OTHERS = _PLACES + (
    " visit time week day month year period occasion wave session arm treatment trt dose category "
    "cutpoint"
)
_FIXED = "condition drug formulation sex gender race level type stratum season coef term covariate"
_FILLERS = "idx ix index indices dim factor code label name no nr num number unique"


def _words(name: str | None) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name or "").lower())


def _is_among(word: str, words: str) -> bool:
    return not {word, word.removesuffix("s")}.isdisjoint(words.split())


def _last_noun_is_among(name: str | None, nouns: str) -> bool:
    words = [word for word in _words(name) if not _is_among(word, _FILLERS)]
    own = [word for word in words if not _is_among(word, "id")] or words
    return bool(own) and (_is_among(own[-1], nouns) or own[-1].removesuffix("id") in nouns.split())


def names_others(name: str | None) -> bool:
    """Tell whether a name is like those of visits, items, sites or arms."""
    return any(_is_among(word, _OTHERS) for word in _words(name))


def names_fixed_levels(name: str | None) -> bool:
    """Tell whether a name is like those of the levels of a fixed effect."""
    return names_others(name) or any(_is_among(word, _FIXED) for word in _words(name))


def names_subjects(name: str | None) -> bool:
    """Tell whether a name is like a subject's: `patient_id`, not `patient_type` or `drug_id`."""
    return _last_noun_is_among(name, _SUBJECTS) and not names_others(name)


def names_identifiers(name: str) -> bool:
    """Tell whether a column's numbers only name things, as those of `site` or `batch_id` do."""
    return _last_noun_is_among(name, f"{_SUBJECTS} {_PLACES}") or _words(name)[-1:] == ["id"]
