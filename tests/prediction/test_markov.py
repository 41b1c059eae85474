"""Levels that sum over histories, against a list of every history."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from support import histories as h
from support import truth as links
from support.histories import Histories, assert_subjects, computed, read, schedule, simulated
from support.posterior import groups_of
from support.quadrature import product_grid
from support.small import trace

import ordcheck as oc

STEPS = np.array([-1.0, 0.2, 1.4, 0.0])  # the last is for a first visit

# Each is the one column that the model is given, ready made.
FUNCTIONS = {
    "recoding": lambda r: STEPS[r.previous],
    "threshold": lambda r: 1.2 * (r.previous == 2),
    "in one arm": lambda r: STEPS[r.previous] * r.arm,
    "times the gap": lambda r: (r.previous == 1) * r.gap,
    "fading exponentially": lambda r: STEPS[r.previous] * np.exp(-r.gap / 1.7),
    "over the root of the gap": lambda r: (r.previous == 0) / np.sqrt(r.gap),
    "plus the time": lambda r: STEPS[r.previous] + r.t / 4,
    "any function by visit": lambda r: np.cos(r.visit * (r.previous + 2.0)),
    "first response": lambda r: STEPS[r["first"]],
    "first response times time": lambda r: r["first"] * r.t / 4,
}


def fit_of(table, shift, **keywords):
    table = table.assign(x=shift(table)).drop(columns=["previous", "first"])
    return read(table, lambda v: v.x, **keywords)


def assert_levels(fit, table, shift, **keywords):
    for level, atol in ("marginal", 1e-4), ("held_out", 1e-3):

        def truth(rows, level=level):
            return getattr(Histories.of(rows, shift, **keywords), level)()

        assert_subjects(computed(fit, level), table, truth, atol)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_of_one_response_at_irregular_times(name):
    table = simulated(schedule(150, jitter=1), FUNCTIONS[name]).sample(frac=1, random_state=0)
    assert_levels(fit_of(table, FUNCTIONS[name]), table, FUNCTIONS[name])


def test_the_first_and_the_previous_response_together():
    def shift(r):
        return 0.8 * r.previous - 0.6 * r["first"]

    table = simulated(schedule(), shift)
    assert_levels(read(table, shift), table, shift)


def test_each_item_has_its_own_chain():
    def shift(r):
        return r.previous * (1 - 1.5 * r["item"])

    table = simulated(schedule(60, 3, items=2), shift).sample(frac=1, random_state=0)
    assert_levels(read(table, shift), table, shift)


def test_a_baseline_outside_the_records_is_a_covariate():
    def shift(r):
        return np.where(r.previous == h.NONE, r.baseline, r.previous)

    table = simulated(schedule().assign(baseline=lambda t: t.patient % 3), shift)
    assert_levels(fit_of(table.drop(columns="baseline"), lambda r: shift(table)), table, shift)


def test_a_model_without_effects():
    table = simulated(schedule(), lambda r: r.previous)
    fit = oc.from_arviz(
        h.draws_of(cutpoints=("cut", h.CUTS)),
        data=table,
        response="y",
        subject="patient",
        time="t",
        predictor=lambda v: 1.0 * v.previous,
        random_effects={},
    )
    assert_levels(fit, table, lambda r: r.previous, effects=np.zeros((1, 1)), weights=np.ones(1))


def graph(table, predictor, **coords):
    with pm.Model(coords={"patient": range(table.patient.max() + 1)} | coords) as model:
        b = pm.Normal("b", 0, pm.HalfNormal("sd"), dims="patient")[table.patient.to_numpy()]
        eta, cuts = predictor(b), pm.Normal("cuts", shape=2)
        pm.OrderedLogistic("y", eta, cuts, observed=table.y, compute_p=False)
    return model


def from_graph(model, table, values=None, **keywords):
    idata = trace(model, **{"cuts": h.CUTS, "sd": h.SD} | (values or {}))
    return oc.from_pymc(idata, model, data=table, time="t", subject="patient", **keywords)


def test_effects_that_are_redrawn_at_each_occasion():
    table = simulated(schedule(40), lambda r: r.previous)
    occasion = (2 * table.patient + table.visit // 2).to_numpy()

    def predictor(b):
        return (
            b
            + pm.Normal("kappa", 0, pm.HalfNormal("iov"), dims="period")[occasion]
            + table.previous.values
        )

    fit = from_graph(graph(table, predictor, period=range(80)), table, {"iov": 0.8})
    z, weights = product_grid(*[np.linspace(-5.5, 5.5, 17)] * 3)
    effects = h.SD * z[0] + 0.8 * np.hstack(z[[1, 1, 2, 2]])
    assert_levels(fit, table, lambda r: r.previous, effects=effects, weights=weights)


def test_cutpoints_by_previous_state_with_an_impossible_transition():
    rows = np.array(
        [[-0.5, np.inf], [-1.0, 1.0], [-2.0, 0.3], [-0.7, 0.9]]
    )  # none goes from 0 to 2
    rng, table = np.random.default_rng(0), schedule().assign(y=0)
    latent = rng.normal(0, h.SD, 80)[table.patient] + rng.logistic(size=len(table))
    for _ in range(4):
        table = h.with_lags(table)
        table["y"] = (latent[:, None] > rows[table.previous]).sum(axis=1)
    with pm.Model(coords={"patient": range(80)}) as model:
        b = pm.Normal("b", 0, pm.HalfNormal("sd"), dims="patient")[table.patient.to_numpy()]
        cuts = pm.Normal("cuts", shape=(4, 2))[table.previous.to_numpy()]
        pm.OrderedLogistic("y", b, cuts, observed=table.y, compute_p=False)
    fit = from_graph(model, table, {"cuts": rows.clip(max=1e3)})

    p = np.diff(h.special.expit(rows - h.SD * h.Z[:, None, None]), prepend=0, append=1)
    occupancy = [p[:, -1]]
    for _ in range(3):
        occupancy.append(np.einsum("qs,qsk->qk", occupancy[-1], p[:, :3]))
    expected = (h.WEIGHTS @ np.array(occupancy)).cumsum(axis=1)[:, :2]
    np.testing.assert_allclose(computed(fit, "marginal"), np.tile(expected, (80, 1)), atol=1e-4)
    transitions = oc.serial_dependence(fit, level="marginal", random_seed=0)
    assert transitions["transition_predicted"].sel(previous=0, category=2).max() == 0


def test_an_absorbing_state_that_ends_the_records():
    shift = FUNCTIONS["recoding"]
    table = simulated(schedule(200), shift)
    table = h.until_leaving(table, table.y == 2)
    fit, stayers = fit_of(table, shift), table.patient[table.visit == 3][:3]
    assert "absorbing               2" in repr(fit)

    def truth(rows):
        return Histories.of(rows, shift, absorbing=2)

    assert_subjects(
        computed(fit, "marginal"), table, lambda rows: truth(rows).marginal(), 1e-4, stayers
    )
    on_study = computed(fit, "on_study")
    assert_subjects(
        on_study, table, lambda rows: truth(rows).on_study(truth(rows).y < 2), 5e-3, stayers
    )


def test_replicates_feed_their_own_responses_forward():
    shift = FUNCTIONS["recoding"]
    table = simulated(schedule(100, 3), shift)
    exported = oc.to_arviz(fit_of(table, shift, draws=400), random_seed=0)
    y = groups_of(exported)["posterior_predictive"]["y"].to_numpy().reshape(-1, 3)
    shares = np.bincount(y @ [9, 3, 1], minlength=27) / len(y)
    expected = Histories.of(table[:3], shift).joint.sum(axis=0)
    assert np.abs((shares - expected) / np.sqrt(expected / len(y))).max() < 4


def test_new_subjects_need_no_lagged_column():
    shift = FUNCTIONS["fading exponentially"]
    table = simulated(schedule(jitter=1), shift)
    model = graph(table, lambda b: b + shift(table).to_numpy())
    fit = pickle.loads(pickle.dumps(from_graph(model, table.drop(columns=["previous", "first"]))))
    new = simulated(schedule(4, jitter=1.2, seed=5), shift, seed=5)
    assert_levels(fit.with_data(new.drop(columns=["previous", "first"])), new, shift)


def test_a_dummy_that_is_zero_throughout_a_new_table():
    def shift(r):
        return 1.5 * (r.previous == 2) - 1.0 * (r.previous == 0)

    table = simulated(schedule(), shift)
    dummies = [(table.previous == k).to_numpy(float) for k in (2, 0)]
    model = graph(
        table, lambda b: b + pm.Normal("up") * dummies[0] - pm.Normal("down") * dummies[1]
    )
    new = h.with_lags(schedule(4).assign(y=1))
    assert_levels(from_graph(model, table, {"up": 1.5}).with_data(new), new, shift)


def test_a_rare_states_dummy_is_not_taken_for_a_covariate():
    table = simulated(schedule(), lambda r: r.previous - 5)
    table = h.with_lags(table.assign(y=np.where(table.index == 5, 2, table.y.clip(0, 1)) + 0))
    table = h.with_lags(
        table.assign(y=np.where((table.patient % 3 == 2) & (table.visit < 2), 1, table.y))
    )

    def shift(r):
        return 1.0 * (r.previous == 1) + 3.0 * (r.previous == 2)

    own = table.assign(one=table.previous == 1, two=table.previous == 2).astype(
        {"one": int, "two": int}
    )
    assert own.two.sum() == 1
    assert_levels(read(own, lambda v: v.one + 3.0 * v.two), table, shift)


def refusal(fit):
    reasons = {fit.refusal(level) for level in ("marginal", "on_study", "held_out")}
    assert fit.refusal("sequential") is None
    (reason,) = reasons
    return reason


@pytest.mark.parametrize(
    "summary",
    [lambda y: y.cummax(), lambda y: y.shift(fill_value=0), lambda y: y.expanding().mean()],
)
def test_other_functions_of_the_history_are_refused_by_name(summary):
    table = simulated(schedule(150, 6), lambda r: 0)
    table["past"] = table.groupby("patient").previous.transform(summary)
    reason = refusal(read(table, lambda v: v.past))
    assert "predict past" in reason
    assert "no function of the previous or the first response" in reason


def test_a_recoding_is_not_guessed_after_a_response_that_nothing_follows():
    table = simulated(schedule(), lambda r: r.previous)
    table = h.with_lags(table.assign(y=table.y.where(table.visit == 3, table.y.clip(0, 1))))
    assert "after a previous response of 2" in refusal(fit_of(table, FUNCTIONS["recoding"]))


def test_a_first_response_that_predicts_itself_is_refused_unless_it_is_switched_off():
    table = simulated(schedule(), lambda r: 0)
    table["baseline"] = table.groupby("patient").y.transform("first")
    assert "that very response" in refusal(read(table, lambda v: v.baseline))
    fit = read(table, lambda v: v.baseline * v.t / 4)
    assert_levels(fit, table, FUNCTIONS["first response times time"])


def test_a_new_table_whose_lag_is_another_function_is_refused():
    table = simulated(schedule(), lambda r: r.previous)
    new = read(table, lambda v: v.previous).with_data(table.assign(previous=table["first"]))
    assert "in this table it is not a function of the previous response" in refusal(new)


@pytest.mark.parametrize("predictor", [lambda v: v.previous, lambda v: 0], ids=["Markov", "not"])
@pytest.mark.parametrize("column", ["last", "worst", "word"])
def test_cells_chosen_by_the_history_have_no_population_level(predictor, column):
    table = simulated(schedule(150, 5), lambda r: 0)
    table["worst"] = table.groupby("patient").previous.cummax()
    table["last"] = table.previous
    table["word"] = table.previous.map(pd.Series(["low", "middle", "high"]))
    fit = read(table, predictor)
    for summary in oc.residual_summary, oc.calibration, oc.serial_dependence:
        with pytest.raises(oc.OrdcheckError, match=f"by='{column}' follows from earlier"):
            summary(fit, by=column, level="marginal")
    assert oc.residual_summary(fit, column).level.values.tolist() == ["conditional", "sequential"]
    assert oc.residual_summary(fit, "arm").level.values.tolist() == ["conditional", "marginal"]


@pytest.mark.parametrize("gaps", [[1, 1, 1], [1, 2, 2]], ids=["one gap", "two gaps"])
def test_a_curve_that_the_fitted_gaps_do_not_confirm_is_not_extended(gaps):
    def with_gaps(own):
        table = schedule().assign(gap=lambda t: np.r_[1, own][t.visit])
        return simulated(table.assign(t=np.r_[0, np.cumsum(own)][table.visit]), shift)

    shift = FUNCTIONS["fading exponentially"]
    table, lags = with_gaps(gaps), ["previous", "first"]
    fit = from_graph(graph(table, lambda b: b + shift(table).to_numpy()), table.drop(columns=lags))
    with pytest.raises(oc.OrdcheckError, match="cannot be made"):
        fit.with_data(with_gaps([1, 6, 1]).drop(columns=lags))


@pytest.mark.parametrize("centre", ["first", "mean"])
def test_a_lag_centred_within_each_subject_is_refused(centre):
    table = simulated(schedule(20, 60), lambda r: 0)
    table["own"] = table.groupby("patient").y.transform(centre)
    table["x"] = (table.previous - table.own) * (table.visit > 0)
    assert "no function of" in refusal(read(table, lambda v: v.x, lagged=["x"]))


@pytest.mark.parametrize("seed", range(6))
def test_the_arm_of_a_small_trial_is_no_function_of_the_history(seed):
    def shift(r):
        return r.previous + r.arm

    weight = np.random.default_rng(seed).integers(60, 90, 24)
    table = simulated(schedule(24, 6), shift, seed).assign(weight=lambda t: weight[t.patient])
    fit = read(table, shift)
    assert (fit.design.lagged, fit.refusal("marginal")) == (("previous",), None)


@pytest.mark.parametrize("has_main_effects", [True, False])
def test_an_interaction_with_a_centred_covariate(has_main_effects):
    def terms(r):
        score = r.previous + 2
        return np.column_stack([score * r.age, score, r.age][: 1 + 2 * has_main_effects]) / 4

    age = np.random.default_rng(0).normal(size=80)
    table = simulated(schedule().assign(age=lambda t: age[t.patient]), lambda r: terms(r).sum(1))
    table["score"] = table.previous + 2
    model = graph(table, lambda b: b + terms(table) @ pm.Normal("g", shape=terms(table).shape[1]))
    assert_levels(from_graph(model, table), table, lambda r: terms(r).sum(axis=1))


def test_a_lag_that_starts_afresh_after_a_missed_visit():
    def shift(r):
        follows = r.groupby("patient").visit.diff() == 1
        return np.where(follows, STEPS[r.previous], 0.5)

    table = simulated(
        schedule(150, 5).sample(frac=0.8, random_state=0).sort_index(ignore_index=True), shift
    )
    assert_levels(
        fit_of(table.drop(columns="visit"), lambda r: shift(table)),
        table,
        shift,
    )


def test_an_unseen_pair_of_response_and_visit_is_not_guessed():
    table = simulated(schedule(200), lambda r: 0)
    table = h.with_lags(table.assign(y=np.where(table.visit == 1, table.y.clip(0, 1), table.y)))
    fit = fit_of(table, lambda r: (r.previous == 2) * np.cos(r.visit), lagged=["x"])
    assert "do not show" in refusal(fit)


@pytest.mark.parametrize(("size", "link"), [(2, "probit"), (11, "logit"), (5, "cloglog")])
def test_other_scales_and_links_over_a_long_diary(size, link):
    cdf = getattr(links, link)
    rng, cuts = np.random.default_rng(size), np.linspace(-1, 2, size - 1)
    table = h.with_lags(schedule(6, 60).assign(y=rng.integers(size, size=360)))
    fit = oc.from_arviz(
        h.draws_of(cutpoints=("cut", cuts), sd=1.0),
        data=table,
        response="y",
        subject="patient",
        time="t",
        link=link,
        predictor=lambda v: v.b + 2 * v.previous / size,
        random_effects={"b": "sd"},
        lagged=["previous"],
    )
    eta = h.Z[:, None] + 2 * np.arange(-1, size) / size
    p = np.diff(cdf(cuts - eta[..., None]), prepend=0, append=1)
    occupancy = [p[:, 0]]
    for _ in range(59):
        occupancy.append(np.einsum("qs,qsk->qk", occupancy[-1], p[:, 1:]))
    expected = (h.WEIGHTS @ np.array(occupancy)).cumsum(axis=1)[:, :-1]
    np.testing.assert_allclose(computed(fit, "marginal")[:60], expected, atol=1e-4)


def test_a_circle_is_seen_at_a_time_that_no_later_record_is_near():
    table = simulated(schedule(200, 3).assign(t=lambda own: own.visit + 1), lambda r: 0)
    table["x"] = np.where(table.visit == 0, table.y, table.previous) * table.t
    assert "that very response" in refusal(read(table, lambda v: v.x))


def test_the_baseline_of_a_very_stable_score_is_a_covariate():
    table = schedule(100, 6).assign(baseline=lambda t: t.patient % 3)
    blips = np.random.default_rng(0).random(600) < 0.03
    table = h.with_lags(table.assign(y=np.where(blips, 1, table.baseline)))
    fit = read(table, lambda v: v.previous + v.baseline, lagged=["previous"])
    assert [found.name for found in fit.design.inputs if found.is_lagged] == ["previous"]
