"""`subject_statistic`, against lists of every history."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special
from support import histories as h
from support import small

import ordcheck as oc

LEAVING = np.array([0.03, 0.15, 0.55])
NAMED = {
    "responder": lambda y, t: y[-1] == 0,
    "time_to_response": lambda y, t: t[y == 0].min(initial=4.5),
    "change": lambda y, t: y[-1] - y[0],
    "transitions": lambda y, t: (np.diff(y) != 0).sum(),
}


def shift(r):
    return 0.9 * r.previous + 0.3 * r.t * r.arm


def expectation(statistic, arm, leaving=0 * LEAVING, shift=shift):
    """Average over every history, and every visit after which a subject could leave."""
    rows = h.schedule(2).query("arm == @arm").assign(y=0)
    histories, times, total = h.Histories.of(rows, shift), rows.t.to_numpy(), 0.0
    hazard = np.broadcast_to(leaving(h.Z)[:, None] if callable(leaving) else leaving, (len(h.Z), 3))
    for y, joint in zip(histories.y, histories.joint.T, strict=True):
        for n in range(1, 5):
            ends = hazard[:, y[n - 1]] if n < 4 else 1
            chance = (1 - hazard[:, y[: n - 1]]).prod(axis=1) * ends
            total += (joint * chance).sum() * statistic(y[:n], times[:n])
    return total


def keywords_of(name):
    return {"categories": 0} if name in ("responder", "time_to_response") else {}


@pytest.mark.parametrize("name", NAMED)
def test_replicates_feed_their_own_responses_forward(name):
    table = h.simulated(h.schedule(200), shift).sample(frac=1, random_state=0)
    fit = h.read(table, shift, draws=300)
    result = oc.subject_statistic(fit, name, by="arm", random_seed=0, **keywords_of(name))
    error = 4 * result.replicated.std().item() / np.sqrt(300)
    truth = [expectation(NAMED[name], arm) for arm in (0, 1)]
    assert_allclose(result.replicated.mean(["chain", "draw"]), truth, atol=error)
    subjects = table.sort_values("t").groupby(["arm", "patient"])
    observed = subjects.apply(lambda x: NAMED[name](x.y.to_numpy(), x.t.to_numpy()))
    assert_allclose(result.observed, observed.groupby("arm").mean())
    assert result.n_subjects.to_numpy().tolist() == [100, 100]


def with_dropout(keeps_rows, subjects=3000):
    full = h.simulated(h.schedule(subjects), shift).drop(columns=["first", "item"])
    seen = h.until_leaving(full, LEAVING[full.y]).drop(columns="left")
    missed = full.merge(seen[["patient", "t"]], how="left", indicator=True)._merge != "both"
    blank = full.assign(y=full.y.mask(missed), previous=full.previous.mask(missed))
    is_exit = missed & ~missed.shift(fill_value=False)
    return blank[~missed | {"none": False, "exit": is_exit, "all": True}[keeps_rows]]


@pytest.mark.parametrize("keeps_rows", ["none", "exit", "all"])
def test_simulated_subjects_leave_and_may_outlast_the_real_ones(keeps_rows):
    fit = h.read(with_dropout(keeps_rows), shift, draws=60)
    for statistic, atol in (lambda y, t: len(y), 0.07), (NAMED["responder"], 0.015):
        result = oc.subject_statistic(fit, statistic, by="arm", random_seed=0)
        truth = [expectation(statistic, arm, LEAVING) for arm in (0, 1)]
        assert_allclose(result.replicated.mean(["chain", "draw"]), truth, atol=atol)
        assert (result.pvalue > 0.05).all()
    ignoring = oc.subject_statistic(fit, "change", level="marginal", random_seed=0)
    assert ignoring.pvalue < 0.05
    assert ignoring.attrs["distorted_by_dropout"] == "marginal"


def test_a_joint_model_makes_them_leave_by_their_effects():
    planned, b = h.schedule(300), np.random.default_rng(0).normal(0, h.SD, 300)
    planned["y"] = np.digitize(
        b[planned.patient] + np.random.default_rng(1).logistic(size=1200), h.CUTS
    )
    table = h.until_leaving(planned, special.expit(b[planned.patient] - 1))
    at_risk = table[table.visit < 3]
    with pm.Model(coords={"patient": range(300)}) as model:
        effect = small.effects()
        pm.OrderedLogistic("y", effect[table.patient.values], h.CUTS, observed=table.y.values)
        pm.Bernoulli("left", logit_p=effect[at_risk.patient.values] - 1, observed=at_risk.left)
    idata = small.trace(model, (1, 300), sd=h.SD)
    fit = oc.from_pymc(idata, model, data=table[["patient", "t", "y"]], time="t")
    result = oc.subject_statistic(fit, lambda y, t: y.sum(), random_seed=0)
    truth = expectation(
        lambda y, t: y.sum(), 0, lambda z: special.expit(h.SD * z - 1), lambda r: 0 * r.t
    )
    assert_allclose(result.replicated.mean(), truth, atol=0.03)


def test_a_model_without_its_markov_element_has_too_many_transitions():
    table = h.simulated(h.schedule(200), lambda r: 2.0 * (r.previous - 1) * (r.previous >= 0))
    fit = h.read(table, lambda v: 0, draws=200)
    result = oc.subject_statistic(fit, "transitions", random_seed=0)
    assert result.observed < result.band.sel(ci_bound="lower")
    assert_allclose(result.pvalue, 2 / 201)


def test_change_from_a_baseline_in_a_column():
    table = h.simulated(h.schedule(40), shift).assign(start=lambda t: t.patient % 3)
    result = oc.subject_statistic(h.read(table, shift), "change", baseline="start")
    last = table[table.visit == 3]
    assert_allclose(result.observed, (last.y - last.start).mean())


def test_visits_whose_covariates_cannot_be_known_are_asked_for():
    table = with_dropout("none", 300)
    table["x"] = np.random.default_rng(0).normal(size=len(table))
    fit = h.read(table, lambda v: shift(v) + v.x / 10)
    with pytest.raises(oc.OrdcheckError, match=r"visits that were planned.*'x'"):
        oc.subject_statistic(fit, "change")


@pytest.mark.parametrize(
    ("statistic", "keywords", "message"),
    [
        ("responder", {}, "categories that count"),
        ("responder", {"categories": [7]}, "holds 7"),
        ("change", {"by": "t"}, "changes within a subject"),
        ("mean", {}, "choose from"),
        (lambda y, t: y, {}, "one number"),
    ],
)
def test_refusals(statistic, keywords, message):
    fit = h.read(pd.DataFrame(h.simulated(h.schedule(20), shift)), shift)
    with pytest.raises(oc.OrdcheckError, match=message):
        oc.subject_statistic(fit, statistic, **keywords)


def test_dates_count_from_each_subject_s_first_record():
    table = h.simulated(h.schedule(40), lambda r: 0)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(table.t + 30 * table.patient, "D")
    plain, dated = (
        oc.subject_statistic(h.read(x, lambda v: 0), "time_to_response", categories=0)
        for x in (table, table.assign(t=dates))
    )
    assert_allclose(dated.observed, plain.observed)


def test_scores_from_one_are_not_taken_for_codes():
    table = small.visits().assign(pain=lambda t: t.y + 1, start=lambda t: 1 + t.patient % 3)
    fit = small.with_covariate(table.drop(columns="y").assign(y=table.y), table.week)
    with pytest.raises(oc.OrdcheckError, match=r"categories=\[1, 2, 3, 4\]"):
        oc.subject_statistic(fit, "responder", categories=[1, 2])
