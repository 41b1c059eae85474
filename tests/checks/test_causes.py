"""`check` names the fault that the data were given, on posteriors that were fitted to them."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support.cohort import CUTS, draws_of, exact_fit, fixed_fit, read, simulate
from support.laplace import Model

import ordcheck as oc


def trial(subjects=200, visits=6, *, effects=None, errors=None, shift=None, seed=0):
    """Return a table; keywords replace the normal effects or logistic errors, or add to eta."""
    rng, shape = np.random.default_rng(seed), (subjects, visits)
    who, visit = np.indices(shape).reshape(2, -1)
    table = pd.DataFrame({"patient": who, "t": visit / (visits - 1), "arm": who % 2})
    table["age"] = rng.normal(size=subjects)[who]
    b = effects(rng, subjects) if effects else rng.normal(0, 1.5, subjects)
    noise = errors(rng, shape) if errors else rng.logistic(size=shape)
    latent = table.t + table.arm + b[who] + noise.ravel() + (shift(table, rng) if shift else 0)
    return table.assign(y=CUTS.searchsorted(latent))


def checked(table, columns=("t", "arm"), **keywords):
    return oc.check(Model(table, columns).fit(), **keywords)


def autoregressive(rng, shape, rho=0.5):
    lags = np.abs(np.subtract.outer(*[np.arange(shape[1])] * 2))
    return special.logit(special.ndtr(rng.multivariate_normal([0] * shape[1], rho**lags, shape[0])))


def slopes(table, rng):
    return 3 * rng.normal(size=len(table))[table.patient] * (table.t - 0.5)


def two_modes(rng, size):
    return rng.choice([-1.7, 1.7], size) + rng.normal(0, 0.3, size)


FAULTS = {
    "time course": ({"shift": lambda d, rng: -5 * (d.t - 0.5) ** 2}, "another shape"),
    "effect of arm over t": ({"shift": lambda d, rng: 2.5 * d.arm * d.t}, "change with t"),
    "omitted age": ({"shift": lambda d, rng: 0.8 * d.age}, "Add age"),
    "serial correlation": ({"errors": autoregressive}, "previous response"),
    "random slope": ({"shift": slopes}, "own slope in t"),
    "distribution of b": ({"effects": two_modes}, "mixture"),
    "link": (
        {"errors": lambda rng, n: -1.5 * rng.gumbel(size=n), "subjects": 500},
        "log-log of P(Y <= k)",
    ),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_one_fault_is_one_cause(cause):
    keywords, advice = FAULTS[cause]
    report = checked(trial(**keywords), by="age")
    assert report.causes.cause.tolist() == [cause]
    assert advice in report.causes.advice[0]
    assert set(report.table.query("flagged").cause) == {cause}


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"errors": lambda rng, n: 1.5 * rng.gumbel(size=n)}, "far above"),
        ({"effects": lambda rng, n: rng.exponential(2, n) - 2}, "skewed to the right"),
        ({"effects": lambda rng, n: 2 - rng.exponential(2, n)}, "skewed to the left"),
        ({"effects": lambda rng, n: rng.normal(size=n) * rng.choice([0.3, 2.5], n)}, "heavier"),
    ],
)
def test_a_shape_is_described_the_right_way_round(keywords, words):
    assert words in checked(trial(500, **keywords)).causes.finding[0]


def test_two_faults_are_two_causes():
    report = checked(trial(shift=lambda d, rng: slopes(d, rng) - 6 * (d.t - 0.5) ** 2))
    assert set(report.causes.cause) == {"time course", "random slope"}


def test_a_delay_is_blamed_on_the_dose():
    def profile(d, rate):
        return np.take([0, 3, 6, 9], d.patient % 4) * (np.exp(-3 * d.t) - np.exp(-rate * d.t))

    table = trial(visits=9, shift=lambda d, rng: 1.5 * profile(d, 7) - d.t - d.arm)
    table = table.assign(level=profile(table, 30))
    assert checked(table, ["level"]).causes.cause[0] == "delayed effect of level"


def test_responses_that_never_rise_lead_the_report():
    table = trial(shift=lambda d, rng: 1 - 3 * d.t)
    report = checked(table.assign(y=table.groupby("patient").y.cummin()))
    assert report.causes.cause[0] == "one-way transitions"
    assert report.causes.finding[0].startswith("0 of 1000 responses are higher")


def test_the_predicted_number_of_repeats_is_the_models():
    """With two equally likely categories and no memory, half of all responses repeat."""
    y = np.tile([0, 0, 1, 1, 1, 1, 0, 0], 25)
    table = pd.DataFrame({"y": y, "patient": np.arange(200) // 8, "t": np.arange(200) % 8})
    idata = draws_of(cutpoints=("k", [0]))
    report = oc.check(read(idata, table, predictor=lambda v: 0 * v.t, random_effects={}))
    row = report.table.set_index("check").loc["transitions"]
    assert "125 of 175 responses are the same as the one before, where 88" in row.finding


@pytest.mark.parametrize("time", ["t", None])
@pytest.mark.parametrize("fault", [{"moved": ("arm", 10)}, {"priors": [("arm", 5, 0.15)]}], ids=str)
def test_a_coefficient_that_is_held_away_from_the_data_comes_first(fault, time):
    report = oc.check(Model(trial(), ["t", "arm"]).fit(time=time, **fault), by="age")
    assert report.causes.cause[0] == "prior or sampler"
    assert "at arm = " in report.causes.finding[0]
    assert "arm" in report.causes.advice[0]
    assert not time or re.search(r"would put beta_arm about [\d.]+ lower", report.causes.finding[0])


def test_the_prior_is_named_with_the_way_to_the_maximum_likelihood():
    model, prior = Model(trial(), ["t", "arm"]), [("arm", 3, 0.15)]
    (cause,) = oc.check(model.fit(prior)).causes.itertuples()
    distance = model.mode(prior)[0][-2] - model.mode()[0][-2]
    assert float(re.search(r"beta_arm about (\S+)", cause.finding)[1]) == pytest.approx(
        distance, rel=0.25
    )
    assert cause.advice.startswith("Widen the prior of beta_arm,")


def test_priors_that_agree_with_the_truth_hardly_move_a_test():
    model = Model(trial(), ["t", "arm"])
    flat, tight = (oc.check(model.fit(x)) for x in ([], [("t", 1, 0.05), ("arm", 1, 0.05)]))
    assert tight.passed
    z = [
        stats.norm.isf(
            x.table.query("decides and kind != 'prior'")
            .set_index(["check", "variable"])
            .raw_pvalue.sort_index()
            / 2
        )
        for x in (flat, tight)
    ]
    np.testing.assert_allclose(*z, atol=0.3)


def test_an_omitted_covariate_gets_about_its_likelihood_ratio():
    table = trial(shift=lambda d, rng: 0.6 * d.age)
    small, large = Model(table, ["t", "arm"]), Model(table, ["t", "arm", "age"])
    ratio = 2 * np.subtract(*(x.log_likelihood(x.mode()[0])[0] for x in (large, small)))
    row = checked(table, by="age").table.query(
        "variable == 'age' and check == 'residuals by covariate'"
    )
    assert ratio > 5
    assert stats.chi2.isf(row.raw_pvalue.item(), 1) == pytest.approx(ratio, rel=0.2)


@pytest.mark.parametrize("items", [1, 2])
def test_more_columns_leave_the_models_own_tests_alone(items):
    table = simulate(60, 4, items=items, fault=lambda d, rng: 2 * d.t**2)
    others = {f"z{i}": np.random.default_rng(i).normal(size=len(table)) for i in range(6)}
    fit = exact_fit(table.assign(**others, constant=1), jitter=0.05)
    alone, beside = oc.check(fit), oc.check(fit, by=list(others)[:5])
    both = alone.table.merge(beside.table, on=["check", "variable", "level"])
    assert len(both) == len(alone.table) < len(beside.table)
    pd.testing.assert_series_equal(
        *(both.query("decides_x")[f"pvalue_{x}"] for x in "xy"), check_names=False
    )
    assert "Columns that were not tested: 'z5'." in " ".join(beside.notes)


def test_a_column_that_only_its_company_hides_is_named():
    y = np.repeat([0, 1, 0, 1], [65, 35, 50, 50])
    fit = fixed_fit(
        y, special.logit([0.575]), arm=np.repeat(["A", "B"], 100), other=np.arange(200) % 2
    )
    alpha = 1.1 * oc.check(fit, by="arm").table.pvalue[0]
    report = oc.check(fit, by=["arm", "other"], alpha=alpha)
    assert report.passed
    assert report.notes[0].endswith("would be if named alone: 'arm'.")


@pytest.mark.parametrize("visits", [4, 6])
def test_a_slope_from_the_baseline_is_not_serial_correlation(visits):
    table = trial(visits=visits, shift=lambda d, rng: 3 * rng.normal(size=200)[d.patient] * d.t)
    assert checked(table).causes.cause[0] == "random slope"


def test_a_delay_is_not_blamed_on_a_constant_shift():
    table = trial(400, 8, shift=lambda d, rng: 2 * (d.t > 0.6) - d.t)
    report = checked(table.assign(on=1.0 * (table.t > 0.5)), ["on", "arm"])
    assert report.causes.cause[0] == "delayed effect of on"


@pytest.mark.parametrize(("sd", "word"), [(2.7, "more"), (0.6, "less")])
def test_new_subjects_who_differ_more_or_less(sd, word):
    new = trial(effects=lambda rng, size: rng.normal(0, sd, size), seed=1)
    report = oc.check(Model(trial(400), ["t", "arm"]).fit().with_data(new))
    assert report.causes.cause[0] == "spread between subjects"
    assert f"differ {word}" in report.causes.finding[0]


def test_empty_cells_under_a_flat_prior_are_no_conflict():
    """Thirty of forty categories are empty, and the posterior is the exact Dirichlet."""
    y = np.repeat(np.arange(0, 40, 4), 60)
    p = np.random.default_rng(0).dirichlet(np.bincount(y, minlength=40) + 1, (2, 200))
    fit = fixed_fit(y, special.logit(p.cumsum(axis=-1)[..., :-1]), shape=(2, 200))
    assert oc.check(fit).table.query("kind == 'prior'").raw_pvalue.item() > 0.05


def test_an_sd_at_zero_is_not_blamed_on_its_prior():
    table = trial(effects=lambda rng, n: np.zeros(n), errors=partial(autoregressive, rho=-0.4))
    rng, model = np.random.default_rng(0), Model(table, ["t", "arm"])
    *cutpoints, beta_t, beta_arm, _ = rng.multivariate_normal(*model.mode(), (2, 200)).transpose(
        2, 0, 1
    )
    idata = draws_of(
        shape=(2, 200),
        cutpoints=("k", np.stack(cutpoints, axis=-1)),
        sd_b=np.abs(rng.normal(0, 0.1, (2, 200))),
        beta_t=beta_t,
        beta_arm=beta_arm,
    )
    report = oc.check(
        read(idata, table, predictor=lambda v: v.b + v.beta_t * v.t + v.beta_arm * v.arm)
    )
    assert report.causes.cause[0] == "overstated dependence"
    assert "lower limit" in report.table.query("kind == 'prior'").finding.item()


@pytest.mark.filterwarnings("error")
def test_an_infinite_cutpoint_is_no_parameter():
    cutpoints = np.array([0, np.inf]) + np.random.default_rng(0).normal(0, 0.2, (2, 50, 1))
    assert oc.check(fixed_fit([0, 1] * 50, cutpoints, shape=(2, 50))).passed


def test_every_column_of_the_model_is_tested_over_time():
    table = oc.check(exact_fit(simulate(60, 4))).table
    assert {"t, arm", "t, x"} <= set(table.query("df > 0").variable)


def test_cutpoints_are_said_to_spread_only_if_their_gaps_differ_in_sign():
    for counts, words in ([10, 80, 10], "narrower"), ([2, 60, 38], "percentage points less"):
        y = np.repeat([0, 1, 2, 0, 1, 2], [*counts, 25, 50, 25])
        fit = fixed_fit(y, special.logit([0.25, 0.75]), arm=np.repeat(["A", "B"], 100))
        finding = oc.check(fit, by="arm").table.query("kind == 'proportional odds'").finding.item()
        assert words in finding
        assert ("more frequent" in finding) == ("spread" in finding)


def test_chains_that_disagree_are_the_first_thing_said():
    table, noise = simulate(30, 3), np.random.default_rng(0).normal(0, 0.05, (2, 200))
    for gap, opening in (0.0, "ordcheck.Report"), (0.1, "The chains have not converged"):
        idata = draws_of(shape=(2, 200), cutpoints=("k", CUTS), sd_b=1.5 + noise + [[0], [gap]])
        report = oc.check(read(idata, table))
        assert repr(report).startswith(opening)
        assert ("for sd_b" in report._repr_html_()) == bool(gap)
    # Means two SDs apart add 4/3 to the variance within the four half chains.
    assert report.convergence.r_hat == pytest.approx(np.sqrt(1 + 4 / 3), rel=0.1)
