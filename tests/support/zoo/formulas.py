"""Bambi models."""

import bambi as bmb
import numpy as np
import pandas as pd

from support import truth
from support.specimen import BambiSpecimen, Zoo
from support.trial import Trial
from support.truth import cumulative, stopping_ratio
from support.zoo.parts import TRIAL

ZOO = Zoo()
BINARY = Trial(k=2)
GRADES = ["none", "mild", "moderate", "severe"]


def graded(d, **columns):
    """Return the trial's table with the response as an ordered Categorical."""
    return d.table(y=pd.Categorical.from_codes(d.y, GRADES, ordered=True), **columns)


def term(d, p, b, name="1|patient"):
    return b.normal(name, d.rank, p[f"{name}_sigma"])


def with_link(link, d, family="cumulative", cdf=cumulative, **options):
    model = bmb.Model("y ~ t + x + (1|patient)", graded(d), family=family, link=link)

    def formula(p, b):
        return cdf(p.threshold, p.t * d.t + p.x * d.x + term(d, p, b), getattr(truth, link))

    return BambiSpecimen(model, formula, {"x": 0.3}, probit=link == "probit", **options)


@ZOO.add
def cumulative_logit(d=TRIAL):
    return with_link("logit", d)


@ZOO.add
def cumulative_probit(d=TRIAL):
    return with_link("probit", d)


@ZOO.add
def cumulative_cloglog(d=TRIAL):
    return with_link("cloglog", d)


@ZOO.add
def sratio(d=TRIAL):
    return with_link("logit", d, "sratio", stopping_ratio)


@ZOO.add
def offsets_kept(d=TRIAL):
    return with_link("logit", d, fit_options={"omit_offsets": False})


@ZOO.add
def bernoulli_with_centred_predictors(d=BINARY):
    model = bmb.Model("y ~ t + x + (1|patient)", d.table(), family="bernoulli")

    def cdf(p, b):
        return cumulative(0, p.Intercept + p.t * d.t + p.x * d.x + term(d, p, b))

    return BambiSpecimen(model, cdf)


@ZOO.add
def random_slope_and_interaction(d=TRIAL):
    model = bmb.Model("y ~ t + t:arm + (t|patient)", graded(d), family="cumulative")

    def cdf(p, b):
        slope = p.t + p["t:arm"] * d.arm + term(d, p, b, "t|patient")
        return cumulative(p.threshold, term(d, p, b) + slope * d.t)

    return BambiSpecimen(model, cdf)


@ZOO.add
def centred_group_terms(d=TRIAL):
    model = bmb.Model("y ~ t + (1|patient)", graded(d), family="cumulative", noncentered=False)
    return BambiSpecimen(model, lambda p, b: cumulative(p.threshold, p.t * d.t + term(d, p, b)))


@ZOO.add
def categorical_group_slope(d=TRIAL):
    phase = d.visit // 2
    table = graded(d, phase=np.array(["early", "late"])[phase])
    model = bmb.Model("y ~ t + (0 + phase|patient)", table, family="cumulative")

    def cdf(p, b):
        own = b.normal("phase|patient", (phase, d.rank), p["phase|patient_sigma"][phase])
        return cumulative(p.threshold, p.t * d.t + own)

    return BambiSpecimen(model, cdf)


@ZOO.add
def scaled_predictor(d=TRIAL):
    """`scale` remembers the fitted data's mean and SD."""
    model = bmb.Model("y ~ scale(x) + (1|patient)", graded(d), family="cumulative")
    x = (d.x - TRIAL.x.mean()) / TRIAL.x.std()

    def cdf(p, b):
        return cumulative(p.threshold, p["scale(x)"] * x + term(d, p, b))

    return BambiSpecimen(model, cdf)


@ZOO.add
def crossed_raters(d=TRIAL):
    rater = (d.who + d.visit) % 3
    table = graded(d, rater=np.array(list("abc"))[rater])
    model = bmb.Model("y ~ t + (1|rater) + (1|patient)", table, family="cumulative")

    def cdf(p, b):
        return cumulative(p.threshold, p.t * d.t + p["1|rater"][rater] + term(d, p, b))

    return BambiSpecimen(model, cdf, subject="patient")


@ZOO.add
def incomplete_rows_dropped(d=TRIAL):
    kept = np.arange(d.n) != np.flatnonzero(d.who == 0)[1]
    table = graded(d, x=np.where(kept, d.x, np.nan))
    model = bmb.Model("y ~ x + (1|patient)", table, family="cumulative", dropna=True)
    return BambiSpecimen(
        model, lambda p, b: cumulative(p.threshold, p.x * d.x + term(d, p, b)), kept=kept
    )
