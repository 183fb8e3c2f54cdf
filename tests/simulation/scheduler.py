"""Virtual time, and processes that can be killed or frozen between any two steps.

A step is one callback of an event loop: a task's code from one `await` to the next.
"""

import asyncio
from collections import deque
from contextvars import copy_context
from heapq import heappop, heappush
from itertools import count

_MOST_STEPS = 30_000  # a tree of a dozen sub-agents can need 15,000


class Step:
    __slots__ = ("args", "callback", "context", "process")

    def __init__(self, process, callback, args, context=None):
        self.process, self.callback, self.args, self.context = process, callback, args, context

    def cancel(self):
        self.callback = None


class Scheduler:
    def __init__(self):
        self.now = 1000.0
        self.steps = 0
        self.before_step = lambda process: None
        self.ready = deque()
        self._timers, self._order = [], count()
        self._processes = []

    def process(self, name):
        self._processes.append(Process(self, name))
        return self._processes[-1]

    def later(self, delay, callback, *args):
        """Schedule something outside all processes, so that no crash can stop it."""
        self.at(self.now + delay, Step(None, callback, args))

    def at(self, when, step):
        if when <= self.now:
            self.ready.append(step)
        else:
            heappush(self._timers, (when, next(self._order), step))
        return step

    def run(self, seconds):
        """Until nothing is left to do, or for `seconds`."""
        until, ready, timers = self.now + seconds, self.ready, self._timers
        try:
            while ready or (timers and timers[0][0] <= until):
                if not ready:
                    self._advance()
                    continue
                step = ready.popleft()
                if step.callback and step.process:
                    self._take(step)
                elif step.callback:
                    step.callback(*step.args)
                if self.steps > _MOST_STEPS:
                    raise TimeoutError(f"still busy after {_MOST_STEPS} steps")
            if timers:
                self.now = until
        finally:
            asyncio._set_running_loop(None)

    def errors(self):
        """The exceptions that ended tasks."""
        tasks = (task for process in self._processes for task in process.tasks)
        return [t.exception() for t in tasks if t.done() and not t.cancelled() and t.exception()]

    def close(self):
        """Unwind every task. Until now those of dead processes were kept, so no `finally` ran."""
        self.before_step, self.later = (lambda process: None), (lambda *_: None)
        self.steps = -_MOST_STEPS
        self._timers.clear()
        self.ready = deque(step for step in self.ready if step.process)
        for process in self._processes:
            process.dead = False
            process.thaw()
        while tasks := [t for process in self._processes for t in process.tasks if not t.done()]:
            for task in tasks:
                task.cancel()
            self.run(0)
        self.errors()

    def _advance(self):
        when, _, step = heappop(self._timers)
        if step.callback:
            self.now = when
            self.ready.append(step)
            while self._timers and self._timers[0][0] <= when:
                self.ready.append(heappop(self._timers)[2])

    def _take(self, step):
        process = step.process
        if not (process.dead or process.frozen):
            self.steps += 1
            self.before_step(process)
        if process.dead or process.frozen:
            process.held.append(step)
        else:
            asyncio._set_running_loop(process)
            step.context.run(step.callback, *step.args)


class Process(asyncio.AbstractEventLoop):
    """One process's event loop."""

    def __init__(self, scheduler, name):
        self.name, self.dead, self.frozen = name, False, False
        self.tasks, self.held = [], []
        self._scheduler = scheduler

    def thaw(self):
        self.frozen = False
        self._scheduler.ready += self.held
        self.held = []

    def time(self):
        return self._scheduler.now

    def call_soon(self, callback, *args, context=None):
        step = Step(self, callback, args, copy_context() if context is None else context)
        self._scheduler.ready.append(step)
        return step

    call_soon_threadsafe = call_soon

    def call_at(self, when, callback, *args, context=None):
        step = Step(self, callback, args, copy_context() if context is None else context)
        return self._scheduler.at(when, step)

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **options):
        self.tasks.append(asyncio.Task(coro, loop=self, **options))
        return self.tasks[-1]

    def get_debug(self):
        return False

    def is_closed(self):
        return False

    def call_exception_handler(self, context):
        """Nothing to report: `Scheduler.errors` asks every task how it ended."""
