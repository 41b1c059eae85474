"""Simulate a small dose-response trial, fit an ordinal Emax model, and check it.

    python examples/quickstart.py [folder for the figures]

Set ORDCHECK_QUICK=1 for a smaller run.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import ordcheck as oc

QUICK = os.environ.get("ORDCHECK_QUICK", "0") not in ("", "0")
RELIEF = ["none", "mild", "moderate", "complete"]


def simulate_trial(n_subjects: int, seed: int = 1) -> pd.DataFrame:
    """Give each subject six doses in random order, one a week, and score the pain relief."""
    rng = np.random.default_rng(seed)
    doses = [0.0, 5.0, 10.0, 25.0, 50.0, 100.0]
    subject = np.repeat(np.arange(n_subjects), len(doses))
    week = np.tile(np.arange(1, len(doses) + 1), n_subjects)
    dose = np.concatenate([rng.permutation(doses) for _ in range(n_subjects)])
    baseline = rng.normal(0, 1.5, n_subjects)[subject]
    ed50 = rng.lognormal(np.log(15), 0.6, n_subjects)[subject]
    latent = baseline + 4 * dose / (ed50 + dose) + rng.logistic(size=len(dose))
    relief = np.digitize(latent, [0.5, 2.0, 3.5])
    return pd.DataFrame({"subject": subject, "week": week, "dose": dose, "relief": relief})


def emax_model(trial: pd.DataFrame) -> pm.Model:
    """Build a proportional-odds Emax model with a random intercept and a log-normal ED50."""
    index, subjects = pd.factorize(trial["subject"])
    with pm.Model(coords={"subject": subjects}) as model:
        dose = pm.Data("dose", trial["dose"].to_numpy())

        emax = pm.Normal("emax", 0, 5)
        typical_ed50 = pm.LogNormal("typical_ed50", np.log(20), 1)
        sd_baseline = pm.HalfNormal("sd_baseline", 2)
        sd_log_ed50 = pm.HalfNormal("sd_log_ed50", 0.5)
        cutpoints = pm.Normal(
            "cutpoints", [0, 2, 4], 3, transform=pm.distributions.transforms.ordered
        )

        baseline = sd_baseline * pm.Normal("z_baseline", dims="subject")
        ed50 = typical_ed50 * pm.math.exp(sd_log_ed50 * pm.Normal("z_ed50", dims="subject"))

        pm.OrderedLogistic(
            "relief",
            eta=baseline[index] + emax * dose / (ed50[index] + dose),
            cutpoints=cutpoints,
            observed=trial["relief"].to_numpy(),
            compute_p=False,
        )
    return model


def main(folder: Path) -> None:
    """Sample the model, print its checks, and save three figures in `folder`."""
    trial = simulate_trial(n_subjects=25 if QUICK else 60)
    model = emax_model(trial)
    draws = 200 if QUICK else 1000
    idata = pm.sample(draws, tune=draws, chains=2, cores=2, model=model, random_seed=1)

    fit = oc.from_pymc(idata, model, data=trial, time="week", categories=RELIEF)
    print(fit, end="\n\n")
    print(oc.check(fit), end="\n\n")  # the verdict, its findings, and the levels compared

    folder.mkdir(parents=True, exist_ok=True)
    for name, axes in {
        "calibration": oc.plot_calibration(fit, random_seed=1),
        "residuals": oc.plot_residuals(fit, by="dose", random_seed=1),
        "vpc": oc.plot_vpc(fit, x="dose", random_seed=1),
    }.items():
        path = folder / f"quickstart_{name}.png"
        axes[0, 0].figure.savefig(path, dpi=150)
        print(f"Saved {path}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", default="figures", type=Path)
    main(parser.parse_args().folder)
