"""Tests of the shape of the effects' distribution."""

import numpy as np
from scipy import special

from ordcheck._typing import Array
from ordcheck.checks.cell_findings import points
from ordcheck.checks.results import Finding, Hypothesis, TestResult
from ordcheck.diagnostics.analysis import Analysis
from ordcheck.diagnostics.effects import standardised_effects
from ordcheck.model.draws import Block
from ordcheck.prediction import quadrature
from ordcheck.stats.reference import chi_square

_FREQUENCY = 1.7  # per SD: puts the even wave's troughs at 1.5 SDs, between centre and tails
_FARTHEST = 4  # SDs; the corrections to the waves would grow without bound
_CENTRE = 0.5  # SDs from zero, for saying how the distribution differs
_LEAST_SUBJECTS = 15  # for a sum over subjects to be near normal


def _waves(z: Array) -> Array:
    """Return an odd and an even wave, less what a normal's mean and variance explain of them.

    They answer to skew and to tails or modes, as third and fourth powers do, but one outlying
    subject cannot carry them.
    """
    z, w = z.clip(-_FARTHEST, _FARTHEST), _FREQUENCY
    damping = np.exp(-(w**2) / 2)
    odd = np.sin(w * z) - w * damping * z
    even = np.cos(w * z) - damping * (1 - w**2 * (z**2 - 1) / 2)
    return np.stack([odd, even], axis=-1)


def effect_results(analysis: Analysis) -> list[TestResult]:
    """Test each effect for skew, and for heavy tails or two modes."""
    fit, standardised = analysis.fit, standardised_effects(analysis.fit)
    if not fit.effects:
        return []

    def block_sums(block: Block) -> list[Array]:
        z = standardised(block)
        counts = np.stack([z < 0, np.abs(z) < _CENTRE, ~np.isnan(z)], axis=-1).sum(axis=1)
        return [np.nansum(_waves(z), axis=1), counts]

    totals, counts = analysis.collect(block_sums, len(fit.records), "effects")
    normal = quadrature.trapezoid(0.05, 281)  # out to 7 SDs
    variances = np.exp(normal.log_weights) @ _waves(normal.nodes[0]) ** 2
    results = []
    for i, effect in enumerate(fit.effects):
        below, central, size = counts[:, i].mean(axis=0)
        used = slice(2 if size >= _LEAST_SUBJECTS else 0)
        v_rep = np.diag(size * variances[used])  # subjects are independent, and so are the waves
        tested = chi_square(analysis.by_chain(totals[:, i, used]), v_rep, external=False)
        odd, even = totals[:, i].mean(axis=0) ** 2 / variances
        finding = _describe(effect.name, bool(odd >= even), below / size, central / size)
        hypothesis = Hypothesis("distribution of effects", "effects", effect.name, weight=1)
        results.append(TestResult(hypothesis, "conditional", tested, finding))
    return results


def _describe(name: str, skewed: bool, below: float, central: float) -> Finding:
    if skewed:
        where, gap = "below the centre", below - 0.5
        advice = f"its distribution is skewed to the {'right' if gap > 0 else 'left'}"
    else:
        where, gap = f"within {_CENTRE} SD of the centre", central - special.erf(_CENTRE / 2**0.5)
        advice = (
            f"its distribution has {'heavier tails' if gap > 0 else 'lighter tails or two modes'}"
        )
    return Finding(
        f"values of {name} {where} are {points(gap)} frequent than predicted", advice=advice
    )
