"""Posteriors of the simulated trials, cached on disk, and their `ordcheck` fits."""

import os
from pathlib import Path
from types import SimpleNamespace
from zlib import crc32

import numpy as np
import xarray as xr

import ordcheck as oc

from .designs import DESIGNS
from .sampler import sample

TRAILING_DIMS = {
    "cutpoints": ("cutpoint",),
    "b": ("subject",),
    "u": ("subject",),
    "hazard": ("term",),
}


def fitted(design, seed, cache=None):
    """Return the `Fit` to check for one data set of a design, or of the design of that name."""
    design = DESIGNS[design] if isinstance(design, str) else design
    trial = design.trial
    table, draws = sampled(trial, seed, cache)
    if trial.model.joint:
        graph = joint_graph(trial, table)
        return oc.from_pymc(to_datatree(draws, table), graph, data=table, time="t", dropout="left")
    fit = oc.from_arviz(
        to_datatree(draws, table),
        response="y",
        subject="subject",
        predictor=trial.model.predictor,
        random_effects=trial.model.random_effects,
        data=table,
        time=design.time,
    )
    return fit.with_data(trial.simulate_other_subjects(seed)) if design.external else fit


def joint_graph(trial, table):
    """Write the joint model in PyMC, since only `from_pymc` reads a model's own hazard."""
    import pymc as pm

    at_risk, model = table[table.left >= 0], trial.model
    with pm.Model(coords={"subject": range(trial.subjects)}) as graph:
        b = pm.Normal("b", 0, pm.HalfNormal("sd_b"), dims="subject")
        v = {name: pm.Normal(name) for name in model.coefficients} | {"b": b[table.subject.values]}
        eta = model.predictor(SimpleNamespace(**v, **{name: table[name].values for name in table}))
        cutpoints = pm.Normal("cutpoints", shape=trial.categories - 1)
        pm.OrderedLogistic("y", eta, cutpoints, observed=table.y, compute_p=False)
        hazard = pm.Normal("hazard", shape=2)
        log_odds = hazard[0] + hazard[1] * b[at_risk.subject.values]
        pm.Bernoulli("left", logit_p=log_odds, observed=at_risk.left)
    return graph


def sampled(trial, seed, cache=None):
    """Return a data set and its posterior draws, which are the same with or without a cache."""
    table = trial.simulate(seed)
    path = None if cache is None else cache_path(cache, trial, seed, table)
    if path and path.exists():
        with np.load(path) as stored:
            draws = dict(stored)
    else:
        draws = sample(trial.model, table, trial.categories, trial.rng(seed, "sampler"))
        draws = {name: values.astype(np.float32) for name, values in draws.items()}
        if path:
            save_atomically(path, draws)
    return table, {name: values.astype(float) for name, values in draws.items()}


def cache_path(cache, trial, seed, table):
    """Name the file after the data and model, so that an edited trial is sampled again."""
    contents = table.to_numpy(np.float32).tobytes() + repr(trial.model).encode()
    return Path(cache, trial.name, f"{seed}-{crc32(contents):08x}.npz")


def save_atomically(path, draws):
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.partial")
    with partial.open("wb") as file:
        np.savez(file, **draws)
    partial.replace(path)


def to_datatree(draws, table):
    chains, length = draws["sd_b"].shape
    posterior = xr.Dataset(
        {name: (("chain", "draw", *TRAILING_DIMS.get(name, ())), x) for name, x in draws.items()},
        {"chain": range(chains), "draw": range(length), "subject": np.unique(table.subject)},
    )
    return xr.DataTree.from_dict({"posterior": posterior})
