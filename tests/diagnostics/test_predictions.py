"""`predict`, against dense quadrature and lists of every history."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special
from support import histories as h
from support import small
from support.cohort import draws_of

import ordcheck as oc

EC50 = np.exp(0.8 * np.cos(np.arange(30.0)))


@pytest.fixture(scope="module")
def emax():
    """eta = 3 dose / (dose + EC50) + week / 2, with a log-normal EC50."""
    table = small.visits().assign(dose=lambda t: np.array([0, 1, 4])[t.patient % 3])
    with pm.Model(coords={"patient": range(30)}) as model:
        dose, week = pm.Data("dose", table.dose), pm.Data("week", table.week)
        ec50 = pm.LogNormal("ec50", 0, pm.HalfNormal("omega"), dims="patient")[table.patient.values]
        small.respond(pm.Normal("emax") * dose / (dose + ec50) + week / 2, table.y)
    idata = small.trace(model, emax=3, omega=0.8, ec50=EC50)
    return table, oc.from_pymc(idata, model, data=table, time="week")


def eta(rows, ec50):
    dose = rows.dose.to_numpy()
    return 3 * dose / (dose + np.reshape(ec50, (-1, 1))) + rows.week.to_numpy() / 2


def first(result, name="cumulative"):
    return result[name].isel(chain=0, draw=0).to_numpy()


GRID = pd.DataFrame({"dose": [0, 0.5, 2.5, 30], "week": [0.0, 1.5, 3, 7]}, index=[9, 7, 5, 3])


def test_the_population_and_the_typical_subject_side_by_side(emax):
    result = oc.predict(emax[1], GRID, level=["marginal", "typical"])
    population = small.averaged(eta(GRID, np.exp(0.8 * small.Z)))
    assert_allclose(first(result), [population, small.averaged(eta(GRID, 1), [1])], atol=1e-4)
    p = np.diff(population, prepend=0, append=1)
    assert_allclose(first(result, "probability")[0], p, atol=1e-4)
    assert_allclose(first(result, "mean_score")[0], p @ np.arange(4), atol=3e-4)
    assert result.dose.to_numpy().tolist() == GRID.dose.tolist()


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.floats(0, 50), st.floats(0, 9)), min_size=1, max_size=5))
def test_any_rows_differ_from_a_reference_as_the_truth_does(emax, values):
    rows = pd.DataFrame(values, columns=["dose", "week"])
    own, placebo = (
        small.averaged(eta(x, np.exp(0.8 * small.Z))) for x in (rows, rows.assign(dose=0.0))
    )
    assert_allclose(
        first(oc.predict(emax[1], rows, reference={"dose": 0})), own - placebo, atol=2e-4
    )


def test_a_fitted_subject_keeps_its_effects_and_its_dose(emax):
    rows = pd.DataFrame({"patient": [4, 17, 4], "week": [0.5, 9, 6]})
    truth = eta(rows.assign(dose=[1, 4, 1]), EC50[rows.patient]).diagonal()
    result = oc.predict(emax[1], rows, level="conditional")
    assert_allclose(first(result), special.expit(small.CUTS - truth[:, None]), atol=1e-9)


def given_responses(rows, seen):
    """Return the rows' P(Y <= k) for a subject whose responses `seen` are known."""
    ec50, ends = np.exp(0.8 * small.Z), np.r_[-np.inf, small.CUTS, np.inf]
    y, x = seen.y.to_numpy(int), eta(seen, ec50)
    weights = small.WEIGHTS * (special.expit(ends[y + 1] - x) - special.expit(ends[y] - x)).prod(1)
    return small.averaged(eta(rows, ec50), weights / weights.sum())


def test_a_forecast_uses_the_responses_in_the_table_and_skips_the_missing(emax):
    rows = pd.DataFrame({"patient": "new", "week": range(5), "dose": 2, "y": [3, None, 3, None, 0]})
    truth = [given_responses(rows[i : i + 1], rows[:i].dropna())[0] for i in range(5)]
    assert_allclose(first(oc.predict(emax[1], rows, level="sequential")), truth, atol=1e-3)


