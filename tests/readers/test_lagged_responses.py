"""With the previous response as a predictor, the marginal level is right or refused by name."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from support import histories
from support.handmade import read_intercept
from support.posterior import edited, trace_of
from support.small import CUTS, Z, assert_marginal, averaged, visits, with_covariate
from support.specimen import BambiSpecimen, cutpoints, probabilities
from support.trial import Trial
from support.zoo import lagged
from support.zoo.formulas import graded
from support.zoo.lagged import CODINGS, SHUFFLED, SORTED, Markov, previous_response
from support.zoo.parts import intercepts, logit_specimen, observe

import ordcheck as oc


def assert_summed(specimen, fit):
    for level in "conditional", "marginal":
        specimen.verify(level, fit)


def assert_refused(specimen, fit):
    specimen.verify("conditional", fit)
    for level in "marginal", "held_out":
        with pytest.raises(
            oc.OrdcheckError, match=f"{level} level is refused.*earlier responses.*with time="
        ):
            probabilities(fit, level)


@pytest.mark.parametrize("container", [True, False], ids=["pm.Data", "constant"])
@pytest.mark.parametrize("coding", CODINGS)
def test_codings_with_shuffled_rows(coding, container):
    specimen = lagged.coded(coding, SHUFFLED, container=container)
    assert_summed(specimen, specimen.read(data=SHUFFLED.table(), time="t"))


@pytest.mark.parametrize(
    "make",
    [lagged.coefficient_per_state, lagged.shifted_in_the_graph, lagged.folded_into_a_design_matrix],
)
def test_other_routes_into_the_graph(make):
    specimen = make(SHUFFLED)
    assert_summed(specimen, specimen.read(data=SHUFFLED.table(), time="t"))


def test_sorted_rows_without_time():
    specimen = lagged.coded("score", SORTED, container=False)
    assert_refused(specimen, specimen.read())


def test_shuffled_rows_whose_time_is_an_input_but_not_named():
    specimen = lagged.folded_into_a_design_matrix(SHUFFLED)
    assert_refused(specimen, specimen.read(data=SHUFFLED.table()))


def test_wide_response():
    d = Trial([5] * 10, shuffle=False)
    y = d.y.reshape(10, 5)
    with d.model(visit=range(5)) as model:
        eta = intercepts()[:, None] + pm.Normal("carry") * np.pad(y[:, :-1], [(0, 0), (1, 0)])
        pm.OrderedLogistic("y", eta, cutpoints(), observed=y, dims=("patient", "visit"))
    specimen = Markov(d, model, lambda p, lag: p.carry * np.maximum(lag, 0), {"carry": 0.9})
    assert_refused(specimen, specimen.fit)
    assert_summed(specimen, specimen.read(time="visit"))


def test_from_arviz():
    specimen = lagged.coded("score_from_one", SHUFFLED, container=False)
    fit = read_intercept(
        edited(specimen.idata, posterior=lambda group: group.drop_vars("y_probs")),
        SHUFFLED.table(before=previous_response(SHUFFLED) + 1),
        predictor=lambda v: v.frailty + v.carry.isel(carry_dim_0=0) * v.before,
        random_effects={"frailty": "omega"},
        cutpoints="cuts",
        time="t",
    )
    assert_summed(specimen, fit)


@pytest.mark.parametrize(
    ("term", "carried"),
    [
        ("before", lambda p, lag: p.before * lag),
        ("C(before)", lambda p, lag: np.r_[0, p["C(before)"]][lag + 1]),
    ],
)
def test_from_bambi(term, carried):
    def as_markov_names_it(posterior):
        names = {"1|patient": "frailty", "1|patient_sigma": "omega", "threshold": "cuts"}
        return posterior.rename(names).sel(patient__factor_dim=SHUFFLED.labels)

    table = graded(SHUFFLED, before=previous_response(SHUFFLED))
    model = bmb.Model(f"y ~ {term} + (1|patient)", table, family="cumulative")
    fitted = BambiSpecimen(model, None)
    specimen = Markov(SHUFFLED, fitted.graph, carried)
    specimen.idata = edited(fitted.idata, posterior=as_markov_names_it)
    assert_summed(specimen, fitted.read(time="t"))


@pytest.mark.parametrize(
    "covariate",
    [
        pytest.param(np.random.default_rng(2).integers(4, size=SHUFFLED.n), id="another score"),
        pytest.param(SHUFFLED.who % 4, id="baseline score"),
        pytest.param(SHUFFLED.visit == 0, id="first visit"),
        pytest.param(SHUFFLED.x, id="continuous"),
    ],
)
def test_other_covariates_are_not_mistaken_for_a_lag(covariate):
    d, x = SHUFFLED, covariate.astype(float)
    with d.model() as model:
        observe(intercepts()[d.who] + pm.Normal("slope") * pm.Data("score", x, dims="row"), d.y)
    specimen = logit_specimen(model, lambda p, b: b.normal("frailty", d.who, p.omega) + p.slope * x)
    specimen.verify("marginal", specimen.read(data=d.table(), time="t"))


def persistent_responses(items):
    """Return 60 subjects' records at six visits, with large differences between subjects."""
    rng = np.random.default_rng(0)
    who, visit, item = np.indices((60, 6, items)).reshape(3, -1)
    y = np.digitize(rng.normal(0, 2, 60)[who] + rng.logistic(size=len(who)), [-1.5, 0, 1.5])
    return pd.DataFrame({"who": who, "t": visit, "item": item, "y": y})


