"""What a model computes for each record on its way to the response, such as a concentration."""

from dataclasses import dataclass

from ordcheck.model.expressions import Expr


@dataclass(frozen=True)
class Quantity:
    """A record-level ``Deterministic``.

    A subject's own value has been fitted to its responses, so cells that were made from it would
    show misfit in a correct model. That of a typical subject has not.
    """

    typical: Expr
    has_effects: bool
