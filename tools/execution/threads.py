"""Threads for sync tools and models.

A thread cannot be stopped, so a stuck call keeps its thread. Each pool has its own bound, which
keeps the damage to that pool, and the threads are daemons, so they never hold up the exit.
"""

import sys
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from typing import Any, TypeAlias, TypeVar

from backtrail.errors import BacktrailError
from backtrail.per_process import per_process

T = TypeVar("T")
_Job: TypeAlias = tuple[Future[Any], Callable[[], object]]

_IDLE_SECONDS = 60.0


def start_in_thread(function: Callable[[], T], pool: str, bound: int = 256) -> Future[T]:
    """Past the pool's bound the call queues, and its future can be cancelled until it starts."""
    future: Future[T] = Future()
    lanes = _lanes()
    threads = lanes.get(pool) or lanes.setdefault(pool, _Lane(pool, bound))
    threads.start(future, partial(copy_context().run, function))
    return future


def require_threads(*, real: bool) -> None:
    """Raise where gevent's patching would make threads hang.

    Its queues cannot wake a real thread, and only a `real` one can run a second event loop.
    """
    if not (monkey := sys.modules.get("gevent.monkey")):
        return
    are_greenlets = monkey.is_module_patched("threading")
    if (real and are_greenlets) or (monkey.is_module_patched("queue") and not are_greenlets):
        raise BacktrailError(
            "Backtrail needs Python's own threads and queues, but gevent has patched them. Use "
            "`monkey.patch_all(thread=False, queue=False)`, or keep `patch_all()` and leave runs "
            "to a `backtrail worker` with `engine.submit`."
        )


class _Lane:
    """One thread is called at a time, and calls the next if jobs are left when it starts on one.

    So slow jobs each get a thread at once, while a burst of quick ones wakes only two.
    """

    def __init__(self, name: str, bound: int) -> None:
        self.name = name
        self.bound = bound
        self.lock = Lock()
        self.threads = 0
        self.idle: list[SimpleQueue[None]] = []
        self.is_one_coming = False
        self.queued: OrderedDict[Future[Any], Callable[[], object]] = OrderedDict()

    def start(self, future: Future[Any], call: Callable[[], object]) -> None:
        with self.lock:
            self.call_thread()
            self.queued[future] = call
            if not self.is_one_coming:
                future.add_done_callback(self.forget)

    def call_thread(self) -> None:
        if self.is_one_coming:
            return
        if self.idle:
            self.idle.pop().put(None)  # the newest, so that spare threads expire
        elif self.threads < self.bound:
            Thread(target=self.serve, name=self.name, daemon=True).start()
            self.threads += 1
        else:
            return
        self.is_one_coming = True

    def forget(self, future: Future[Any]) -> None:
        """Cancelled calls must not pile up behind threads that are stuck for good."""
        with self.lock:
            self.queued.pop(future, None)

    def serve(self) -> None:
        bell: SimpleQueue[None] = SimpleQueue()
        while True:
            self.work(bell)
            try:
                bell.get(timeout=_IDLE_SECONDS)
            except Empty:
                with self.lock:
                    if bell.empty():
                        self.idle.remove(bell)
                        self.threads -= 1
                        return
                bell.get()

    def work(self, bell: SimpleQueue[None]) -> None:
        with self.lock:
            self.is_one_coming = False
            job = self.take(bell)
        while job:
            report = _performed(*job)
            with self.lock:  # before reporting, or the caller's next call would start a thread
                job = self.take(bell)
            report()

    def take(self, bell: SimpleQueue[None]) -> _Job | None:
        if not self.queued:
            self.idle.append(bell)
            return None
        job = self.queued.popitem(last=False)
        if self.queued:
            with suppress(RuntimeError):  # the system has no thread to spare, so the rest wait
                self.call_thread()
        return job


def _performed(future: Future[Any], call: Callable[[], object]) -> Callable[[], object]:
    """Returns the function that reports the result."""
    if not future.set_running_or_notify_cancel():
        return lambda: None
    try:
        return partial(future.set_result, call())
    except BaseException as error:
        return partial(future.set_exception, error)


_lanes = per_process(dict[str, _Lane])