def is_taken_for_lagged(table):
    with pm.Model(coords={"patient": range(60), "row": range(len(table))}) as model:
        eta = intercepts()[table.who.to_numpy()] + pm.Normal("slope") * table.x.to_numpy(float)
        observe(eta, table.y.to_numpy())
    return bool(oc.from_pymc(trace_of(model), model, data=table, time="t").design.lagged)


@pytest.mark.parametrize(("items", "kept"), [(3, 1.0), (3, 0.9), (1, 0.5)])
def test_lags_among_tied_records_and_missed_visits(items, kept):
    table = persistent_responses(items)
    table["x"] = table.groupby(["who", "item"]).y.shift(fill_value=0)
    table = table.sample(frac=kept, random_state=0)
    assert is_taken_for_lagged(table)
    assert not is_taken_for_lagged(table.assign(x=np.minimum(table.t, table.who % 3) + table.item))


def test_baseline_response_times_time():
    table = persistent_responses(1)
    assert is_taken_for_lagged(table.assign(x=table.groupby("who").y.transform("first") * table.t))


def test_an_item_that_is_much_harder_is_not_a_lag():
    table = persistent_responses(2)
    noise = np.random.default_rng(1).logistic(size=len(table))
    y = np.digitize(4 * table.item - 2 + noise, [-1.5, 0, 1.5])
    assert not is_taken_for_lagged(table.assign(x=table.item, y=y))


def driven(rule, effect=0.5, run_in=0, size=100, seed=1):
    """Return a table whose `x` is `rule(earlier responses, last x, visit)`, without its run-in."""
    rng = np.random.default_rng(seed)
    b, y, x = rng.normal(0, 1.5, size), np.zeros((size, 0), int), np.zeros((size, 1))
    for j in range(6 + run_in):
        x = np.column_stack([x, rule(y, x[:, -1], j) + np.zeros(size)])
        y = np.column_stack([y, np.digitize(b + effect * x[:, -1] + rng.logistic(size=size), CUTS)])
    return visits(size, range(6)).assign(x=x[:, 1 + run_in :].ravel(), y=y[:, run_in:].ravel())


SUMMARIES = {
    "exponential average": lambda y, x, j: (x + y[:, -1]) / 2 if j else 0,
    "mean": lambda y, x, j: y.mean(axis=1) if j else 0,
    "three visits back": lambda y, x, j: y[:, -3] if j > 2 else 0,
    "titrated dose": lambda y, x, j: (x + np.sign(1.5 - y[:, -1])).clip(0, 3) if j else 1,
}


@pytest.mark.parametrize("run_in", [0, 2])
@pytest.mark.parametrize("name", SUMMARIES)
def test_summaries_of_the_history_are_found_and_remembered(name, run_in):
    table = driven(SUMMARIES[name], run_in=run_in)
    fit = with_covariate(table, table.x)
    assert fit.design.lagged == ("x",)
    for own in fit, fit.with_data(table[3:5]):
        with pytest.raises(oc.OrdcheckError, match=r"predict x.*lagged=\[\]"):
            probabilities(own, "marginal")


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("effect", [3, 8])
def test_a_crossover_with_a_strong_effect_is_no_lag(effect, seed):
    table = driven(lambda y, x, j: (np.arange(100) + j) % 3 - 1, effect, seed=seed)
    fit = with_covariate(table, table.x)
    assert_marginal(fit, averaged(Z[:, None] + table.x.to_numpy() / 2))


def test_an_item_index_in_six_rows_is_no_lag():
    table = pd.DataFrame(
        {"patient": [0, 0, 1, 1, 2, 2], "week": 0, "x": [0, 1] * 3, "y": [0, 3] * 3}
    )
    assert with_covariate(table, table.x).design.lagged == ()


def test_the_keyword_overrides_the_test_both_ways():
    table = driven(SUMMARIES["mean"]).assign(noise=np.random.default_rng(0).normal(size=600))
    assert_marginal(
        with_covariate(table, table.x, lagged=[]), averaged(Z[:, None] + table.x.to_numpy() / 2)
    )
    for fit in (
        with_covariate(table, table.noise, lagged=["noise"]),
        with_covariate(table, table.noise, container="earlier", lagged=["earlier"]),
    ):
        assert "(as stated)" in repr(fit)
        with pytest.raises(oc.OrdcheckError, match="is lagged"):
            probabilities(fit, "held_out")


def test_a_lag_in_the_last_arm_of_a_long_sorted_table():
    table = driven(lambda y, x, j: y[:, -1] * (np.arange(1200) >= 900) if j else 0, size=1200)
    assert with_covariate(table, table.x).design.lagged == ("x",)


def test_the_interaction_of_a_state_that_is_seen_once_keeps_its_covariate():
    table = histories.simulated(histories.schedule(60), lambda r: r.previous)
    table = histories.with_lags(table.assign(y=np.where(table.index == 5, 2, table.y.clip(0, 1))))
    table = table.query("visit > 0").assign(y=lambda t: pd.Categorical(t.y, ordered=True))
    model = bmb.Model("y ~ C(previous) * t + (1|patient)", table, family="cumulative")
    fit = BambiSpecimen(model, None).read(time="t")
    tables = [fit.markov.inputs[x.leaf] for x in fit.design.inputs if x.sources[0].columns[1:]]
    later = (table.visit > 1).to_numpy()
    for own in tables:  # each differs between the states by the time
        np.testing.assert_allclose(np.ptp(own[later], axis=1), table.t[later])
    assert len(tables) == 2
