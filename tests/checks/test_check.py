"""`check` on data whose truth is known."""

import re
from html import escape

import numpy as np
import pandas as pd
import pytest
from scipy import special
from support.cohort import draws_of, exact_fit, exact_posterior, fixed_fit, read, simulate

import ordcheck as oc

LABEL = "<b>$5_a$</b>"


def by_subject(table, values):
    return values[pd.factorize(table.patient)[0]]


def pooled(arms=("A", "B"), categories=None):
    y = np.repeat([0, 1, 2, 0, 1, 2], [10, 80, 10, 40, 20, 40])
    return fixed_fit(
        y, special.logit([0.25, 0.75]), categories=categories, arm=np.repeat(arms, 100)
    )


def test_what_pooling_hides_is_flagged():
    assert oc.check(pooled()).passed
    report = oc.check(pooled(), by="arm")
    flagged = report.table[report.table.flagged]
    assert not report.passed
    assert set(flagged.variable) == {"arm"}
    assert flagged.finding.str.contains("15.0 percentage points").all()


def test_a_finding_has_the_right_direction_and_size():
    y = np.repeat([0, 1, 0, 1], [70, 30, 50, 50])
    table = oc.check(fixed_fit(y, [0.0], arm=np.repeat(["A", "B"], 100)), by="arm").table
    row = table[table.variable == "arm"].iloc[0]
    assert re.search(r"arm = A, y <= 0 is 20.0 percentage points more", row.finding)


def test_labels_stay_text():
    fit = pooled((LABEL, LABEL + "2"), {0: LABEL, 1: "a & b", 2: "c"})
    for shown in fit, oc.check(fit, by="arm"):
        assert LABEL in repr(shown)
        assert escape(LABEL) in shown._repr_html_()
        assert "<b>" not in shown._repr_html_()


def test_a_pass_claims_no_more_than_it_can():
    report = oc.check(exact_fit(simulate(60, 4)))
    assert report.passed
    assert "no misfit found" in repr(report)
    assert report.level == "sequential"
    assert {"check", "variable", "level", "pvalue", "flagged", "finding"} <= set(report.table)
    tests = report.table.dropna(subset="raw_pvalue")
    assert (tests.pvalue >= tests.raw_pvalue).all()
    assert {"t", "arm", "x", "b"} <= set(tests.variable)


def test_without_time_the_verdict_is_conditional_and_says_so():
    table = simulate()
    report = oc.check(read(exact_posterior(table), table, time=None))
    assert set(report.table.level) == {"conditional"}
    assert "No time was given" in repr(report)


FAULTS = {
    "curved": ("time", lambda d, rng: 0.7 - 6 * (d.t - 0.5) ** 2),
    "omitted square": ("covariate", lambda d, rng: 0.6 * (d.x**2 - 1)),
    "spread": ("proportional odds", lambda d, rng: np.outer(2 * d.arm - 1, [-0.6, 0, 0.6])),
    "slope": ("dependence", lambda d, rng: 5 * by_subject(d, rng.normal(size=200)) * (d.t - 0.5)),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_top_finding_names_the_fault(name):
    kind, fault = FAULTS[name]
    top = oc.check(exact_fit(simulate(200, 6, fault=fault))).table.iloc[0]
    assert top.flagged
    assert top.kind == kind


def test_an_impossible_response_fails_the_check():
    table = oc.check(fixed_fit([0, 1, 2] + [0, 2] * 10, [0.0, 0.0])).table
    assert list(table.check[table.flagged]) == ["validity"]


@pytest.mark.parametrize("items", [1, 3])
def test_the_seed_moves_only_the_row_that_does_not_decide(items):
    table = simulate(30, 3, items=items, fault=lambda d, rng: 0.7 * d.t)
    fit = exact_fit(table, shape=(2, 25), jitter=0.05)
    first, second = (oc.check(fit, random_seed=seed).table for seed in (1, 2))
    pd.testing.assert_frame_equal(first[first.decides], second[second.decides])
    assert first[~first.decides].raw_pvalue.item() != second[~second.decides].raw_pvalue.item()


def test_the_monte_carlo_error_is_that_between_sets_of_draws():
    """Thirty sets of draws from one posterior give p-values that differ by about `mcse`."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=300) + 1
    table = pd.DataFrame({"id": range(300), "x": x, "y": rng.random(300) < special.expit(x / 4)})
    table["y"] *= 1
    rows = []
    for _ in range(30):
        p = rng.beta(table.y.sum(), 300 - table.y.sum(), (2, 100))
        fit = oc.from_arviz(
            draws_of(shape=(2, 100), cutpoints=("k", [0]), a=special.logit(p)),
            data=table,
            response="y",
            subject="id",
            predictor=lambda v: v.a + v.a * v.x / 2,
            random_effects={},
        )
        rows.append(oc.check(fit).table.set_index("check").loc["residuals by covariate"])
    found = pd.DataFrame(rows)
    assert 0.001 < found.pvalue.mean() < 0.999
    assert 0.5 < found.pvalue.std() / found.mcse.mean() < 2


def test_a_pattern_fitted_by_construction_is_no_evidence():
    rng, arm = np.random.default_rng(0), np.repeat([0, 1], 200)
    y = np.repeat([0, 1, 0, 1], [140, 60, 80, 120])
    logits = special.logit(rng.beta([60, 120], [140, 80], (4, 250, 2)))
    idata = draws_of(shape=(4, 250), cutpoints=("k", [0]), a=logits[..., 0], c=logits[..., 1])
    fit = read(
        idata,
        pd.DataFrame({"y": y, "arm": arm, "patient": range(400)}),
        predictor=lambda v: v.a + (v.c - v.a) * v.arm,
        random_effects={},
        time=None,
    )
    report = oc.check(fit)
    assert report.passed
    assert report.table.query("variable == 'arm'").finding.str.contains("by construction").all()
    assert (oc.residual_summary(fit, "arm").fitted_share > 0.85).all()


def test_new_records_allow_for_the_posteriors_own_error():
    """A shift of one is plain in 1,200 records, unless the posterior is that unsure of it."""
    table, new = simulate(10, 2), simulate(300, 4, seed=1, fault=lambda d, rng: np.ones(len(d)))
    for spread, passed in (0.0, False), (1.0, True):
        shift = spread * np.random.default_rng(0).normal(size=(2, 100, 1))
        idata = draws_of(
            shape=(2, 100), cutpoints=("k", shift + np.array([-1.5, 0, 1.5])), sd_b=1.5
        )
        assert oc.check(read(idata, table).with_data(new)).passed == passed


@pytest.mark.parametrize("keywords", [{"alpha": 0}, {"alpha": 5}, {"by": "absent"}], ids=str)
def test_refusals(keywords):
    with pytest.raises(oc.OrdcheckError):
        oc.check(pooled(), **keywords)


@pytest.mark.parametrize("function", [oc.check, oc.calibration, oc.residual_summary])
@pytest.mark.parametrize("name", ["y", "grade"])
def test_records_are_not_grouped_by_their_own_response(function, name):
    table = simulate(30, 3)
    fit = exact_fit(table.assign(grade=table.y + 1))
    with pytest.raises(oc.OrdcheckError, match="is the response"):
        function(fit, by=name)
