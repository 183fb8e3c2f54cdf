"""Runs with a known past, written straight to a log."""

from datetime import UTC, datetime

from backtrail import Engine, Review
from backtrail.engine.log.encode import encode
from backtrail.engine.runtime.backend import Backend
from backtrail.events import (
    Action,
    Error,
    Journal,
    Observation,
    RunEnded,
    RunStarted,
    Thought,
    Verdict,
)

HOUR, DAY, WEEK = 3600, 86_400, 7 * 86_400
MONDAY = datetime(2026, 12, 28, tzinfo=UTC).timestamp()
"""Of 2026-W53."""
FRIDAY = MONDAY + 4 * DAY + 12 * HOUR


def error(message, kind="internal", layer="tool", **fields):
    return Error(layer=layer, kind=kind, message=message, **fields)


GAVE_UP = error("I could not do it.", "unknown", "thought", type="GaveUp")
STEP_LIMIT = error("The run reached its limit of steps.", "limit", "flow", type="StepLimit")


class Run:
    def __init__(self, run_id, at=MONDAY + HOUR, agent="support", model="", **start):
        self.id, self.at, self.model, self.steps = run_id, at, model, 0
        self.imported = start.get("imported", False)
        self.events = [RunStarted(at=at, agent=agent, **start)]

    def add(self, kind, **fields):
        self.events.append(kind(**{"at": self.at} | fields))
        return self

    def ask(self, tool, args=None, effect="read", **thought):
        self.steps += 1
        self.tool, self.call_id = tool, f"c{self.steps}"
        self.add(Thought, step=self.steps, model=self.model, **thought)
        effect = None if self.imported else effect
        return self.add(
            Action, call_id=self.call_id, step=self.steps, tool=tool, args=args or {}, effect=effect
        )

    def observe(self, **fields):
        return self.add(Observation, **{"call_id": self.call_id, "tool": self.tool} | fields)

    def call(self, tool, args=None, output="done", effect="read", **fields):
        return self.ask(tool, args, effect).observe(output=output, **fields)

    def fail(self, tool, message, kind="internal", args=None):
        return self.ask(tool, args).observe(error=error(message, kind))

    def end(self, status="completed", error=None, output=None):
        return self.add(RunEnded, status=status, error=error, output=output)

    def give_up(self):
        return self.end("failed", GAVE_UP)

    def verdict(self, passed, name="", reason=""):
        return self.add(Verdict, passed=passed, name=name, reason=reason)


def broken(run_id, message="the disk is full", tool="lookup", **start):
    return Run(run_id, **start).fail(tool, message).give_up()


def healthy(run_id, **start):
    return Run(run_id, **start).call("lookup").end()


async def append(log, run_id, events):
    journal = Journal(run_id)
    return await log.append(journal, (await log.read(journal)).end, [encode(e)[1] for e in events])


class History:
    """A log, by default in memory, and a review of it whose clock is `now`."""

    def __init__(self, engine):
        self.engine, self.log, self.now = engine, engine.log, FRIDAY
        self.review = Review(engine, clock=lambda: self.now)

    async def add(self, *runs):
        """Append what each run has gained since it was last added."""
        for run in runs:
            await append(self.log, run.id, run.events)
            run.events = []
        return self.review

    async def report(self, *runs, **scope):
        return await (await self.add(*runs)).report(**scope)


def memory_engine(home, **options):
    return Engine(home=home, backend=Backend(), **options)
