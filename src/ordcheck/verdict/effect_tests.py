"""Tests of the shape of the effects' distribution."""

import numpy as np
from scipy import special

from ordcheck.diagnostics import sums
from ordcheck.diagnostics.effects import effect_scores
from ordcheck.diagnostics.run import Run
from ordcheck.formula.expr import Array
from ordcheck.formula.program import Block
from ordcheck.integration import rules
from ordcheck.verdict.probe import Answer, Finding, Question
from ordcheck.verdict.views import points

_FREQUENCY, _CENTRE, _LEAST_SUBJECTS = 1.7, 0.5, 15


def _shape_scores(z: Array) -> Array:
    """Return an odd and an even wave, less what a normal's mean and variance explain of them.

    They answer to skew and to tails or modes, as third and fourth powers do, but one outlying
    subject cannot carry them.
    """
    w, damping = _FREQUENCY, np.exp(-(_FREQUENCY**2) / 2)
    odd, even = (
        np.sin(w * z) - w * damping * z,
        np.cos(w * z) - damping * (1 - w**2 * (z**2 - 1) / 2),
    )
    return np.stack([odd, even], axis=-1)


def effect_answers(run: Run) -> list[Answer]:
    """Test each effect for skew, and for heavy tails or two modes."""
    fit, scores = run.fit, effect_scores(run.fit)
    if not fit.effects:
        return []

    def block_sums(block: Block) -> list[Array]:
        z = scores(block)
        counts = np.stack([z < 0, np.abs(z) < _CENTRE, ~np.isnan(z)], axis=-1).sum(axis=1)
        return [np.nansum(_shape_scores(z.clip(-4, 4)), axis=1), counts]

    totals, counts = run.collect(block_sums, len(fit.records), "effects")
    rule = rules.trapezoid(0.05, 281)
    variances = np.exp(rule.log_weights) @ _shape_scores(rule.nodes[0].clip(-4, 4)) ** 2
    answers = []
    for i, effect in enumerate(fit.effects):
        below, central, size = counts[:, i].mean(axis=0)
        used = slice(2 if size >= _LEAST_SUBJECTS else 0)
        v_rep = np.diag(size * variances[used])
        outcome = sums.chi_square(run.by_chain(totals[:, i, used]), v_rep, external=False)
        skewed = np.argmax(totals[:, i].mean(axis=0) ** 2 / variances) == 0
        question = Question("distribution of effects", "effects", effect.name, 1)
        finding = _describe(effect.name, bool(skewed), below / size, central / size)
        answers.append(Answer(question, "conditional", outcome, finding))
    return answers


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
