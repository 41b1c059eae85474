"""Draw the manual's figures from the study's designs: `python -m benchmarks.gallery`.

Every figure shows the first data set of its design, whatever `check` makes of it. The causes
are printed, so that the captions in docs/gallery.md can be compared with them.
"""

import argparse
from dataclasses import replace
from functools import cache, partial
from io import BytesIO
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
from PIL import Image

import ordcheck as oc

from .study.designs import BASE_MODEL, DESIGNS
from .study.fits import fitted
from .study.models import Model

FIGURES = Path(__file__).parents[1] / "docs" / "figures"
SEED = 0
LARGE = {"subjects": 1000}  # for faults that are hard to see in a plot of 100
WITH_AGE = {"model": Model((*BASE_MODEL.terms, "age"))}
QUIET = {"progressbar": False}
SEEDED = QUIET | {"random_seed": SEED}


@cache
def checked(posteriors, name, by=None, **changes):
    """Return the report on a design, with some changes to its trial."""
    design = DESIGNS[name]
    fit = fitted(replace(design, trial=replace(design.trial, **changes)), SEED, posteriors)
    report = oc.check(fit, by=by, **SEEDED)
    print(name, changes or "", "passed" if report.passed else "flagged")
    for row in report.causes.itertuples():
        print(f"  {row.cause} (p = {row.pvalue:.1g}): {row.finding}")
    return report


def residuals(report, ax, by="t", **keywords):
    oc.plot_residuals(report.fit, by, report=report, ax=ax, **SEEDED, **keywords)


def calibration(report, ax):
    oc.plot_calibration(report.fit, report=report, ax=ax, **SEEDED)


def dependence(report, ax):
    oc.plot_dependence(report.fit, ci_prob=0.95, ax=ax, **SEEDED)


def effects(report, ax):
    oc.plot_effects(report.fit, by=[], kind="density", ax=ax, **QUIET)


def titled_rows(titles, height=3.1):
    """Return a figure, and a subfigure under each title."""
    figure = plt.figure(figsize=(8, height * len(titles)), layout="constrained")
    parts = figure.subfigures(2 * len(titles), height_ratios=[0.3, height - 0.3] * len(titles))
    for heading, title in zip(parts[::2], titles, strict=True):
        heading.text(0.01, 0.4, title, va="center", size="large", weight="bold")
    return figure, parts[1::2]


def share_y(figure):
    ends = [end for ax in figure.axes for end in ax.get_ylim()]
    for ax in figure.axes:
        ax.set_ylim(min(ends), max(ends))


def pair(draw, correct, wrong, title):
    figure, rows = titled_rows(["Correct model", title])
    for report, row in zip([correct, wrong], rows, strict=True):
        draw(report, row)
    share_y(figure)
    return figure


def dropout(report):
    levels = ["marginal", "on_study"]
    figure, rows = titled_rows([f"Correct model with dropout, {level} level" for level in levels])
    for level, row in zip(levels, rows, strict=True):
        oc.plot_residuals(report.fit, "t", level=level, ax=row, **SEEDED)
    share_y(figure)
    return figure


def overview():
    """Show a model whose subjects' effects make up for a wrong exposure."""
    rng, hours = np.random.default_rng(1), [0, 0.5, 1, 2, 4, 8, 12, 24]
    relief = ["none", "mild", "moderate", "complete"]
    subject = np.arange(150).repeat(len(hours))
    table = pd.DataFrame(
        {"hour": np.tile(hours, 150), "dose": np.take([50, 200, 800], subject % 3)}
    )
    profile = 0.06 * (np.exp(-0.2 * table.hour) - np.exp(-1.2 * table.hour)).to_numpy()
    true_conc = profile * 100 * table.dose / (50 + table.dose)
    effect = 6 * true_conc / (true_conc + rng.lognormal(0.4, 0.5, 150)[subject])
    y = np.digitize(effect + rng.logistic(size=len(table)), [1.5, 3.0, 4.5])
    with pm.Model(coords={"subject": range(150)}) as model:
        z = pm.Normal("z", dims="subject")
        ec50 = pm.math.exp(pm.Normal("log_ec50", 1, 1.5) + pm.HalfNormal("omega") * z)[subject]
        conc, ordered = profile * table.dose.to_numpy(), pm.distributions.transforms.ordered
        cutpoints = pm.Normal("cutpoints", [0, 2, 4], 3, transform=ordered)
        eta = pm.Normal("emax", 0, 5) * conc / (ec50 + conc)
        pm.OrderedLogistic("relief", eta, cutpoints, observed=y, compute_p=False)
        idata = pm.sample(500, tune=500, chains=2, **SEEDED)
    fit = oc.from_pymc(idata, model, data=table, time="hour", categories=relief)
    figure, (row,) = titled_rows(
        ["Simulated trial: the fitted effects hide most of a wrong exposure"], 5.2
    )
    oc.plot_calibration(fit, ax=row, **SEEDED)
    return figure


def figures(posteriors):
    """Yield each figure with its name."""
    report = partial(checked, posteriors)
    base, large = report("base"), report("base", **LARGE)
    yield "overview", overview()
    for name, draw, title in [
        ("curved_trend", residuals, "Curved trend"),
        ("non_proportional_odds", partial(residuals, by="arm"), "Non-proportional odds"),
        ("random_slope", dependence, "Missing random slope"),
        ("serial_correlation", dependence, "Serial correlation"),
    ]:
        yield name, pair(draw, base, report(name), title)
    for name, draw, title in [
        ("bimodal_effects", effects, "Bimodal effects"),
        ("wrong_link", calibration, "Wrong link"),
    ]:
        yield name, pair(draw, large, report(name, **LARGE), title)
    name, by_age = "omitted_covariate", partial(residuals, by="age", bins=4)
    with_age, without = report(name, **LARGE, **WITH_AGE), report(name, "age", **LARGE)
    yield name, pair(by_age, with_age, without, "Omitted covariate")
    yield "dropout", dropout(report("heavy_dropout", **LARGE))


def save(figure, path):
    """Write a PNG with a palette, which keeps it small."""
    buffer = BytesIO()
    figure.savefig(buffer, dpi=150, facecolor="white")
    plt.close(figure)
    image = Image.open(buffer).convert("RGB")
    image.quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gallery", description=__doc__)
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keep and reuse posteriors here")
    parser.add_argument("--out", type=Path, default=FIGURES, metavar="DIR", help="write PNGs here")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    plt.switch_backend("agg")
    for name, figure in figures(options.cache):
        save(figure, options.out / f"{name}.png")


if __name__ == "__main__":
    main()
