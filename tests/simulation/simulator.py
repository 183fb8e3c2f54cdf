"""One seed: a storm of faults, then calm in which every run must end, then the checks."""

import traceback
from itertools import accumulate
from random import Random

from backtrail.projections.run.state import child_id
from simulation import checks
from simulation.faults import Faults
from simulation.fleet import Fleet
from simulation.flow_workload import FlowTrouble
from simulation.history import History, Run
from simulation.network import Disconnected, Network, at_once
from simulation.outside import Outside
from simulation.people import People
from simulation.scheduler import Scheduler
from simulation.workload import Workload

_ROUND_SECONDS = 4
_STORMY_ROUNDS, _MOST_ROUNDS = 4, 200
_FLOWS_EVERY = 8


class Simulation:
    def __init__(self, seed, *, crash_at=None):
        """With `crash_at`, the one fault of a process is a crash before that step."""
        self.seed, self._crash_at = seed, crash_at
        self._random = random = Random(seed)
        self._scheduler = scheduler = Scheduler()
        self.faults = faults = Faults(random)
        self.history = history = History(scheduler, ["r1", "r2"][: random.choice((1, 1, 2))])
        self._network = Network(scheduler, faults, history, self._on_commit)
        self.outside = Outside(scheduler, faults, random, history)
        self.of_flows = seed % _FLOWS_EVERY == _FLOWS_EVERY - 1
        workload = Workload(random, faults, self.outside, history.prompted, flows=self.of_flows)
        self.agent = agent = workload.agent
        self._fleet = Fleet(scheduler, self._network, faults, random, agent, history)
        self._people = People(random, faults, self._fleet, self.outside, history)
        scheduler.before_step = self._fleet.strike if crash_at is None else self._crash_on_cue
        self.violations, self.steps = [], 0

    def run(self):
        try:
            self._play()
        except Exception as error:  # such as a commit that `evolve` cannot take
            self.violations.append(_describe(error))
        self.violations += [
            _describe(error)
            for error in self._scheduler.errors()
            if not isinstance(error, Disconnected | FlowTrouble)
        ]
        self.violations[:0] = checks.violations(self.history, self.outside.ledger)
        self.steps = self._scheduler.steps
        self._scheduler.close()
        return self

    def report(self):
        option = "" if self._crash_at is None else f" --crash-at {self._crash_at}"
        rerun = f"PYTHONPATH=tests python -m simulation {self.seed}{option}"
        return "\n".join([f"Seed {self.seed} failed. Rerun it with: {rerun}", *self.violations])

    def _play(self):
        random, fleet = self._random, self._fleet
        for run_id in self.history.runs:
            deadline = self.faults.age() if random.random() < 0.1 else None
            for _ in range(random.choice((1, 1, 1, 2))):
                fleet.start(run_id, random.choice(("submit", "run")), deadline=deadline)
        for number in range(_MOST_ROUNDS):
            if number == _STORMY_ROUNDS:
                self.faults.stop()
            self._scheduler.run(_ROUND_SECONDS)
            states = map(self.history.latest, self.history.runs)
            unfinished = [state for state in states if not state.ended]
            if not unfinished:
                self._scheduler.run(3600)  # stale workers and slow requests may still do harm
                return
            for state in unfinished:
                self._attend_to(state)
            if self.violations:
                return
        self.violations.append(f"every_run_ends: {unfinished[0].id} never does")

    def _attend_to(self, state):
        *above, _ = family = list(accumulate(state.id.split("/"), child_id))
        held_back = any(self.history.latest(run_id).paused for run_id in above)
        if not (held_back or any(self._fleet.owed[run_id] for run_id in family)):
            stuck = checks.waits_only_for_people(state)
            self.violations += [f"no_run_is_stranded: {state.id}: {found}" for found in stuck]
        if state.waiting:
            wait = self._random.choice(state.waiting)
            self._people.answer(state, wait.reason, wait.call_id)

    def _on_commit(self, author, journal, wake):
        if journal.space != "run":
            return
        run_id, faults = journal.name, self.faults
        run = self.history.runs.setdefault(run_id, Run(run_id))  # a sub-agent's is new
        tail = at_once(self._network.log.read(journal, run.end))
        self.history.committed(author, run_id, *tail)
        if wake:
            self._fleet.wake(run_id, wake.at)
        if faults.strikes("meddling"):
            self._scheduler.later(2 * faults.moment(), self._people.meddle, run_id)

    def _crash_on_cue(self, process):
        if self._scheduler.steps == self._crash_at:
            self._fleet.crash(process)


def _describe(error):
    return "nothing_raises: " + "".join(traceback.format_exception(error, limit=-5)).strip()
