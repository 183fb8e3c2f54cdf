"""All that happened in one simulation, in order. The checkers read only this and the ledger."""

from typing import NamedTuple

from backtrail.events import START, Event
from backtrail.projections.run.evolve import evolve
from backtrail.projections.run.state import RunState


class Stored(NamedTuple):
    event: Event
    author: str
    commit: list[Event]


class Run:
    def __init__(self, run_id):
        self.id, self.end = run_id, START
        self.stored = []
        self.states = [RunState(run_id)]
        """As read back from the log: `states[n]` follows from its first n events."""
        self.started = []
        """Each start of a tool: the process, the request, and how many events were on disk."""
        self.returned = []
        """The states that engines held in memory, and gave to their callers."""
        self.prompts = []

    def events(self, kind):
        return [(n, each.event) for n, each in enumerate(self.stored) if type(each.event) is kind]


class History:
    def __init__(self, scheduler, run_ids):
        self._scheduler = scheduler
        self.runs = {run_id: Run(run_id) for run_id in run_ids}
        self.timeline = []
        self.confirmed = []
        """Each process that a tool told of a success, and the request."""
        self.cut_off = set()
        """The processes that crashed, or had a request to the log fail."""

    def note(self, what, *details):
        self.timeline.append((self._scheduler.now, what, details))

    def latest(self, run_id):
        return self.runs[run_id].states[-1]

    def committed(self, author, run_id, events, end):
        self.note(f"{author} commits to {run_id}", *events)
        run = self.runs[run_id]
        run.end = end
        for event in events:
            run.states.append(evolve(run.states[-1], event))
            run.stored.append(Stored(event, author, events))

    def started(self, process, request):
        self.note(f"{process} starts {request.tool}", request[:3])
        run = self.runs[request.run_id]
        run.started.append((process, request, len(run.stored)))

    def returned(self, state):
        self.runs[state.id].returned.append(state)

    def prompted(self, state, prompt):
        self.runs[state.id].prompts.append((state, prompt))

    def __str__(self):
        lines = []
        for at, what, details in self.timeline:
            lines.append(f"{at:9.3f} {what}")
            lines += [f"{'':12}{_brief(detail)}" for detail in details]
        return "\n".join(lines)


def _brief(detail):
    if not isinstance(detail, Event):
        return detail
    # A claim's name is the one thing that the engine draws at random.
    left_out = {"at", "worker", "definition", "seconds"}
    return f"{detail.type} {detail.model_dump(exclude=left_out, exclude_defaults=True)}"
