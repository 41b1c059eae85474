"""Where a covariate would act on one of a subject's effects.

A *site* is a largest part of a formula that is linear in the latent variables, and the same for
all records but for added terms: ``sd * z`` in a random slope, or the logarithm of a log-normal
EC50. Correlated effects are made of latent variables in order, so each owns the site that ends in
its variable.
"""

from __future__ import annotations

from collections.abc import Sequence

from ordcheck.model import expressions as expr
from ordcheck.model.algebra import peel_all
from ordcheck.model.expressions import Expr


def sites_of(roots: Sequence[Expr], number: int) -> dict[Expr, Expr]:
    """Return the sites of a latent variable's effect, each with that variable's coefficient."""
    nodes, slopes = [node for node in expr.walk(roots) if node.latents], {}
    for node in nodes:
        if all(arg in slopes for arg in node.args if arg.latents):
            rest, own = peel_all(node, node.latents)
            if not rest.latents and not expr.record_inputs(own.values()):
                slopes[node] = own
    used = [*roots, *(arg for node in nodes if node not in slopes for arg in node.args)]
    sites = [node for node in dict.fromkeys(used) if node in slopes and number in node.latents]
    last = [node for node in sites if max(node.latents) == number]
    return {node: slopes[node][number] for node in last or sites}
