"""Ordcheck against its baselines, each side in a fresh process."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from . import baselines, ours, quadrature, schizophrenia
from .measuring import Cost
from .processes import in_fresh_process
from .tables import megabytes, number, print_table, progress, verdict
from .workloads import WORKLOADS

ONE_CORE = dict.fromkeys(
    ["NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"
)
NOTES = [
    "First: reading and the first call in a fresh process, with Numba's disk cache warm unless "
    "the row says otherwise. Repeat: the call again on the same fit. Targets apply to the first.",
    "Pairs are baseline / ordcheck. Memory is the peak resident set beyond the inputs.",
    f"Error: the largest over {quadrature.CHECKED_DRAWS} draws and {quadrature.CHECKED_RECORDS} "
    "records, against a fine trapezoid rule.",
]


@dataclass(frozen=True)
class Comparison:
    work: str
    against: str
    baseline: Cost
    ours: Cost
    target: int
    note: str

    def row(self):
        sides, ratio = (self.baseline, self.ours), self.baseline.seconds / self.ours.seconds
        return {
            "Work": self.work,
            "Baseline": self.against,
            "Baseline, s": number(self.baseline.seconds),
            "First, s": number(self.ours.seconds),
            "Repeat, s": number(self.ours.repeat),
            "Error": " / ".join(f"{s.error:.1e}" for s in sides if s.error is not None),
            "Memory, MB": " / ".join(megabytes(side.memory) for side in sides),
            "Ratio": f"{number(ratio)}x",
            "Repeat ratio": f"{number(self.baseline.seconds / self.ours.repeat)}x",
            "Target": verdict(f"{self.target}x", ratio >= self.target),
        }


def workload_of(name, quick):
    return WORKLOADS[name].tiny() if quick else WORKLOADS[name]


def describe(work, name, workload):
    return f"{work}, {name} model, {workload.records:,} records x {workload.draws:,} draws"


def with_warm_caches(function, workload, *args):
    """Run once on a few draws to fill the compilers' disk caches, then again in a new process."""
    in_fresh_process(function, replace(workload, draws=40), *args)
    return in_fresh_process(function, workload, *args)


@cache  # several rows share this side
def our_marginal(name, quick):
    return with_warm_caches(ours.marginal_probabilities, workload_of(name, quick))


def against_numpy(name, against, rule, share, target, options, **environment):
    workload = workload_of(name, options.quick)
    n_timed = max(workload.draws // share, quadrature.CHECKED_DRAWS)
    return Comparison(
        describe("Marginal", name, workload),
        f"NumPy, {against}",
        in_fresh_process(baselines.numpy_quadrature, workload, rule, n_timed, **environment),
        our_marginal(name, options.quick),
        target,
        f"NumPy with {against} is single-threaded, and was timed on {n_timed:,} draws and scaled.",
    )


def intercept(options):
    rule = quadrature.gauss_hermite()
    yield against_numpy("intercept", "20 Gauss-Hermite nodes", rule, 4, 20, options)


def one_core(options):
    rule = quadrature.gauss_hermite()
    both = against_numpy("intercept", "20 Gauss-Hermite nodes", rule, 4, 10, options, **ONE_CORE)
    workload = workload_of("intercept", options.quick)
    cost = in_fresh_process(ours.marginal_probabilities, workload, **ONE_CORE)
    yield replace(both, work=f"{both.work}, one core", ours=cost)


def pk(options):
    yield against_numpy("pk", "1,024 Sobol nodes", quadrature.sobol(3), 25, 25, options)


def simulation(options):
    n_replicates = 200 if options.quick else baselines.REPLICATES
    for name in ("intercept", "pk"):
        workload = workload_of(name, options.quick)
        yield Comparison(
            describe("Marginal", name, workload),
            "`sample_posterior_predictive`, repeated",
            in_fresh_process(baselines.repeated_simulation, workload, n_replicates),
            our_marginal(name, options.quick),
            100,
            f"A standard error of 0.01 takes {baselines.REPLICATES:,} replicates of each draw. "
            f"{n_replicates:,} of {quadrature.CHECKED_DRAWS} draws were timed, and scaled.",
        )


def calibration(options):
    workload = workload_of("intercept", options.quick)
    baseline = with_warm_caches(baselines.arviz_calibration, workload)
    for work, call in [("Binned", "calibration"), ("Isotonic", "calibration_isotonic")]:
        yield Comparison(
            describe(f"{work} calibration at two levels", "intercept", workload),
            "`sample_posterior_predictive` and ArviZ's PAV",
            baseline,
            with_warm_caches(ours.summary, workload, call),
            3,
            "ArviZ's calibration ran on all draws. Neither side draws a figure.",
        )


def check(options):
    path, draws = options.schizophrenia, 25 if options.quick else 1000
    table = schizophrenia.load(path) if path else schizophrenia.simulate()
    trial = "the schizophrenia trial" if path else "a simulated trial"
    note = "`check` includes `import ordcheck`, and nutpie its compilation. Both sides start with "
    note += "empty disk caches, and then run again. Other imports and the model count on neither."
    with TemporaryDirectory() as scratch:
        store = Path(scratch) / "posterior.pickle"
        caches = {"NUMBA_CACHE_DIR": scratch, "PYTENSOR_FLAGS": f"base_compiledir={scratch}"}
        for state in ("empty", "warm"):
            in_fresh_process(schizophrenia.sample, table, draws, store, **caches)
            yield Comparison(
                f"`check`, {trial}, {len(table):,} records x {4 * draws:,} draws, {state} caches",
                "Sampling with nutpie",
                schizophrenia.stored(store)[1],
                in_fresh_process(schizophrenia.read_and_check, table, store, **caches),
                4,
                note,
            )


ROWS = {row.__name__: row for row in (intercept, one_core, pk, simulation, calibration, check)}
NAMES = list(ROWS)


def run(options):
    comparisons = []
    for name in options.only or ROWS:
        progress(name)
        comparisons += ROWS[name](options)
    print_table([c.row() for c in comparisons], NOTES + [c.note for c in comparisons])
