"""How the values in a response column become categories."""

import re

import numpy as np
import pandas as pd
import pytest
from support.handmade import known_fit

import ordcheck as oc

THIRDS = [-np.log(2), np.log(2)]
NAMES = ["none", "mild", "severe"]


def residuals(fit):
    return oc.cumulative_residuals(fit, level="conditional").isel(chain=0, draw=0)


def observed(fit, kind="cumulative"):
    summary = oc.residual_summary(fit, by="everyone", level="conditional", kind=kind)
    return summary["observed"].mean(["chain", "draw"]).squeeze()


@pytest.mark.parametrize(
    ("y", "categories", "labels"),
    [
        pytest.param([2, 0, 1], None, [0, 1, 2], id="from zero"),
        pytest.param([2.0, 0.0, 1.0], None, [0, 1, 2], id="floats"),
        pytest.param(pd.array([2, 0, 1], "Int64"), None, [0, 1, 2], id="nullable"),
        pytest.param([3, 1, 2], [1, 2, 3], [1, 2, 3], id="from one"),
        pytest.param([3.0, 1.0, 2.0], [1, 2, 3], [1, 2, 3], id="floats from one"),
        pytest.param([1, -1, 0], [-1, 0, 1], [-1, 0, 1], id="negative"),
        pytest.param([1, 3, 2], [3, 2, 1], [3, 2, 1], id="descending"),
        pytest.param([1.0, 0.0, 0.5], [0, 0.5, 1], [0, 0.5, 1], id="halves"),
        pytest.param(["severe", "none", "mild"], NAMES, NAMES, id="text"),
        pytest.param([30, 10, 20], {10: "none", 20: "mild", 30: "severe"}, NAMES, id="mapping"),
        pytest.param(
            pd.Categorical(["severe", "none", "mild"], NAMES, ordered=True),
            None,
            NAMES,
            id="ordered Categorical",
        ),
    ],
)
def test_codings_give_the_same_numbers(y, categories, labels):
    fit = known_fit(y, THIRDS, categories=categories)
    result = residuals(fit)
    np.testing.assert_allclose(3 * result, [[-1, -2], [2, 1], [-1, 1]], atol=1e-9)
    assert list(result["cutpoint"].values) == labels[:-1]
    assert list(oc.category_probabilities(fit, level="conditional")["category"].values) == labels


def test_codes_from_one_are_not_guessed():
    with pytest.raises(oc.OrdcheckError, match="categories") as refusal:
        known_fit([1, 2, 3], THIRDS)
    for code in 3, 0, 2:
        assert refusal.match(rf"\b{code}\b")


def test_an_unseen_lowest_category_does_not_shift_the_codes():
    np.testing.assert_allclose(3 * residuals(known_fit([1, 2], THIRDS)), [[-1, 1], [-1, -2]])


def test_k_comes_from_the_model():
    fit = known_fit([1, 2, 4, 4], [-1.0, 0.0, 1.0], categories=[1, 2, 3, 4])
    np.testing.assert_allclose(observed(fit), [0.25, 0.5, 0.5])
    assert observed(fit, "category").sel(category=3) == 0


@pytest.mark.parametrize(
    ("y", "categories", "match"),
    [
        pytest.param([0, 1.5, 2], None, r"1\.5", id="fraction"),
        pytest.param([0, -99, 2], None, "-99", id="missing-value code"),
        pytest.param([0, np.inf, 2], None, "inf", id="infinite"),
        pytest.param(NAMES, None, "categories", id="text with no order"),
        pytest.param(pd.Categorical(NAMES), None, "categories", id="unordered Categorical"),
        pytest.param(["none", "Mild", "severe"], NAMES, "Mild", id="misspelt"),
        pytest.param([0, 1, 1], [0, 1], "categories", id="too few categories"),
        pytest.param([0, 1, 2], [0, 1, 2, 3], "categories", id="too many categories"),
        pytest.param([np.nan] * 3, None, r"missing|\by\b", id="all missing"),
    ],
)
def test_unusable_responses(y, categories, match):
    with pytest.raises(oc.OrdcheckError, match=match):
        known_fit(y, THIRDS, categories=categories)


@pytest.mark.parametrize(
    ("y", "categories"),
    [
        pytest.param([0, np.nan, 2, 1], None, id="NaN"),
        pytest.param(pd.array([0, None, 2, 1], "Int64"), None, id="NA"),
        pytest.param(["none", None, "severe", "mild"], NAMES, id="None"),
        pytest.param(
            pd.Categorical.from_codes([0, -1, 2, 1], NAMES, ordered=True), None, id="Categorical"
        ),
    ],
)
def test_missing_responses_are_dropped_and_reported(y, categories):
    fit = known_fit(y, THIRDS, categories=categories)
    assert list(residuals(fit)["obs"].values) == [0, 2, 3]
    np.testing.assert_allclose(observed(fit), [1 / 3, 2 / 3])
    assert re.search("dropped|missing", repr(fit))
