"""Posteriors with no model object, for `from_arviz`."""

import numpy as np
import pandas as pd

import ordcheck as oc
from support.posterior import posterior_of
from support.truth import cumulative, logit
from support.zoo.parts import TRIAL

CUTS = [-1.2, 0.1, 1.4]


def intercept_posterior(d=TRIAL, coords=None, **variables):
    """Return draws of `cutpoints`, `trend`, `sd_b` and `b`, with `variables` added or replaced."""
    own = {
        "cutpoints": ("cut", CUTS),
        "trend": 0.7,
        "sd_b": 1.4,
        "b": ("patient", np.cos(2.0 * np.arange(d.n_subjects))),
    }
    return posterior_of({"patient": d.labels} | (coords or {}), **own | variables)


def read_intercept(idata=None, data=None, **keywords):
    """Read `intercept_posterior` with the trial's table; `keywords` replace the defaults."""
    defaults = {
        "response": "y",
        "subject": "patient",
        "predictor": lambda v: v.b + v.trend * v.t,
        "random_effects": {"b": "sd_b"},
        "data": TRIAL.table() if data is None else data,
    }
    return oc.from_arviz(intercept_posterior() if idata is None else idata, **defaults | keywords)


def intercept_formula(d=TRIAL, link=logit):
    """Return the formula that `read_intercept` declares."""
    return lambda p, b: cumulative(p.cutpoints, b.normal("b", d.who, p.sd_b) + p.trend * d.t, link)


def known_fit(y, cutpoints, *, sd=1.0, predictor=lambda v: v.b, **keywords):
    """Return a fit with the same parameters in every draw, one subject per record and b = 0."""
    labels = [f"s{i}" for i in range(len(y))]
    idata = posterior_of(
        {"patient": labels},
        jitter=0,
        cutpoints=("cut", cutpoints),
        sd_b=sd,
        b=("patient", np.zeros(len(y))),
    )
    table = pd.DataFrame({"y": y, "patient": labels, "everyone": "all"})
    return read_intercept(idata, table, predictor=predictor, **keywords)
