"""The on-study level and joint models, against a list of every history."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.special import expit
from support import histories as h
from support.histories import Histories, assert_subjects, computed, read, schedule, simulated
from support.public import assert_same
from support.quadrature import product_grid
from support.small import trace

import ordcheck as oc
from ordcheck.prediction.levels import level_of
from ordcheck.prediction.randomness import Randomness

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


@pytest.mark.parametrize("name", ["completer", "left", "end"])
@pytest.mark.parametrize("jitter", [0, 1])
def test_cells_by_who_left_are_refused(name, jitter):
    table = trial(300, jitter=jitter).assign(
        completer=lambda t: ~t.groupby("patient").left.transform("any")
    )
    table = table.sample(frac=0.95, random_state=0).assign(
        end=lambda t: t.groupby("patient").t.transform("max")
    )
    fit = read(table, trend)
    with pytest.raises(oc.OrdcheckError, match="tells who left"):
        oc.residual_summary(fit, name)
    assert oc.residual_summary(fit, "arm").sizes["arm"] == 2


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


@pytest.mark.parametrize("with_occasions", [False, True], ids=["Markov", "occasions"])
def test_each_replicated_record_is_from_a_subject_who_stayed_until_then(with_occasions):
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

    level, block = level_of(fit, "on_study"), fit.draws.block(np.arange(1000))
    relay = level.replicate(block, level.predict(block), Randomness.of(fit, 0)).subjects
    third = np.flatnonzero(table.visit == 2)
    codes = np.array([9 * y[:, third - 2] + 3 * y[:, third - 1] + y[:, third] for y in relay.y])
    counts = np.bincount(np.take_along_axis(codes, relay.turn[None, :, third], 0).ravel())

    z, weights = product_grid(*[np.linspace(-5.5, 5.5, 17)] * 3)
    effects = h.SD * z[0] + with_occasions * np.hstack(z[[1, 1, 2]])
    histories = Histories.of(table[third[0] - 2 : third[0] + 1], shift, effects, weights)
    staying = expit(-log_odds(h.SD * z[0][..., None], histories.y))
    mass = (histories.joint * staying[..., :2].prod(axis=-1)).sum(axis=0)
    expected = counts.sum() * mass / mass.sum()
    assert np.abs((counts - expected) / np.sqrt(expected)).max() < 4


def test_the_bands_of_a_pooled_cell_are_those_of_whole_trials():
    """The model's own hazard is known, so the truth is a simulation of trials with that hazard."""

    def hazard(b, y):
        return 0 * b + np.log(CHANCES / (1 - CHANCES))[y]

    table = trial(400).assign(everyone="all")
    fit = from_graph(joint_model(table, hazard=hazard), table, draws=600, dropout="gone")
    summary = oc.residual_summary(fit, "everyone", level="on_study", ci_prob=0.9, random_seed=0)

    many = trial(40_000)
    predicted = pd.DataFrame(computed(fit, "on_study")).groupby(table.visit).first().to_numpy()
    residuals = pd.DataFrame((many.y.values[:, None] <= [0, 1]) - predicted[many.visit])
    sd = np.sqrt(400 * residuals.groupby(many.patient).sum().var().to_numpy()) / len(table)
    np.testing.assert_allclose(np.ptp(summary.band[0].values, axis=-1) / 3.29, sd, rtol=0.08)


def test_the_band_for_deaths_follows_the_model_and_not_the_data():
    table = simulated(schedule(500), lambda r: -2.0)
    table = h.until_leaving(table, table.y == 2)
    wrong = read(table, lambda v: -0.5, draws=400)
    summary = oc.residual_summary(wrong, "t", kind="category", level="on_study", ci_prob=0.9)
    first = summary.sel(category=2).isel(t=0)
    p = float(first.predicted.mean())
    np.testing.assert_allclose(
        first.band, np.array([-1.645, 1.645]) * np.sqrt(p * (1 - p) / 500), rtol=0.2
    )


def test_replicates_do_not_depend_on_the_blocks_of_draws():
    fit = read(trial(60, jitter=1), trend, draws=6)
    level, random = level_of(fit, "on_study"), Randomness.of(fit, 0)
    whole, part = (fit.draws.block(ids) for ids in (np.arange(6), np.array([4])))
    y = [level.replicate(block, level.predict(block), random).y for block in (whole, part)]
    np.testing.assert_array_equal(y[0][4], y[1][0])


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
    model = joint_model(
        table, table.query("visit < 3").assign(left=lambda t: t.left.to_numpy()[::-1])
    )
    with pytest.raises(oc.OrdcheckError, match=message):
        from_graph(model, table, **keywords)


def test_only_a_graph_has_a_variable_to_name():
    with pytest.raises(oc.OrdcheckError, match="only from_pymc"):
        read(trial(40), trend, dropout="left")


