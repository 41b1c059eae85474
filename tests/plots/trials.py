"""Small trials whose posterior sits at the truth, with any labels."""

import numpy as np
import pandas as pd
import xarray as xr

import ordcheck as oc


def trial_fit(
    categories=(0, 1, 2), arms=("a", "b"), times=range(5), *, subjects=60, bend=0.0, **kw
):
    """Return a fit to simulated records, whose middle visit is shifted by `bend`."""
    rng, times = np.random.default_rng(1), pd.Series(times)
    who, visit = np.divmod(np.arange(subjects * len(times)), len(times))
    cuts, b = np.linspace(-2, 2, len(categories) + 1)[1:-1] * 1.5, rng.normal(size=subjects)
    t = visit / len(times)
    latent = b[who] + t + bend * (visit == len(times) // 2) + rng.logistic(size=len(who))
    response, time = kw.pop("response", "pain"), kw.pop("time_name", "week")
    table = pd.DataFrame(
        {
            response: pd.Categorical.from_codes(
                cuts.searchsorted(latent), categories, ordered=True
            ),
            "patient": who,
            "t": t,
            time: times.iloc[visit].reset_index(drop=True),
            "arm": np.asarray(arms)[who % len(arms)],
            "age": rng.normal(50, 10, subjects)[who],
        }
    )
    shape, dims = (2, 40), ("chain", "draw")
    posterior = xr.Dataset(
        {
            "cutpoints": ((*dims, "cut"), cuts + rng.normal(0, 0.01, (*shape, 1))),
            "sd": (dims, rng.normal(1, 0.01, shape)),
            "b": ((*dims, "patient"), b + rng.normal(0, 0.1, (*shape, subjects))),
        },
        {"chain": range(2), "draw": range(40), "patient": range(subjects)},
    )
    return oc.from_arviz(
        xr.DataTree.from_dict({"posterior": posterior}),
        response=response,
        subject="patient",
        predictor=lambda v: v.b + v.t,
        random_effects={"b": "sd"},
        data=table,
        **{"time": time} | kw,
    )
