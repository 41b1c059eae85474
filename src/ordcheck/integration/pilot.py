"""The few draws on which a rule's error is measured."""

import numpy as np

from ordcheck.errors import OrdcheckError
from ordcheck.fit import Fit, Population
from ordcheck.formula.expr import Array
from ordcheck.formula.program import Block
from ordcheck.integration.tiles import Evaluator

_EVENLY_SPACED, _PROBED_RECORDS, _PROBED_DRAWS = 4, 48, 1024


class NotConvergedError(OrdcheckError):
    """No rule met the tolerance."""


def pilot_draws(fit: Fit, population: Population) -> Block:
    """Return evenly spaced draws, and for each latent variable the draw where it matters most."""
    if not population.slots:
        return fit.draws.block(fit.draws.spread(1))
    if "pilot" not in fit.cache:
        ids = fit.draws.spread(10**9)
        evaluator = Evaluator(population, fit.records)
        probed = np.unique(np.linspace(0, len(fit.records) - 1, _PROBED_RECORDS).astype(int))
        step = max(1, min(_PROBED_DRAWS, 2**22 // len(fit.records.subjects)))
        blocks = (fit.draws.block(ids[i : i + step]) for i in range(0, len(ids), step))
        reach = np.concatenate([_reach(evaluator, block, probed) for block in blocks])
        chosen = np.union1d(fit.draws.spread(_EVENLY_SPACED), reach.argmax(axis=0))
        fit.cache["pilot"] = fit.draws.block(chosen)
    return fit.cache["pilot"]


def _reach(evaluator: Evaluator, block: Block, records: Array) -> Array:
    """Return how far each latent variable moves the predictions, (draw, slot)."""
    size = len(evaluator.classes)
    nodes = np.kron(np.eye(size), [0.0, 1.0])[:, None, None, None]
    tile = evaluator.tile(records[:, None], np.ones(len(records), int))
    values = np.concatenate(
        [
            piece.at(list(nodes), np.zeros((1, 1, 2 * size))).at_nodes
            for piece in evaluator.pieces(block, tile, 2 * size)
        ]
    )
    return np.abs(values[..., 1::2] - values[..., ::2]).mean(axis=(1, 2, 3))


def out_of_reach(level: str, tolerance: float, error: float) -> NotConvergedError:
    """Return the refusal for an integral that does not converge."""
    return NotConvergedError(
        f"The {level} integral did not reach an error of {tolerance:g}: the largest rule "
        f"is still off by about {error:.1g}. The effects are many, or the probabilities jump "
        "with them. Pass a larger tolerance=, or use the conditional level."
    )