def test_thinning_leaves_each_draw_as_it_is():
    table = trial(100)
    fit = read(table, trend, draws=8)
    whole = oc.cumulative_probabilities(fit, level="on_study")
    assert_same(oc.cumulative_probabilities(fit, level="on_study", num_samples=4), whole[:, ::2])
    assert float(whole.std("draw").max()) > 0.005  # the hazard's own uncertainty


def test_numbers_on_study_count_only_those_who_have_entered():
    table = trial(200).assign(t=lambda own: own.visit + own.patient % 3)
    summary = oc.residual_summary(read(table, trend), "t")
    np.testing.assert_array_equal(summary["n_on_study"], table.groupby("t").size())


def test_a_variable_for_staying_is_read_as_its_complement():
    table = trial(60)
    at_risk = table.query("visit < 3").assign(left=lambda t: ~t.left)
    model = joint_model(table, at_risk, lambda b, y: -log_odds(b, y))
    assert_joint(from_graph(model, table, response=None), table)


@pytest.mark.parametrize("has_rows_at_death", [True, False])
def test_a_hazard_for_the_living_beside_an_absorbing_state(has_rows_at_death):
    table = trial(200, np.array([0.1, 0.1, 1.0]))
    at_risk = table.query("visit < 3").assign(left=lambda t: t.left & (t.y < 2))
    model = joint_model(
        table, at_risk if has_rows_at_death else at_risk.query("y < 2"), lambda b, y: b - 2
    )

    def truth(rows):
        histories = Histories.of(rows, trend)
        return histories.on_study(expit(2 - h.SD * h.Z[:, None, None]) * (histories.y < 2))

    assert_subjects(
        computed(from_graph(model, table), "on_study"), table, truth, 1e-3, stayers(table)
    )


def assert_only_conditional(fit, endpoint):
    assert f"perhaps through {endpoint}" in repr(fit)
    assert oc.check(fit).level == oc.residual_summary(fit, "t").level == "conditional"


def test_a_hazard_that_explains_only_some_of_the_leaving_is_not_trusted():
    table = trial(200)
    at_risk = table.query("visit < 3")
    died = at_risk.left & (at_risk.patient % 3 == 0)
    with joint_model(table, at_risk.assign(left=at_risk.left & ~died)) as model:
        pm.Bernoulli("died", logit_p=model["b"][at_risk.patient.values], observed=died)
    assert_only_conditional(from_graph(model, table), "died")


@pytest.mark.parametrize("with_response", [0, 1])
def test_a_hazard_that_reads_another_endpoint_is_not_trusted(with_response):
    table = trial(100).assign(level=lambda t: np.cos(t.index))
    at_risk = table.query("visit < 3")
    with joint_model(
        table, hazard=lambda b, y: 0 * b + at_risk.level.values * y**with_response
    ) as model:
        pm.Normal("concentration", model["b"][table.patient.values], observed=table.level)
    assert_only_conditional(from_graph(model, table, dropout="gone"), "concentration")


def test_a_table_may_keep_the_rows_that_have_no_response():
    table = trial(60)
    planned = schedule(60).merge(table[["patient", "t", "y"]], how="left")
    assert_joint(from_graph(joint_model(table), planned), table)


@pytest.mark.parametrize("seed", range(6))
def test_random_joint_markov_models_at_every_level(seed):
    rng = np.random.default_rng(seed)
    steps, (a, by_effect, by_response) = rng.normal(0, 1.5, 4), rng.normal([-2, 0, 0], 0.7)
    design = {"visits": 4, "jitter": rng.choice([0, 1]), "seed": seed}

    def shift(r):
        return steps[r.previous] * np.exp(-r.gap / 3)

    def hazard(b, y):
        return a + by_effect * b + by_response * y

    table = trial(200, shift=shift, **design).sample(frac=1, random_state=seed)
    fit = from_graph(joint_model(table, hazard=hazard, shift=shift), table)
    assert_joint(fit, table, hazard, shift)
    for level, atol in ("marginal", 1e-4), ("held_out", 1e-3):

        def truth(rows, level=level):
            return getattr(Histories.of(rows, shift), level)()

        assert_subjects(computed(fit, level), table, truth, atol)


def test_the_band_of_a_rare_category_holds_a_count_of_zero():
    table = trial(100, shift=lambda r: -3 * r.t)
    summary = oc.residual_summary(
        read(table, lambda v: -3 * v.t, 200, dropout=True),
        ["t", "arm"],
        level="on_study",
        random_seed=0,
    )
    late = summary.isel(t=-1).mean(["chain", "draw"])
    assert (late.observed == 1).all()
    np.testing.assert_allclose(late.band, late.residual.values[..., None] + [0, 0], atol=1e-3)


def test_a_column_of_mixed_types_makes_cells():
    table = trial(200).assign(site=lambda t: np.array(["a", 1, 2.5], object)[t.patient % 3])
    assert oc.residual_summary(read(table, trend), "site").sizes["site"] == 3
