"""Quadrature error must not tell records apart by their own responses."""

import numpy as np
import pandas as pd
import pytest
from support.handmade import intercept_posterior, read_intercept

import ordcheck as oc


@pytest.mark.parametrize(("level", "visits"), [("sequential", 6), ("held_out", 2)])
def test_records_that_see_the_same_get_the_same_prediction(level, visits):
    rng = np.random.default_rng(0)
    who, t = np.divmod(np.arange(200 * visits), visits)
    y = (rng.normal(size=200)[who] * 3 + rng.logistic(size=len(t)) > [[-1], [0], [1]]).sum(axis=0)
    table = pd.DataFrame({"patient": who, "t": t, "y": y})
    fit = read_intercept(intercept_posterior(sd_b=3.0), time="t").with_data(table)
    first = oc.cumulative_probabilities(fit, level=level)[0, 0, ::visits, 0].to_series()
    seen = y[1::visits] if level == "held_out" else np.zeros(200)
    assert (first.groupby(seen).nunique() == 1).all()
