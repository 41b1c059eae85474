"""Figures from R, for the NIMH schizophrenia study (Hedeker & Gibbons, 1996).

The estimates are from `ordinal::clmm(imps79o ~ tx * sqrt(week) + (1 | id))`, version 2022.11.16;
the population-averaged probabilities are from `stats::integrate` at those estimates.
"""

import numpy as np
import pandas as pd
import pytest
from support.cohort import draws_of, read

import ordcheck as oc

THRESHOLDS, SD = [-5.8592417573, -2.8264274541, -0.7084853941], 1.9425974051
AVERAGED = {
    (0, 0): [0.0148478, 0.1396617, 0.3922495],
    (0, 3): [0.0436410, 0.2816769, 0.5942643],
    (0, 6): [0.0654028, 0.3568979, 0.6736911],
    (1, 1): [0.0729269, 0.3793429, 0.6948093],
    (1, 3): [0.1799988, 0.5986877, 0.8551807],
    (1, 6): [0.3540407, 0.7860176, 0.9432422],
}


def predictor(v):
    return v.b - 0.0584707441 * v.tx - (0.7657889439 + 1.2061369602 * v.tx) * np.sqrt(v.t)


@pytest.mark.parametrize(("tolerance", "atol"), [(None, 1e-4), (1e-8, 1e-7)])
def test_population_averaged_probabilities(tolerance, atol):
    table = pd.DataFrame(list(AVERAGED), columns=["tx", "t"]).assign(y=1, patient=lambda d: d.tx)
    idata = draws_of(
        {"patient": [0, 1]}, cutpoints=("k", THRESHOLDS), sd_b=SD, b=("patient", [0, 0])
    )
    fit = read(idata, table, predictor=predictor, categories=[1, 2, 3, 4])
    result = oc.cumulative_probabilities(fit, level="marginal", tolerance=tolerance)
    np.testing.assert_allclose(result[0, 0], list(AVERAGED.values()), rtol=0, atol=atol)