def test_a_fitted_subject_is_forecast_from_its_own_records(emax):
    table, fit = emax
    rows = pd.DataFrame({"patient": 5, "week": [6, 8], "dose": [4, 1]})
    truth = given_responses(rows, table[table.patient == 5])
    assert_allclose(first(oc.predict(fit, rows, level="sequential")), truth, atol=1e-3)


@pytest.mark.parametrize("level", ["marginal", "conditional", "sequential"])
def test_the_fitted_table_gets_its_own_levels(emax, markov, level):
    for table, fit in emax, markov:
        expected = oc.cumulative_probabilities(fit, level=level)
        assert_allclose(oc.predict(fit, table, level=level)["cumulative"], expected, atol=2e-3)


def test_whole_numbers_and_text_in_a_formula_of_xarray():
    table = small.visits().assign(site=lambda t: np.array(["b", "a", "c"])[t.patient % 3])
    idata = draws_of(
        {"site": ["a", "b", "c"]},
        (1, 2),
        cutpoints=("cut", small.CUTS),
        sd=1.5,
        shift=("site", [0, 1, -2]),
        b=("patient", np.zeros(30)),
    )
    fit = oc.from_arviz(
        idata,
        data=table,
        response="y",
        subject="patient",
        predictor=lambda v: v.b + v.shift.sel(site=v.site) + v.week.clip(max=2),
        random_effects={"b": "sd"},
    )
    rows = pd.DataFrame({"site": ["c", "b"], "week": [0.5, 2.5]})
    truth = small.averaged(1.5 * small.Z[:, None] + [-1.5, 3])
    assert_allclose(first(oc.predict(fit, rows)), truth, atol=1e-4)


def shift(r):
    return 0.9 * r.previous + 0.4 * r.t * r.arm


@pytest.fixture(scope="module")
def markov():
    table = h.simulated(h.schedule(), shift)[["patient", "t", "arm", "previous", "y"]]
    return table, h.read(table, shift)


def chain(rows, start, effects=None, weights=h.WEIGHTS):
    """Return every history of some rows, whose first follows the state `start`."""
    rows = rows[["t", "arm"]].assign(patient=0, item=0, y=0)

    def from_start(r):
        return shift(r.assign(previous=r.previous.where(r.previous != h.NONE, start)))

    return h.Histories.of(rows, from_start, effects, weights)


VISITS = pd.DataFrame({"patient": "new", "t": [1.0, 2, 4, 8], "arm": 1})


def test_state_occupancy_from_two_starting_states(markov):
    own = [VISITS.assign(patient=k, previous=[k, None, None, None]) for k in (0, 2)]
    rows = pd.concat(own, ignore_index=True).sample(frac=1, random_state=1)
    result = oc.predict(markov[1], rows, level=["marginal", "typical"])
    population = np.vstack([chain(VISITS, k).marginal() for k in (0, 2)])
    typical = np.vstack([chain(VISITS, k, np.zeros((1, 1)), np.ones(1)).marginal() for k in (0, 2)])
    assert_allclose(first(result), [population[rows.index], typical[rows.index]], atol=1e-4)


def test_a_first_response_is_the_starting_state(markov):
    result = first(oc.predict(markov[1], VISITS.assign(y=[1, None, None, None])))
    assert_allclose(result, [[0, 1], *chain(VISITS[1:], 1).marginal()], atol=1e-4)


def test_rows_by_themselves_are_transition_probabilities(markov):
    rows = pd.DataFrame({"previous": [0, 1, 2], "t": 2.0, "arm": 0})
    truth = special.expit(h.CUTS - shift(rows).to_numpy()[:, None])
    assert_allclose(first(oc.predict(markov[1], rows, level="typical")), truth, atol=1e-9)


def test_a_fitted_subject_goes_on_from_its_last_response(markov):
    table, fit = markov
    past, rows = table[table.patient == 3], pd.DataFrame({"patient": 3, "t": [6.0, 7.0]})
    both = pd.concat([past, rows.assign(arm=1)], ignore_index=True)
    histories = chain(both, h.NONE)
    is_seen = (histories.y[:, :4] == past.y.to_numpy()).all(axis=1)
    truth = histories.given([is_seen] * 6)[4:]
    assert_allclose(first(oc.predict(fit, rows, level="sequential")), truth, atol=1e-3)
    at_zero = chain(both[4:], past.y.iloc[-1], np.zeros((1, 1)), np.ones(1)).marginal()
    assert_allclose(first(oc.predict(fit, rows, level="conditional")), at_zero, atol=1e-6)


