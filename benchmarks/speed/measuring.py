"""Wall time and peak memory of a call."""

import gc
import threading
import time
from dataclasses import dataclass

import psutil

INTERVAL = 0.01  # seconds between samples of the resident set


@dataclass(frozen=True)
class Cost:
    seconds: float
    memory: float  # bytes at the peak, beyond those resident before the call
    repeat: float | None = None  # seconds for the same call again
    error: float | None = None


def timed(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def measured(function):
    """Return the function's result and its `Cost`."""
    gc.collect()
    process, done = psutil.Process(), threading.Event()
    resident = [process.memory_info().rss]

    def watch():
        while not done.wait(INTERVAL):
            resident.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        started = time.perf_counter()
        result = function()
        seconds = time.perf_counter() - started
    finally:
        done.set()
        watcher.join()
    return result, Cost(seconds, max(*resident, process.memory_info().rss) - resident[0])
