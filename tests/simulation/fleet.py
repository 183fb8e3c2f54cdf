"""Processes with an engine each, and the work that they are handed.

Nothing polls: a run goes on only through a commit's `Wake` flag, or a caller of `engine.run`.
"""

from collections import Counter
from functools import cached_property

from backtrail import Engine
from backtrail.engine.runtime.loading import load
from simulation.network import Disconnected, at_once

_PATIENCE = 0.5
_REDELIVER_AFTER = 0.5


class Worker:
    def __init__(self, process, backend):
        self.process, self.draining = process, False
        self.jobs, self._backend = [], backend

    @cached_property
    def engine(self):
        return at_once(Engine(backend=self._backend).__aenter__())


class Fleet:
    def __init__(self, scheduler, network, faults, random, agent, history):
        self._scheduler, self._network, self._faults = scheduler, network, faults
        self._random, self._agent, self._history = random, agent, history
        self._workers, self._serving = {}, []
        for _ in range(random.randint(2, 3)):
            self._start_worker()
        self.owed = Counter()
        """For each run, the wake-ups and callers that have yet to be seen through."""

    def start(self, run_id, how, **options):
        """A caller whose process dies calls again, with the same id."""

        async def call(engine):
            state = await getattr(engine, how)(self._agent, "Go.", id=run_id, **options)
            self._history.returned(state)
            return how == "submit" or state.status != "running"

        self._owe(run_id, call, self._faults.moment())

    def wake(self, run_id, at):
        async def advance(engine):
            state, end = await load(engine.log, run_id)
            agent = next(each for each in self._agent.family if each.name == state.agent)
            state, _ = await engine.claims.advance(agent, state, end, _PATIENCE)
            self._history.returned(state)
            return not state.worker

        delay = max((at or 0) - self._scheduler.now, 0)
        self._owe(run_id, advance, delay + self._faults.moment())
        if self._faults.strikes("duplicate wake-up"):
            self._owe(run_id, advance, self._random.choice((0, delay)) + 4 * self._faults.moment())

    def any_worker(self):
        return self._random.choice(self._serving)

    def strike(self, process):
        """Called before each step of each process."""
        faults = self._faults
        if faults.strikes("crash"):
            self.crash(process)
        elif faults.strikes("freeze"):
            self._history.note(f"{process.name} freezes")
            process.frozen = True
            self._scheduler.later(faults.age(), process.thaw)
            for run_id in dict(self._workers[process].jobs):
                if self._history.latest(run_id).events:
                    self.wake(run_id, self._scheduler.now + _REDELIVER_AFTER)
        elif faults.strikes("drain"):
            self._history.note(f"{process.name} drains")
            worker = self._retire(process)
            worker.draining = True
            process.call_soon(worker.engine.claims.drain)

    def crash(self, process):
        self._history.note(f"{process.name} crashes")
        process.dead = True
        self._history.cut_off.add(process.name)
        for job in self._retire(process).jobs:
            self._scheduler.later(_REDELIVER_AFTER, self._deliver, job)

    def _start_worker(self):
        process = self._scheduler.process(f"p{len(self._workers) + 1}")
        self._workers[process] = Worker(process, self._network.backend(process))
        self._serving.append(self._workers[process])

    def _retire(self, process):
        worker = self._workers[process]
        if worker in self._serving:
            self._serving.remove(worker)
            self._start_worker()
        return worker

    def _owe(self, run_id, work, delay):
        self.owed[run_id] += 1
        self._scheduler.later(delay, self._deliver, (run_id, work))

    def _deliver(self, job):
        worker = self.any_worker()
        worker.jobs.append(job)
        worker.process.create_task(self._work(worker, job))

    async def _work(self, worker, job):
        run_id, work = job
        try:
            finished = await work(worker.engine)
        except Disconnected:
            finished = False
        worker.jobs.remove(job)
        if finished and not worker.draining:
            self.owed[run_id] -= 1
        else:
            self._scheduler.later(_REDELIVER_AFTER, self._deliver, job)
