"""Threads for sync tools and models.

A thread cannot be stopped, so a stuck call keeps its thread. Each pool has its own bound, which
keeps the damage to that pool, and the threads are daemons, so they never hold up the exit.
"""

import sys
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context, copy_context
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
    """Call `function` in a thread of the named pool, and return its future.

    Past the pool's bound the call queues, and its future can be cancelled until it starts.
    """
    future: Future[T] = Future()
    threads = _pools().get(pool) or _pools().setdefault(pool, _Pool(pool, bound))
    threads.start(future, partial(copy_context().run, function))
    return future


def require_threads(*, real: bool) -> None:
    """Raise if gevent's patching would make threads hang.

    Its queues cannot wake an OS thread. Pass `real` for a second event loop, which needs one.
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


class _Pool:
    """Gives each job an idle thread or a new one. Once there are `bound` threads, jobs queue."""

    def __init__(self, name: str, bound: int) -> None:
        self.name = name
        self.bound = bound
        self.lock = Lock()
        self.threads = 0
        self.idle: list[SimpleQueue[_Job]] = []
        """The inbox of each idle thread."""
        self.queued: OrderedDict[Future[Any], Callable[[], object]] = OrderedDict()

    def start(self, future: Future[Any], call: Callable[[], object]) -> None:
        with self.lock:
            if not self.idle and self.threads < self.bound:
                inbox: SimpleQueue[_Job] = SimpleQueue()
                thread = Thread(target=self.serve, args=[inbox], name=self.name, daemon=True)
                Context().run(thread.start)  # it outlives this job, so it takes nothing from it
                self.threads += 1
                self.idle.append(inbox)
            if self.idle:
                self.idle.pop().put((future, call))  # the newest, so that spare threads expire
            else:
                self.queued[future] = call
                future.add_done_callback(self.forget)

    def forget(self, future: Future[Any]) -> None:
        """Unqueue a cancelled call, or such calls would pile up behind stuck threads."""
        with self.lock:
            self.queued.pop(future, None)

    def serve(self, inbox: SimpleQueue[_Job]) -> None:
        while True:
            try:
                self.work(inbox, inbox.get(timeout=_IDLE_SECONDS))
            except Empty:
                with self.lock:
                    if inbox.empty():
                        self.idle.remove(inbox)
                        self.threads -= 1
                        return

    def work(self, inbox: SimpleQueue[_Job], job: _Job) -> None:
        report = _perform(*job)
        with self.lock:  # before reporting, or the caller's next call would start a thread
            if self.queued:
                inbox.put(self.queued.popitem(last=False))
            else:
                self.idle.append(inbox)
        report()


def _perform(future: Future[Any], call: Callable[[], object]) -> Callable[[], object]:
    """Make the call, and return a function that puts its result in the future."""
    if not future.set_running_or_notify_cancel():
        return lambda: None
    try:
        return partial(future.set_result, call())
    except BaseException as error:
        return partial(future.set_exception, error)


_pools = per_process(dict[str, _Pool])
