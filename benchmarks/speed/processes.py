"""Calling functions in fresh processes."""

import logging
import multiprocessing
import os
import traceback
from unittest import mock


class WorkerError(Exception):
    """The function raised, or its process died."""


class Worker:
    """A fresh interpreter, with these extra environment variables."""

    def __init__(self, **environment):
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=serve, args=(far_end,))
        with mock.patch.dict(os.environ, environment):
            self.process.start()
        far_end.close()

    def call(self, function, *args, limit=None):
        self.pipe.send((function, args))
        if not self.pipe.poll(limit):
            raise TimeoutError
        try:
            result = self.pipe.recv()
        except EOFError:
            raise WorkerError("The process died; it may have run out of memory.") from None
        if isinstance(result, WorkerError):
            raise result
        return result

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.join()
        self.pipe.close()


def serve(pipe):
    logging.disable(logging.INFO)
    while True:
        function, args = pipe.recv()
        try:
            pipe.send(function(*args))
        except Exception:
            pipe.send(WorkerError(traceback.format_exc()))


def in_fresh_process(function, *args, **environment):
    with Worker(**environment) as worker:
        return worker.call(function, *args)
