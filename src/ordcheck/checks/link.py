"""The test of the link's shape."""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
from scipy import special

from ordcheck._typing import Array
from ordcheck.checks.alternatives import STEP, Alternatives
from ordcheck.checks.residual_tests import ResidualTest
from ordcheck.checks.results import Finding, Hypothesis
from ordcheck.fit import Fit
from ordcheck.model.algebra import continuous
from ordcheck.model.expressions import ONE, ZERO, apply
from ordcheck.model.formula import Formula
from ordcheck.model.links import LINKS
from ordcheck.model.population import Population

_FAR = 1e-14  # a probability this near to zero or one has no digits left to bend


@continuous
def _skewed(cumulative: Array) -> Array:
    """Stretch the log odds above zero and shrink those below, which lengthens the lower tail."""
    x = special.logit(cumulative.clip(_FAR, 1 - _FAR))
    return special.expit(x + STEP * (np.sqrt(x * x + 4) - 2))


def link_tests(fit: Fit, alternatives: Alternatives) -> list[ResidualTest]:
    """Test whether the latent errors are skewed otherwise than the model has them."""
    assert (formula := fit.population.formula if fit.population else fit.fitted)
    *firsts, last = formula.terms
    if formula.link:
        cumulative = [apply(LINKS[formula.link].cdf, cutpoint - last) for cutpoint in firsts]
    else:
        cumulative = list(accumulate(firsts))
    bounds = [ZERO, *(apply(_skewed, x) for x in cumulative), ONE]
    skewed = Formula(None, tuple(upper - lower for lower, upper in pairwise(bounds)))
    bent = replace(fit.population or Population(formula), formula=skewed)

    def describe(is_lower: bool) -> Finding:
        long, short = ("below", "above") if is_lower else ("above", "below")
        if formula.link == "cloglog":
            example = "" if is_lower else ", such as the logit"
        else:
            example = ", such as the complementary log-log" + " of the reversed scale" * (not is_lower)
        return Finding(
            f"responses far {long} their predictions are more frequent than the link allows, and "
            f"those far {short} less",
            cause="link",
            advice=f"Try a link with a longer {'lower' if is_lower else 'upper'} tail{example}.",
        )

    return alternatives.tests(bent, Hypothesis("link", "link", fit.records.response, 1), describe)
