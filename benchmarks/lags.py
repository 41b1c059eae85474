"""Misses and false alarms of the test for lagged inputs: ``python -m benchmarks.lags``."""

import argparse

import numpy as np
import pandas as pd
import xarray as xr

import ordcheck as oc

CUTPOINTS = np.array([-1.0, 0.3, 1.6])
SIZES = {"8 x 4": (8, 4), "20 x 5": (20, 5), "100 x 6": (100, 6), "30 x 50": (30, 50)}


class Subjects:
    """What a rule for the input may use: the past, the subjects' effects and arms, and chance."""

    def __init__(self, rng, size, visits):
        self.rng, self.size = rng, size
        self.b, self.arm = rng.normal(0, 1.5, size), rng.permutation(size) % 2
        self.own, self.order = rng.normal(size=size), rng.random((size, visits)).argsort(axis=1)
        self.y, self.x = np.zeros((size, 0)), np.zeros((size, 0))

    def noise(self):
        return self.rng.normal(size=self.size)

    def back(self, values, lag=1):
        return values[:, -lag] if values.shape[1] >= lag else np.zeros(self.size)

    @property
    def j(self):
        return self.y.shape[1]

    @property
    def last(self):
        return self.back(self.y)

    @property
    def before(self):
        return self.back(self.x)


def design(rule, effect=0.6, run_in=0, kept=1.0, dropout=False):
    return {"rule": rule, "effect": effect, "run_in": run_in, "kept": kept, "dropout": dropout}


# The test's thresholds were set on these.
TUNING = {
    "previous score": design(lambda s: s.last),
    "previous score in one arm": design(lambda s: (s.last + 1) * s.arm * (s.j > 0)),
    "exponential average, run-in dropped": design(
        lambda s: 0.5 * s.before + 0.5 * (s.last - 1.5), run_in=1
    ),
    "mean of earlier scores, run-in dropped": design(
        lambda s: s.y.mean(axis=1) if s.j else s.last, run_in=2
    ),
    "coin": design(lambda s: s.noise() > 0, 3),
    "drift": design(lambda s: s.before + 0.5 * s.noise(), 2),
    "noise": design(lambda s: s.noise()),
    "cyclic crossover, effect 3": design(lambda s: (s.order[:, 0] + s.j) % 3 - 1, 3),
    "marker that follows the effect": design(lambda s: s.b + 0.7 * s.noise()),
}
LAGS = {
    "Previous score at least 2": design(lambda s: s.last >= 2),
    "The same, with 30% of records missing": design(lambda s: s.last >= 2, kept=0.7),
    "Previous score, two run-in visits dropped": design(lambda s: s.last, run_in=2),
    "Share of earlier scores above 1, run-in dropped": design(
        lambda s: (s.y > 1).mean(axis=1) if s.j else s.last, 2, run_in=3
    ),
    "Slow average of earlier scores, run-in dropped": design(
        lambda s: 0.85 * s.before + 0.15 * s.last, run_in=5
    ),
    "Mean of the last three scores": design(lambda s: sum(s.back(s.y, k) for k in (1, 2, 3)) / 3),
    "Score three visits back": design(lambda s: s.back(s.y, 3)),
    "Worst score so far": design(lambda s: s.y.max(axis=1, initial=0)),
    "Last change in score": design(lambda s: s.last - s.back(s.y, 2)),
    "Previous score, fading with an irregular gap": design(
        lambda s: s.last * np.exp(-s.rng.gamma(4, 0.15, s.size))
    ),
    "Previous score plus a continuous covariate": design(lambda s: s.last + s.noise()),
    "Dose titrated by rule": design(lambda s: (s.before + np.sign(s.last - 1.5)).clip(0, 4), -0.4),
    "Rescue dose, given after 70% of bad scores": design(
        lambda s: (s.last >= 2) & (s.rng.random(s.size) < 0.7), -1, dropout=True
    ),
}
INNOCENT = {
    "Randomised crossover, effect of 6 logits": design(lambda s: s.order[:, s.j] % 2 - 0.5, 6),
    "Doses in random order, 2 logits a step": design(lambda s: s.order[:, s.j] % 4 - 1.5, 2),
    "Crossover with run-in dropped, 30% missing": design(
        lambda s: (s.arm + s.j) % 2 - 0.5, 5, run_in=1, kept=0.7
    ),
    "Strong exposure that accumulates": design(
        lambda s: 0.6 * s.before + np.exp(0.5 * s.own) * s.arm - 0.5, 2
    ),
    "Strong autocorrelated exposure, with dropout": design(
        lambda s: 0.8 * s.before + s.noise(), 2.5, dropout=True
    ),
    "Switch of treatment at a random visit": design(lambda s: (s.j > s.order[:, 0]) - 0.5, 5),
    "Arm with an effect of 8 logits": design(lambda s: s.arm - 0.5, 8),
    "Baseline score outside the records": design(
        lambda s: np.digitize(s.b + s.own, CUTPOINTS) - 1.5, 1
    ),
    "Another score that shares the effect": design(
        lambda s: np.digitize(s.b + s.noise(), CUTPOINTS) - 1.5, dropout=True
    ),
    "Rare event, 3% of records": design(lambda s: s.rng.random(s.size) < 0.03, 4),
}


def simulate(rng, size, visits, rule, effect, run_in, kept, dropout):
    s = Subjects(rng, size, visits + run_in)
    for _ in range(visits + run_in):
        x = np.asarray(rule(s), float)
        y = np.digitize(s.b + effect * x + rng.logistic(size=size), CUTPOINTS)
        s.x, s.y = np.column_stack([s.x, x]), np.column_stack([s.y, y])
    who, visit = np.indices((size, visits)).reshape(2, -1)
    table = pd.DataFrame({"id": who, "t": visit, "x": s.x[:, run_in:].ravel()})
    table["y"] = s.y[:, run_in:].ravel().astype(int)
    leaves = dropout & (table.y == 3) & (rng.random(len(table)) < 1.5 / visits)
    on_study = leaves.groupby(table.id).cumsum() == leaves
    return table[on_study & (rng.random(len(table)) < kept)]


def is_found(table):
    variables = {"cutpoints": (("chain", "draw", "cut"), [[CUTPOINTS]])}
    fit = oc.from_arviz(
        xr.DataTree.from_dict({"posterior": xr.Dataset(variables)}),
        data=table,
        response="y",
        subject="id",
        time="t",
        predictor=lambda v: v.b + v.x,
        random_effects={"b": 1.5},
    )
    return bool(fit.design.lagged)


def print_rates(title, designs, seeds):
    print(f"\n| {title} | {' | '.join(SIZES)} |\n|---|{'---|' * len(SIZES)}")
    for name, own in designs.items():
        tables = (
            [simulate(np.random.default_rng(i), *n, **own) for i in seeds] for n in SIZES.values()
        )
        rates = [f"{np.mean([is_found(table) for table in group]):.0%}" for group in tables]
        print(f"| {name} | {' | '.join(rates)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100, help="tables in each cell")
    parser.add_argument("--tuning", action="store_true", help="run only the tuning designs")
    options = parser.parse_args()
    if options.tuning:
        print_rates("Refused", TUNING, range(options.count))
    else:
        print_rates("Lag found", LAGS, range(2000, 2000 + options.count))
        print_rates("False alarm", INNOCENT, range(2000, 2000 + options.count))
