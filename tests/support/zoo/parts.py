"""Pieces that many of the models share."""

import pymc as pm
import pytensor.tensor as pt

from support.specimen import Specimen, cutpoints
from support.trial import Trial
from support.truth import cumulative

TRIAL = Trial()


def intercepts(name="frailty"):
    """Add centred normal subject effects, whose SD is `omega`, to the enclosing model."""
    return pm.Normal(name, 0, pm.HalfNormal("omega"), dims="patient")


def observe(eta, y):
    """Add a cumulative-logit response to the enclosing model."""
    return pm.OrderedLogistic("y", eta=eta, cutpoints=cutpoints(), observed=y, dims="row")


def observe_cdf(cdf, y):
    """Add a Categorical response, given P(Y <= k), to the enclosing model."""
    edge = pt.zeros_like(cdf[:, :1])
    padded = pt.concatenate([edge, cdf, edge + 1], axis=1)
    return pm.Categorical("y", p=padded[:, 1:] - padded[:, :-1], observed=y, dims="row")


def logit_specimen(model, eta, typical=None, **options):
    """Return the specimen of a model that ends in `observe`, given its predictor `eta(p, b)`."""
    return Specimen(model, lambda p, b: cumulative(p.cuts, eta(p, b)), typical, **options)


def plain(d=TRIAL, y=None, typical=None, **options):
    """Return a random-intercept model with a trend, its inputs in `pm.Data` containers."""
    with d.model() as model:
        who, t = pm.Data("who", d.who, dims="row"), pm.Data("t", d.t, dims="row")
        observe(intercepts()[who] + pm.Normal("trend") * t, d.y if y is None else y)

    def eta(p, b):
        return b.normal("frailty", d.who, p.omega) + p.trend * d.t

    return logit_specimen(model, eta, typical, **options)