@pytest.mark.parametrize(
    ("rows", "keywords", "message"),
    [
        (VISITS, {}, "state that they start from"),
        (VISITS.drop(columns="patient").assign(previous=[1, None, None, None]), {}, "start from"),
        (VISITS.assign(previous=1), {"level": "conditional"}, "'new' are not among"),
        (VISITS.assign(previous=1).drop(columns="arm"), {}, "no column 'arm'"),
        (VISITS.assign(previous=1), {"reference": {"dose": 0}}, "reference= names 'dose'"),
        (VISITS, {"level": "held_out"}, "choose from"),
        (VISITS[:0], {}, "a row for each"),
    ],
)
def test_refusals(markov, rows, keywords, message):
    with pytest.raises(oc.OrdcheckError, match=message):
        oc.predict(markov[1], rows, **keywords)


def test_a_fitted_subject_starts_where_the_table_says(markov):
    rows = pd.DataFrame({"patient": 3, "t": [6.0, 7.0], "arm": 1})
    for start in 0, 2:
        truth = chain(rows, start, np.zeros((1, 1)), np.ones(1)).marginal()
        result = oc.predict(markov[1], rows.assign(previous=[start, None]), level="conditional")
        assert_allclose(first(result), truth, atol=1e-6)


def test_a_fitted_subject_at_its_own_visits_starts_as_it_did(markov):
    table, fit = markov
    rows = table[table.patient == 3][1:]
    truth = chain(rows, rows.previous.iloc[0], np.zeros((1, 1)), np.ones(1)).marginal()
    result = oc.predict(fit, rows[["patient", "t"]], level="conditional")
    assert_allclose(first(result), truth, atol=1e-6)


@pytest.mark.parametrize("column", ["previous", "y"])
def test_nobody_leaves_an_absorbing_state(column):
    def shift(r):
        return 0.5 * r.previous - 1

    full = h.simulated(h.schedule(200), shift)
    fit = h.read(h.until_leaving(full, full.y == 2)[["patient", "t", "previous", "y"]], shift)
    starts = [VISITS.assign(patient=k, **{column: [k, None, None, None]}) for k in (2, 1)]
    result = first(oc.predict(fit, pd.concat(starts)))
    assert_allclose(result[:4], 0, atol=1e-9)
    rows = VISITS[int(column == "y") :].assign(patient=0, item=0, y=0)

    def from_one(r):
        return shift(r.assign(previous=r.previous.replace(h.NONE, 1)))

    truth = h.Histories.of(rows, from_one, absorbing=2).marginal()
    assert_allclose(result[-len(rows) :], truth, atol=1e-4)


def test_what_would_mislead_is_refused(emax, markov):
    with pytest.raises(oc.OrdcheckError, match="'arm', which the model does not read"):
        oc.predict(emax[1], GRID.assign(arm="drug"), reference={"arm": "placebo"})
    with pytest.raises(oc.OrdcheckError, match="no response leads to that"):
        oc.predict(markov[1], VISITS[:1].assign(previous=7))
    with pytest.raises(oc.OrdcheckError, match="too fast"):
        oc.predict(markov[1], VISITS.assign(t=[1, 1.1, 1.2, 1.3], previous=[1, None, None, None]))


def test_merged_classes_in_a_table(emax):
    result = oc.predict(emax[1], GRID, merge={"low": (0, 2), "high": [3]})
    table, truth = oc.to_table(result), small.averaged(eta(GRID, np.exp(0.8 * small.Z)))[:, 2]
    assert table.category.tolist() == ["low", "high"] * 4
    assert_allclose(table.probability, np.c_[truth, 1 - truth].ravel(), atol=1e-4)
    assert_allclose(table.cumulative, np.c_[truth, truth * np.nan].ravel(), atol=1e-4)
