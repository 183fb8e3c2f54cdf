"""Threads for sync tools and models.

A thread cannot be stopped, so a stuck call keeps its thread. Each lane has its own bound, which
keeps the damage to that lane, and the threads are daemons, so they never hold up the exit.
"""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
_Job: TypeAlias = tuple[Future[Any], Callable[[], object]]

_IDLE_SECONDS = 60.0


def start_in_thread(function: Callable[[], T], lane: str, bound: int = 256) -> Future[T]:
    """Past the lane's bound the call queues, and its future can be cancelled until it starts."""
    future: Future[T] = Future()
    threads = _lanes.get(lane) or _lanes.setdefault(lane, _Lane(lane, bound))
    threads.start(future, partial(copy_context().run, function))
    return future


class _Lane:
    def __init__(self, name: str, bound: int) -> None:
        self.name = name
        self.bound = bound
        self.lock = Lock()
        self.threads = 0
        self.idle: deque[SimpleQueue[_Job]] = deque()
        self.queued: dict[Future[Any], Callable[[], object]] = {}

    def start(self, future: Future[Any], call: Callable[[], object]) -> None:
        with self.lock:
            if self.idle:
                self.idle.pop().put((future, call))  # the newest, so that spare threads expire
            elif self.threads < self.bound:
                inbox: SimpleQueue[_Job] = SimpleQueue()
                inbox.put((future, call))
                Thread(target=self.serve, args=[inbox], name=self.name, daemon=True).start()
                self.threads += 1
            else:
                self.queued[future] = call
                future.add_done_callback(self.forget)

    def forget(self, future: Future[Any]) -> None:
        """Cancelled calls must not pile up behind threads that are stuck for good."""
        with self.lock:
            self.queued.pop(future, None)

    def serve(self, inbox: SimpleQueue[_Job]) -> None:
        while True:
            try:
                self.perform(inbox, *inbox.get(timeout=_IDLE_SECONDS))
            except Empty:
                with self.lock:
                    if inbox.empty():
                        self.idle.remove(inbox)
                        self.threads -= 1
                        return

    def perform(
        self, inbox: SimpleQueue[_Job], future: Future[Any], call: Callable[[], object]
    ) -> None:
        report = None
        if future.set_running_or_notify_cancel():
            try:
                report = partial(future.set_result, call())
            except BaseException as error:
                report = partial(future.set_exception, error)
        # Be free before reporting, or the caller's next call would start another thread.
        with self.lock:
            if self.queued:
                oldest = next(iter(self.queued))
                inbox.put((oldest, self.queued.pop(oldest)))
            else:
                self.idle.append(inbox)
        if report:
            report()


_lanes: dict[str, _Lane] = {}
os.register_at_fork(after_in_child=_lanes.clear)
