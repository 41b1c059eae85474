"""Simulated trials, with posteriors that are exact because the parameters are known."""

from functools import cache

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

import ordcheck as oc
from support.posterior import container
from support.truth import cumulative

CUTS = np.array([-1.5, 0.0, 1.5])
LEVELS = ("conditional", "marginal", "sequential", "held_out")


def responses(cdf, rng):
    """Draw categories, given P(Y <= k) on the last axis."""
    return (rng.random(cdf.shape[:-1])[..., None] > cdf).sum(axis=-1)


def trend(v):
    return v.t + 0.5 * v.arm + 0.4 * v.x


def simulate(subjects=40, visits=4, *, sd=1.5, cuts=CUTS, seed=0, items=1, fault=None):
    """Return a shuffled table; `fault(table, rng)` is added to each record's or cutpoint's eta."""
    rng = np.random.default_rng(seed)
    who, visit, _ = np.indices((subjects, visits, items)).reshape(3, -1)
    table = pd.DataFrame(
        {
            "patient": [f"P{i:03}" for i in who],
            "t": visit / max(visits - 1, 1),
            "arm": who % 2,
            "x": rng.normal(size=len(who)),
        }
    )
    eta = np.asarray(trend(table) + rng.normal(0, sd, subjects)[who])[:, None]
    if fault:
        eta = eta + np.reshape(np.asarray(fault(table, rng)), (len(who), -1))
    table["y"] = responses(special.expit(cuts - eta), rng)
    return table.sample(frac=1, random_state=seed).reset_index(drop=True)


def draws_of(coords=None, shape=(1, 1), **variables):
    """Return a trace from `name=value` or `name=(dims, value)`, broadcast over the draws."""
    posterior = xr.Dataset(coords={"chain": range(shape[0]), "draw": range(shape[1])})
    for name, spec in variables.items():
        dims, value = spec if isinstance(spec, tuple) else ("", spec)
        own = np.shape(value)[np.ndim(value) - len(dims.split()) :]
        values = np.broadcast_to(value, (*shape, *own)).astype(float)
        posterior[name] = ("chain", "draw", *dims.split()), values
    return container(posterior=posterior.assign_coords(coords or {}))


def exact_posterior(table, *, sd=1.5, cuts=CUTS, shape=(2, 20), jitter=0.0, seed=0):
    """Return draws of each subject's effect given its records; `jitter` moves the parameters."""
    rng, grid = np.random.default_rng(seed), np.linspace(-6, 6, 601) * sd
    who, labels = pd.factorize(table.patient, sort=True)
    cdf = cumulative(cuts, grid[:, None] + trend(table).to_numpy())
    pmf = np.diff(cdf, prepend=0, append=1)[:, np.arange(len(table)), table.y]
    logs = np.log(pmf.clip(1e-300)) @ np.eye(len(labels))[who] - (grid[:, None] / sd) ** 2 / 2
    b = np.stack([rng.choice(grid, shape, p=p) for p in special.softmax(logs, axis=0).T], axis=-1)
    return draws_of(
        {"patient": list(labels)},
        shape,
        cutpoints=("cut", cuts + jitter * rng.normal(size=(*shape, 1))),
        sd_b=sd * np.exp(jitter * rng.normal(size=shape)),
        b=("patient", b),
    )


def read(idata, table, **keywords):
    """Read the model that `simulate` draws from; `keywords` replace the defaults."""
    defaults = {
        "response": "y",
        "subject": "patient",
        "predictor": lambda v: v.b + trend(v),
        "random_effects": {"b": "sd_b"},
        "time": "t",
    }
    return oc.from_arviz(idata, data=table, **defaults | keywords)


def exact_fit(table, **options):
    return read(exact_posterior(table, **options), table)


def fixed_fit(y, cutpoints, *, link="logit", categories=None, shape=(2, 2), eta=0.0, **columns):
    """Return a fit without effects: one subject per record, and the same draw throughout."""
    table = pd.DataFrame(
        {"y": y, "patient": range(len(y)), "everyone": "all", "eta": eta} | columns
    )
    idata = draws_of(shape=shape, cutpoints=("cut", cutpoints))
    keywords = {"link": link, "categories": categories, "time": None, "random_effects": {}}
    return read(idata, table, predictor=lambda v: v.eta, **keywords)


@cache
def standard():
    """Return a table, a posterior and their fit, which are shared: do not change them."""
    table = simulate()
    idata = exact_posterior(table, shape=(2, 6), jitter=0.1)
    return table, idata, read(idata, table)


def flat(array):
    """Return a result's values with chain and draw joined."""
    return array.to_numpy().reshape(-1, *array.shape[2:])
