"""A pool of processes for CPU-heavy tools, in which a timeout really ends the work.

Workers are fresh interpreters. Unlike multiprocessing's they never import the main script, so a
script needs no `__main__` guard.
"""

import asyncio
import atexit
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from multiprocessing.connection import Pipe
from threading import Lock
from typing import Any

import cloudpickle

from backtrail.per_process import keep_from_children, per_process
from backtrail.tools.classify import ClassifiedError
from backtrail.tools.errors import ToolError
from backtrail.tools.execution.threads import start_in_thread
from backtrail.tools.processes.groups import adopt_group, kill_group, require_groups
from backtrail.tools.processes.worker import find_function

WORKERS = max(2, os.cpu_count() or 1)


async def run_in_process(function: Callable[..., object], kwargs: Mapping[str, Any]) -> object:
    """Call `function(**kwargs)` in a worker. Cancelling the call kills that worker."""
    require_groups()
    job = _Job(_request(function, kwargs))
    future = start_in_thread(job.run, "process pool", bound=WORKERS)
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        job.cancel()
        raise


def _request(function: Callable[..., object], kwargs: Mapping[str, Any]) -> bytes:
    try:
        call = cloudpickle.dumps((_address(function) or function, dict(kwargs)))
    except Exception as error:
        raise ToolError(
            f"The function or its arguments cannot be sent to another process: {error}. "
            "Define it at the top level of a module that can be imported.",
            "internal",
            happened=False,
        ) from error
    return pickle.dumps((sys.path, call))


@cache
def _address(function: Callable[..., object]) -> tuple[str, str] | None:
    """Return where a worker can import the function from, or None if it must be pickled whole."""
    name = getattr(function, "__module__", "__main__")
    if name == "__main__" or name not in sys.modules:
        return None
    top = name.partition(".")[0]
    found, loaded = PathFinder.find_spec(top), getattr(sys.modules.get(top), "__spec__", None)
    importable = "built-in", "frozen", *([found.origin] if found else [])
    if not (loaded and loaded.origin in importable):  # a file that was loaded by path
        cloudpickle.register_pickle_by_value(sys.modules[name])
        return None
    with suppress(AttributeError):
        if find_function(name, function.__qualname__) is function:
            return name, function.__qualname__
    return None


class _Worker:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        keep_from_children(self.connection)
        with theirs:
            module = find_function.__module__
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        adopt_group(self.process.pid)

    def end(self) -> int:
        kill_group(self.process.pid)
        self.connection.close()
        return self.process.wait()


_idle = per_process(list[_Worker])


def _take_worker() -> _Worker:
    with suppress(IndexError):
        while (worker := _idle().pop()).process.poll() is not None:
            worker.end()
        return worker
    return _Worker()


@atexit.register
def close_processes() -> None:
    """End the idle workers. A busy one is killed once this process has ended."""
    with suppress(IndexError):
        while True:
            _idle().pop().end()


class _Job:
    def __init__(self, request: bytes) -> None:
        self.request = request
        self.lock = Lock()
        self.worker: _Worker | None = None
        self.cancelled = False

    def cancel(self) -> None:
        with self.lock:
            self.cancelled = True
            if self.worker:
                kill_group(self.worker.process.pid)

    def run(self) -> object:
        self.worker = worker = _take_worker()
        reply = None
        with suppress(EOFError, OSError):
            if not self.cancelled:
                worker.connection.send_bytes(self.request)
                reply = worker.connection.recv()
        with self.lock:
            self.worker = None
        if reply is None or self.cancelled:
            raise ToolError(f"The tool's process died with code {worker.end()}.", "in_doubt")
        _idle().append(worker)
        payload, failure = reply
        if failure is None:
            return pickle.loads(payload)
        try:
            error = pickle.loads(payload)
        except Exception:  # many exception classes cannot be rebuilt from their args
            error = None
        if error is None:
            raise ClassifiedError(failure)
        raise error from ClassifiedError(failure)  # pickle drops the causes, which this sums up
