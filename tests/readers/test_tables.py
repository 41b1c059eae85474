"""The `data` table: untidy ones are read, and ones that contradict the model are refused."""

import numpy as np
import pandas as pd
import pytest
from support import truth
from support.handmade import intercept_formula, intercept_posterior, read_intercept
from support.specimen import assert_probabilities, probabilities
from support.zoo import likelihoods
from support.zoo.formulas import GRADES, graded
from support.zoo.parts import TRIAL

import ordcheck as oc

d = TRIAL
UNTIDY = {
    "float responses": lambda: d.table(y=d.y.astype(float)),
    "categorical subjects": lambda: d.table().astype({"patient": "category"}),
    "object columns": lambda: d.table().astype({"patient": object, "y": object}),
    "nullable columns": lambda: d.table().convert_dtypes(),
    "index out of order": lambda: d.table().set_axis(np.arange(d.n)[::-1]),
    "index with duplicates": lambda: d.table().set_axis(d.labels[d.who]),
    "unused columns": lambda: d.table(note=[None, "ok"] * (d.n // 2), lab=np.nan),
}
GAPS = pd.to_timedelta(9 * d.visit, unit="D")
TIMES = {
    "dates": pd.Timestamp("2021-12-20") + GAPS,
    "dates with a zone": pd.Timestamp("2021-12-20", tz="UTC") + GAPS,
    "durations": GAPS,
    "negative": d.visit - 10,
    "ordered labels": pd.Categorical.from_codes(
        d.visit, ["screening", "week 2", "week 10", "follow-up"], ordered=True
    ),
}


@pytest.fixture
def plain():
    return likelihoods.ZOO.specimen("plain")


@pytest.mark.parametrize("name", UNTIDY)
def test_untidy_table_from_arviz(name):
    fit = read_intercept(data=UNTIDY[name](), time="t")
    expected = truth.conditional(intercept_posterior(), intercept_formula())
    assert_probabilities(fit, "conditional", expected)
    assert list(oc.cumulative_residuals(fit, level="conditional")["obs"].values) == list(range(d.n))


@pytest.mark.parametrize("name", UNTIDY)
def test_untidy_table_from_pymc(plain, name):
    plain.verify("conditional", plain.read(data=UNTIDY[name](), subject="patient", time="t"))


@pytest.mark.parametrize(
    ("y", "categories"), [(d.y + 1, [1, 2, 3, 4]), (np.array(GRADES)[d.y], GRADES)]
)
def test_table_may_hold_the_labels_of_the_models_codes(plain, y, categories):
    plain.verify("conditional", plain.read(data=d.table(y=y), categories=categories))


def test_table_may_hold_an_ordered_categorical(plain):
    plain.verify("conditional", plain.read(data=graded(d)))


@pytest.mark.parametrize("name", TIMES)
def test_time_of_any_ordered_type(name):
    expected = probabilities(read_intercept(time="t"), "sequential")
    fit = read_intercept(data=d.table(when=TIMES[name]), time="when")
    assert_probabilities(fit, "sequential", expected, 1e-6)


def test_a_missing_time():
    table = d.table(when=np.where(np.arange(d.n) == 4, np.nan, d.t))
    with pytest.raises(oc.OrdcheckError, match="when"):
        probabilities(read_intercept(data=table, time="when"), "sequential")


def test_an_order_is_not_assumed_without_time():
    with pytest.raises(oc.OrdcheckError, match="time"):
        probabilities(read_intercept(), "sequential")


@pytest.mark.parametrize(
    ("level", "time"),
    [("conditional", None), ("marginal", None), ("held_out", None), ("sequential", "t")],
)
def test_row_order_changes_nothing(level, time):
    order = np.lexsort((d.visit, d.who))
    shuffled = probabilities(read_intercept(time=time), level)
    in_order = read_intercept(data=d.table().iloc[order], time=time)
    assert_probabilities(in_order, level, shuffled[:, :, order], 1e-9)


@pytest.mark.parametrize(("column", "match"), [("patient", "patient"), ("t", r"NaN|\bt\b")])
def test_a_missing_subject_or_predictor(column, match):
    table = d.table()
    table.loc[6, column] = None
    with pytest.raises(oc.OrdcheckError, match=match):
        probabilities(read_intercept(data=table), "conditional")


def test_a_table_of_another_length(plain):
    with pytest.raises(oc.OrdcheckError, match=rf"\b{d.n - 1}\b") as refusal:
        plain.read(data=d.table().iloc[1:])
    assert refusal.match(rf"\b{d.n}\b")


def test_a_table_with_one_other_response(plain):
    table = d.table()
    table.loc[8, "y"] = (d.y[8] + 1) % 4
    with pytest.raises(oc.OrdcheckError, match=r"\by\b"):
        plain.read(data=table)


@pytest.mark.parametrize("keywords", [{}, {"subject": "patient"}], ids=["found", "named"])
def test_a_table_with_other_subjects(plain, keywords):
    with pytest.raises(oc.OrdcheckError, match="patient"):
        plain.read(data=d.table(patient=d.labels[np.roll(d.who, 1)]), **keywords)


def test_a_table_sorted_after_the_model_was_built(plain):
    with pytest.raises(oc.OrdcheckError, match=r"data|order"):
        plain.read(data=d.table().sort_values(["patient", "t"]))
