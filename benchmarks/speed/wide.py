"""Every function at every level, on small, large and awkward fits."""

from dataclasses import replace

import ordcheck as oc

from .calls import BY_LEVEL, CALLS, LEVELS
from .measuring import timed
from .processes import Worker, WorkerError
from .tables import number, print_table, progress
from .workloads import WIDE

NAMES = [*WIDE, *CALLS, *LEVELS]
READING = ("reading", None)

_state = {}  # what a worker keeps between calls


def prepare(workload):
    """Build the problem in this process, and return the seconds that reading it takes."""
    _state["problem"] = workload.build()
    return timed(_state["problem"].read)


def time_cell(name, level):
    """Return a cell's text and a note. The fit is new, so that no cell gains from another."""
    fit, keywords = _state["problem"].read(), {"level": level} if level else {}
    try:
        return number(timed(lambda: CALLS[name](fit, **keywords))), None
    except oc.OrdcheckError as error:
        return "refused", str(error)


def time_column(label, workload, cells, limit):
    """Return each cell's text and note. A cell that overruns or fails costs the worker."""
    column, pending = {}, list(cells)
    while pending:
        with Worker() as worker:
            try:
                column.setdefault(READING, (number(worker.call(prepare, workload)), None))
            except WorkerError as error:
                return {READING: failure(error)} | column
            try:
                while pending:
                    cell = pending.pop(0)
                    column[cell] = worker.call(time_cell, *cell, limit=limit)
                    progress(f"{label}, {title(*cell)}: {column[cell][0]}")
            except TimeoutError:
                column[cell] = (f"**> {limit:g}**", None)
                progress(f"{label}, {title(*cell)}: stopped")
            except WorkerError as error:
                column[cell] = failure(error)
    return column


def failure(error):
    progress(error)
    return "**failed**", str(error).splitlines()[-1]


def title(name, level):
    return f"{name}, {level}" if level else name


def chosen(names, only):
    return [name for name in names if name in only] or list(names)


def run(options):
    cells = [
        (name, level)
        for name in chosen(CALLS, options.only)
        for level in (chosen(LEVELS, options.only) if name in BY_LEVEL else [None])
    ]
    columns = {}
    for label in chosen(WIDE, options.only):
        workload = replace(WIDE[label], draws=options.draws)
        workload = workload.tiny() if options.quick else workload
        columns[label] = time_column(label, workload, cells, options.limit)
    rows = [
        {"Seconds": title(*cell)}
        | {label: column.get(cell, [""])[0] for label, column in columns.items()}
        for cell in [READING, *cells]
    ]
    notes = [
        f"{workload.draws:,} draws. Each cell is the first call on a newly read fit. A column "
        "shares one process, so the first cell to need a kernel pays for loading or compiling it.",
        "Columns without a size have 2,000 records, and are read by `from_pymc`.",
        *(f"{label}: {note}" for label in columns for _, note in columns[label].values() if note),
    ]
    print_table(rows, notes)
