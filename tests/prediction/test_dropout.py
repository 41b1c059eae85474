"""The on-study level and joint models, against a list of every history."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.special import expit
from support import histories as h
from support.histories import Histories, assert_subjects, computed, read, schedule, simulated
from support.posterior import groups_of
from support.public import assert_same
from support.quadrature import product_grid
from support.small import trace

import ordcheck as oc

CHANCES = np.array([0.03, 0.15, 0.45])


def trend(r):
    return -r.t / 4


def trial(subjects, chances=CHANCES, shift=trend, **design):
    table = simulated(schedule(subjects, **design), shift)
    return h.until_leaving(table, chances[table.y])


def stayers(table, count=3):
    return table.patient[table.visit == table.visit.max()].unique()[:count]


def assert_estimated(table, fit, shift=trend, chances=CHANCES, atol=0.012):
    def truth(rows):
        histories = Histories.of(rows, shift)
        return histories.on_study(1 - chances[histories.y])

    mean = oc.cumulative_probabilities(fit, level="on_study").mean(["chain", "draw"]).to_numpy()
    assert_subjects(mean, table, truth, atol, stayers(table))
    assert np.abs(mean - computed(fit, "marginal")).max() > 3 * atol


@pytest.mark.parametrize("jitter", [0, 1], ids=["common schedule", "irregular times"])
@pytest.mark.parametrize("shift", [trend, lambda r: 0.7 * r.previous], ids=["trend", "Markov"])
def test_the_estimated_hazard_gives_the_true_level(jitter, shift):
    table = trial(5000, shift=shift, jitter=jitter)
    fit = read(table, shift, draws=10)
    assert_estimated(table, fit, shift)
    np.testing.assert_allclose(fit.dropout.hazards[""], CHANCES, atol=0.02)


def test_missed_visits_are_not_taken_for_leaving_after_a_response():
    table = simulated(schedule(8000, 5), trend).sample(frac=0.8, random_state=0).sort_index()
    table = h.until_leaving(table, CHANCES[table.y])
    assert_estimated(table, read(table, trend, draws=10))


def test_any_item_of_a_visit_may_make_the_subject_leave():
    table = trial(5000, CHANCES / 2, visits=3, items=2)
    assert_estimated(table, read(table, trend, draws=10), chances=CHANCES / 2)


def test_arms_that_leave_after_opposite_responses():
    table = simulated(schedule(6000), trend)
    table = h.until_leaving(table, CHANCES[np.where(table.arm, table.y, 2 - table.y)])
    fit = read(table, lambda v: trend(v) + 1e-9 * v.arm, draws=10)
    summary = oc.residual_summary(fit, ["t", "arm"], level=["marginal", "on_study"])
    largest = abs(summary["residual"].mean(["chain", "draw"])).max(["t", "arm", "cutpoint"])
    assert largest.sel(level="on_study") < 0.03 < 0.08 < largest.sel(level="marginal")


def default_levels(fit):
    return oc.residual_summary(fit, "t").level.values.tolist()


def test_on_study_is_the_default_only_where_leaving_depends_on_the_responses():
    table, by_chance = trial(200), trial(200, np.full(3, 0.2))
    fit = read(table, trend)
    assert default_levels(fit) == ["conditional", "on_study"]
    assert "on_study" in oc.compare_levels(fit).index
    assert oc.check(fit).table.query("not decides").level.tolist() == ["on_study"]
    assert default_levels(read(by_chance, trend)) == ["conditional", "marginal"]
    assert default_levels(read(by_chance, trend, dropout=True)) == ["conditional", "on_study"]

    ignored = read(table, trend, dropout=False)
    assert default_levels(ignored) == ["conditional", "marginal"]
    np.testing.assert_array_equal(computed(ignored, "on_study"), computed(fit, "marginal"))


@pytest.mark.parametrize("jitter", [0, 1])
def test_nobody_leaves_a_complete_trial(jitter):
    table = simulated(schedule(jitter=jitter), trend)
    assert read(table, trend).dropout is None


def test_an_arm_with_a_shorter_schedule_does_not_leave_early():
    table = simulated(schedule(), lambda r: 3 * r.arm).query("arm == 0 or visit < 2")
    assert read(table, lambda v: 3 * v.arm).dropout is None


def test_rows_labels_and_dates_change_nothing():
    table = trial(150)
    expected = computed(read(table, lambda v: v.arm * 1.0), "on_study")
    entry = pd.Timestamp("2020-01-01") + pd.to_timedelta(table.patient * 3, "D")
    other = table.assign(
        t=entry + pd.to_timedelta(table.t, "D"), arm=table.arm.map({0: "z", 1: "a"})
    )
    other = other.sample(frac=1, random_state=0)
    fit = read(other, lambda v: (v.arm == "a") * 1.0)
    np.testing.assert_allclose(computed(fit, "on_study"), expected[other.index], atol=1e-6)


def test_cells_by_who_left_are_refused():
    table = trial(200).assign(completer=lambda t: t.groupby("patient").visit.transform("max") == 3)
    for name in "completer", "left":
        with pytest.raises(oc.OrdcheckError, match="tells who left"):
            oc.residual_summary(read(table, trend), name)


def test_numbers_on_study():
    table = trial(200)
    seen = table.drop(table.query("visit == 1 and not left").index[::3])  # missed, but not gone
    summary = oc.residual_summary(read(seen, trend), ["arm", "t"])
    np.testing.assert_array_equal(summary["n_on_study"], pd.crosstab(table.arm, table.t))


def log_odds(b, y):
    return -2.2 + 0.8 * b + 0.5 * y


def joint_model(table, at_risk=None, hazard=log_odds, shift=trend):
    at_risk = table.query("visit < 3") if at_risk is None else at_risk
    with pm.Model(coords={"patient": range(table.patient.max() + 1)}) as model:
        b = pm.Normal("b", 0, pm.HalfNormal("sd"), dims="patient")
        eta = b[table.patient.to_numpy()] + shift(table).to_numpy()
        pm.OrderedLogistic("y", eta, pm.Normal("cuts", shape=2), observed=table.y, compute_p=False)
        own = hazard(b[at_risk.patient.to_numpy()], at_risk.y.to_numpy()) * pm.Normal("one")
        pm.Bernoulli("gone", logit_p=own, observed=at_risk.left)
    return model


def from_graph(model, table, draws=2, values=None, **keywords):
    idata = trace(model, (1, draws), cuts=h.CUTS, sd=h.SD, **values or {})
    return oc.from_pymc(idata, model, data=table, time="t", **{"response": "y"} | keywords)


def assert_joint(fit, table, hazard=log_odds, shift=trend):
    for level in "on_study", "sequential":

        def truth(rows, level=level):
            histories = Histories.of(rows, shift)
            staying = expit(-hazard(h.SD * h.Z[:, None, None], histories.y))
            return histories.on_study(staying, sees_responses=level == "sequential")

        assert_subjects(computed(fit, level), table, truth, 1e-3, [0, 1, *stayers(table)])


LAYOUTS = {
    "all visits": lambda table: table,
    "at risk": lambda table: table.query("visit < 3"),
    "sorted again": lambda table: table.query("visit < 3").sort_values(["patient", "t"]),
    "by time": lambda table: table.query("visit < 3").sort_values(["t", "patient"]),
    "subjects in any order": lambda table: table.query("visit < 3").sort_values("t", kind="stable"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("named", [True, False], ids=["named", "found"])
def test_the_models_own_hazard(layout, named):
    table = trial(60).sample(frac=1, random_state=0)
    model = joint_model(table, LAYOUTS[layout](table))
    fit = from_graph(model, table, **{"dropout": "gone", "response": None} if named else {})
    assert_joint(fit, table)
    assert "by the model's gone" in repr(fit)
    assert oc.check(fit).level == "sequential"


def test_a_joint_markov_model_and_its_new_subjects():
    def shift(r):
        return 0.7 * r.previous

    table, new = trial(80, shift=shift), trial(12, shift=shift, jitter=1)
    fit = pickle.loads(pickle.dumps(from_graph(joint_model(table, shift=shift), table)))
    assert_joint(fit, table, shift=shift)
    assert_joint(fit.with_data(new), new, shift=shift)


def test_an_effect_that_only_the_hazard_has():
    table = trial(60)
    at_risk, chol = table.query("visit < 3"), np.array([[h.SD, 0], [0.9, 0.7]])
    with pm.Model(coords={"patient": range(60), "part": range(2)}) as model:
        b = pm.MvNormal(
            "b", np.zeros(2), chol=chol * pm.HalfNormal("scale"), dims=("patient", "part")
        )
        pm.OrderedLogistic(
            "y", b[table.patient.values, 0], h.CUTS, observed=table.y, compute_p=False
        )
        pm.Bernoulli("gone", logit_p=b[at_risk.patient.values, 1] - 1, observed=at_risk.left)
    z, weights = product_grid(*[np.linspace(-6, 6, 25)] * 2)
    own, other = chol @ z[..., 0]

    def truth(rows):
        histories = Histories.of(rows, lambda r: 0 * r.t, own[:, None], weights)
        return histories.on_study(expit(1 - other)[:, None, None])

    fit = oc.from_pymc(trace(model), model, data=table, time="t", dropout="gone")
    assert_subjects(computed(fit, "on_study"), table, truth, 1e-3, stayers(table))


def replicated_shares(fit, table, subjects):
    """Return the share of each history among the replicates of some subjects with one design."""
    y = groups_of(oc.to_arviz(fit, random_seed=0))["posterior_predictive"]["y"].to_numpy()[0]
    y = y[:, table.patient.isin(subjects)].reshape(len(y) * len(subjects), -1)
    return np.bincount(y @ 3 ** np.arange(y.shape[1])[::-1], minlength=3 ** y.shape[1]), len(y)


@pytest.mark.parametrize("with_occasions", [False, True], ids=["Markov", "occasions"])
def test_replicates_are_subjects_who_stayed_and_left_as_the_real_ones(with_occasions):
    def shift(r):
        return 0 * r.t if with_occasions else 0.7 * r.previous

    table = trial(150, shift=shift)
    at_risk, occasion = table.query("visit < 3"), (2 * table.patient + (table.visit > 1)).to_numpy()
    with pm.Model(coords={"patient": range(150), "period": range(300)}) as model:
        b = pm.Normal("b", 0, pm.HalfNormal("sd"), dims="patient")
        eta = b[table.patient.values] + shift(table).values
        if with_occasions:
            eta += pm.Normal("kappa", 0, pm.HalfNormal("iov"), dims="period")[occasion]
        pm.OrderedLogistic("y", eta, pm.Normal("cuts", shape=2), observed=table.y, compute_p=False)
        odds = log_odds(b[at_risk.patient.values], at_risk.y.values)
        pm.Bernoulli("gone", logit_p=odds, observed=at_risk.left)
    fit = from_graph(model, table, draws=1000, subject="patient")

    leavers = table.query("left and visit == 2").patient
    counts, size = replicated_shares(fit, table, leavers)
    z, weights = product_grid(*[np.linspace(-5.5, 5.5, 17)] * 3)
    effects = h.SD * z[0] + with_occasions * np.hstack(z[[1, 1, 2]])
    histories = Histories.of(table[table.patient == leavers.iloc[0]], shift, effects, weights)
    chance = expit(log_odds(h.SD * z[0][..., None], histories.y))
    mass = (histories.joint * (1 - chance[..., :2]).prod(axis=-1) * chance[..., 2]).sum(axis=0)
    expected = size * mass / mass.sum()
    assert np.abs((counts - expected) / np.sqrt(expected)).max() < 4


def test_replicates_under_an_estimated_hazard_end_like_the_real_subjects():
    table = trial(3000, CHANCES / 2, visits=3, items=2, jitter=1)
    exported = oc.to_arviz(read(table, trend, draws=20), random_seed=0)
    y = groups_of(exported)["posterior_predictive"]["y"].to_numpy()[0]
    groups = table.assign(replicate=y.mean(axis=0)).groupby("left")[["y", "replicate"]].mean()
    assert groups.y.diff().iloc[-1] > 0.4
    np.testing.assert_allclose(groups.replicate, groups.y, atol=0.04)


def with_endpoint(table, per_subject):
    with pm.Model(coords={"patient": range(table.patient.max() + 1)}) as model:
        b = pm.Normal("b", 0, pm.HalfNormal("sd"), dims="patient")
        own = b[table.patient.to_numpy()]
        pm.OrderedLogistic("y", own, pm.Normal("cuts", shape=2), observed=table.y, compute_p=False)
        if per_subject:
            pm.Exponential("event", pm.math.exp(b), observed=table.groupby("patient").t.max() + 0.3)
        else:
            pm.Normal("concentration", own, observed=np.cos(table.index))
    return model


def test_a_time_to_an_event_leaves_only_the_conditional_level_valid():
    table = trial(100)
    model = with_endpoint(table, per_subject=True)
    fit = from_graph(model, table)
    assert "sharing the effects     event" in repr(fit)
    assert oc.check(fit).level == oc.residual_summary(fit, "t").level == "conditional"
    with pytest.raises(oc.OrdcheckError, match=r"'event' shares.*dropout=True"):
        computed(fit, "on_study")
    stated = from_graph(model, table, dropout=True)
    assert (oc.check(stated).level, default_levels(stated)[1]) == ("sequential", "on_study")


def test_concentrations_move_the_verdict_only_if_records_are_missing():
    complete, table = simulated(schedule(), trend), trial(100)
    assert oc.check(from_graph(with_endpoint(complete, False), complete)).level == "sequential"
    fit = from_graph(with_endpoint(table, False), table)
    assert (oc.check(fit).level, default_levels(fit)[1]) == ("conditional", "on_study")


def test_a_hazard_made_from_more_than_the_last_response_has_no_on_study_level():
    table = trial(300)
    at_risk = table.query("visit < 3")
    change = at_risk.assign(y=(at_risk.y - at_risk.previous) * (at_risk.visit > 0))
    fit = from_graph(joint_model(table, change), table)
    assert "not from the last one alone" in fit.refusal("on_study")
    assert default_levels(fit) == ["conditional", "sequential"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"dropout": "lost"}, "not an observed Bernoulli variable.*'gone'"),
        ({"dropout": 0.2}, "must be True, False or a variable's name"),
        ({"dropout": "gone"}, "do not match the records"),
    ],
)
def test_a_wrong_dropout_keyword(keywords, message):
    table = trial(40)
    model = joint_model(table, table.query("visit < 3").assign(left=lambda t: ~t.left))
    with pytest.raises(oc.OrdcheckError, match=message):
        from_graph(model, table, **keywords)


def test_only_a_graph_has_a_variable_to_name():
    with pytest.raises(oc.OrdcheckError, match="only from_pymc"):
        read(trial(40), trend, dropout="left")


def test_thinning_and_dask_leave_each_draw_as_it_is():
    table = trial(100)
    fit = read(table, trend, draws=8)
    whole = oc.cumulative_probabilities(fit, level="on_study")
    assert_same(oc.cumulative_probabilities(fit, level="on_study", num_samples=4), whole[:, ::2])
    assert float(whole.std("draw").max()) > 0.005  # the hazard's own uncertainty
