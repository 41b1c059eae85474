"""Time a Markov model's levels against its sequential one, as a Markdown table."""

import time
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

import ordcheck as oc

from .study.tables import markdown

SUBJECTS, VISITS, DRAWS = 150, 10, 200
LEVELS = ("sequential", "marginal", "held_out", "on_study")


def trial(categories, is_regular, rng):
    """Return records with a random intercept and the previous response, until subjects leave."""
    gaps = 1 + rng.random((SUBJECTS, VISITS)) * (not is_regular)
    t, b = gaps.cumsum(axis=1) / VISITS, rng.normal(0, 1.2, SUBJECTS)
    y = np.zeros((SUBJECTS, VISITS + 1), int)
    for j in range(VISITS):
        latent = b + 2 * y[:, j] / categories - t[:, j] + rng.logistic(size=SUBJECTS)
        y[:, j + 1] = np.digitize(latent, np.linspace(-2, 2, categories - 1))
    leaves = rng.random(t.shape) < 0.1 * y[:, 1:] / categories
    columns = {"id": np.indices(t.shape)[0], "t": t, "last": y[:, :-1], "y": y[:, 1:]}
    return pd.DataFrame({name: x[leaves.cumsum(axis=1) == leaves] for name, x in columns.items()})


def read(table, categories, n_effects, rng):
    def around(value):
        return value + 0.1 * rng.normal(size=(1, DRAWS))

    sample, cutpoints = ("chain", "draw"), np.linspace(-2, 2, categories - 1)
    posterior = {name: (sample, around(x)) for name, x in {"sd": 1.2, "sd_u": 0.6, "g": 2}.items()}
    posterior["cutpoints"] = (*sample, "cut"), around(0)[..., None] + cutpoints
    return oc.from_arviz(
        xr.DataTree.from_dict({"posterior": xr.Dataset(posterior)}),
        data=table,
        response="y",
        subject="id",
        time="t",
        predictor=lambda v: (
            v.b + v.g * v.last / categories + (v.u - 1 if n_effects > 1 else -1) * v.t
        ),
        random_effects=dict([("b", "sd"), ("u", "sd_u")][:n_effects]),
    )


def seconds(fit, level):
    start = time.perf_counter()
    oc.cumulative_probabilities(fit, level=level, progressbar=False)
    return time.perf_counter() - start


def main():
    rng, rows = np.random.default_rng(0), []
    warm_up = read(trial(3, True, rng), 3, 1, rng)
    for level in LEVELS:
        seconds(warm_up, level)
    for categories, n_effects, is_regular in product((2, 4, 11), (1, 2), (True, False)):
        fit = read(trial(categories, is_regular, rng), categories, n_effects, rng)
        sequential, *others = (seconds(fit, level) for level in LEVELS)
        row = {
            "K": categories,
            "Effects": n_effects,
            "Times": "common" if is_regular else "irregular",
        }
        row["Sequential, s"] = f"{sequential:.2f}"
        row |= {level: f"{x / sequential:.1f}" for level, x in zip(LEVELS[1:], others, strict=True)}
        rows.append({name: str(x) for name, x in row.items()})
    print(markdown(rows))


if __name__ == "__main__":
    main()
