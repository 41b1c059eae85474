"""Sampling and checking a real model. Nothing here imports ordcheck before the clock starts."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd

from .measuring import measured, timed


def load(path):
    table = pd.read_csv(path, usecols=["id", "week", "tx", "imps79o"]).dropna(ignore_index=True)
    return table.assign(imps79o=table["imps79o"].astype(int))


def simulate():
    """Return a trial of the same shape: 437 subjects, 1,603 records, four categories."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.repeat(range(437), 4), "week": np.tile([0, 1, 3, 6], 437)})
    missed = rng.choice(table.index[table["week"] > 0], len(table) - 1603, replace=False)
    table = table.drop(missed).reset_index(drop=True)
    tx, time = (table["id"] >= 108).astype(int), np.sqrt(table["week"])
    b = rng.multivariate_normal([0, 0], [[7.0, -1.5], [-1.5, 2.0]], 437)[table["id"]]
    latent = b[:, 0] + (b[:, 1] - 0.9 - 1.7 * tx) * time + rng.logistic(size=len(table))
    return table.assign(tx=tx, imps79o=1 + np.searchsorted([-7.3, -3.4, -0.8], latent))


def build_model(table):
    import pymc as pm

    index, subjects = pd.factorize(table["id"])
    time, tx = np.sqrt(table["week"].to_numpy()), table["tx"].to_numpy()
    coords = {"subject": subjects, "effect": ["intercept", "slope"], "obs": table.index}
    with pm.Model(coords=coords) as model:
        beta = pm.Normal("beta", 0, 3, shape=3)
        chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.HalfNormal.dist(3))
        b = (pm.Normal("z", dims=("subject", "effect")) @ chol.T)[index]
        ordered = pm.distributions.transforms.ordered
        cutpoints = pm.Normal("cutpoints", [-4, -2, 0], 5, transform=ordered)
        eta = beta[0] * time + beta[1] * tx + beta[2] * time * tx + b[:, 0] + b[:, 1] * time
        y = table["imps79o"] - 1
        pm.OrderedLogistic("y", eta, cutpoints, compute_p=False, observed=y, dims="obs")
    return model


def sample(table, draws_per_chain, path):
    """Compile and sample with nutpie; store the result with its `Cost`."""
    import nutpie

    model = build_model(table)
    settings = {"chains": 4, "draws": draws_per_chain, "seed": 0, "save_warmup": False}
    if draws_per_chain < 1000:
        settings["tune"] = 100
    outcome = measured(
        lambda: nutpie.sample(nutpie.compile_pymc_model(model), progress_bar=False, **settings)
    )
    path.write_bytes(pickle.dumps(outcome))


def stored(path):
    """Return the posterior that `sample` stored, and what it cost."""
    return pickle.loads(path.read_bytes())


def read_and_check(table, path):
    (idata, _), model = stored(path), build_model(table)

    def first():
        import ordcheck as oc

        fit = oc.from_pymc(idata, model, data=table, time="week")
        oc.check(fit, random_seed=0, progressbar=False)
        return lambda: oc.check(fit, random_seed=0, progressbar=False)

    again, cost = measured(first)
    return replace(cost, repeat=timed(again))
