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
from PIL import Image

import ordcheck as oc

from .study.designs import BASE_MODEL, DESIGNS
from .study.fits import fitted, sampled, to_datatree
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
    oc.plot_effects(report.fit, by=[], ax=ax, **QUIET)
    ax.axes[0].set(xlim=(-2, 2), ylim=(-2, 2))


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
        ax.set_ylim(1.1 * min(ends), 1.1 * max(ends))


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


def overview(posteriors):
    """Show the curved trend again, under the names that a trial might use."""
    trial = DESIGNS["curved_trend"].trial
    table, draws = sampled(trial, SEED, posteriors)
    fit = oc.from_arviz(
        to_datatree(draws, table),
        data=table.rename(columns={"y": "pain"}).assign(week=(10 * table.t).round()),
        response="pain",
        categories=dict(enumerate(["none", "mild", "moderate", "severe"])),
        subject="subject",
        time="week",
        predictor=trial.model.predictor,
        random_effects=trial.model.random_effects,
    )
    figure, (top, bottom) = titled_rows(
        ["Simulated trial: a straight trend fitted to a curved one", "Where the check finds misfit"]
    )
    oc.plot_vpc(fit, kind="cumulative", ci_prob=0.95, ax=top, **SEEDED)
    residuals(oc.check(fit, **SEEDED), bottom, by="week")
    return figure


def figures(posteriors):
    """Yield each figure with its name."""
    report = partial(checked, posteriors)
    base, large = report("base"), report("base", **LARGE)
    yield "overview", overview(posteriors)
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
