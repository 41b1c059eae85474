"""The package's one exception, and the wording its messages share."""

from collections.abc import Iterable
from typing import Any

import numpy as np


class OrdcheckError(ValueError):
    """A request that cannot be answered correctly; the message names the cause and the way out."""


def listing(items: Iterable[object], limit: int = 8) -> str:
    """Join items for a message, cutting a long list short."""
    words = [repr(str(item)) if isinstance(item, str) else str(item) for item in items]
    more = f" and {len(words) - limit} more" if len(words) > limit else ""
    return (", ".join(words[:limit]) or "none") + more


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Refuse an argument that is not one of its choices."""
    if not isinstance(value, str) or value not in choices:
        raise OrdcheckError(f"{name}={value!r} is unknown; choose from {listing(choices)}.")


def require_count(name: str, value: Any) -> None:
    """Refuse an argument that is not a positive integer."""
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < 1:
        raise OrdcheckError(f"{name}={value!r} must be a positive integer.")
