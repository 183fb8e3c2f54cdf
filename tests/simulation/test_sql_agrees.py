"""The report's SQL repeats rules that Python has. On every prefix of a log, the two must agree."""

from itertools import accumulate

import pytest

from backtrail.events import (
    LateResult,
    Message,
    Notice,
    Paused,
    Resumed,
    Suspended,
    Then,
    Thought,
    Verdict,
    Wait,
)
from backtrail.events.findings import Finding
from backtrail.projections.run.blame import fault_of
from backtrail.projections.run.evolve import evolve
from backtrail.projections.run.state import RunState
from simulation.simulator import Simulation
from support.history import STEP_LIMIT, History, Run, append, error, memory_engine

FACTS = """
    SELECT run_id, r.status, r.outcome, origin, call_id, s.message
    FROM stored.runs r LEFT JOIN (FROM stored.signals WHERE is_primary) s USING (run_id)
"""
# A failed verdict or check makes a fault of errors that the run itself got past.
VERDICTS = [
    Verdict(at=0, passed=True),
    Verdict(at=0, passed=False),
    Verdict(at=0, passed=False, name="first", reason="one"),
    Verdict(at=0, passed=False, name="second", reason="two"),
]
FINDINGS = [
    Finding(at=0, source="judge", step=1, category="misread", quotation="yes"),
    Verdict(at=0, passed=True, name="first"),
    Verdict(at=0, passed=True, name="second"),
    Finding(at=0, step=1, call_id="c1", tool="pay", cause="too much"),
    Finding(at=0),
    Finding(at=0, source="judge", passed=None, step=1),
]
ORIGINS = {
    "child": {"tool"},
    "expired": {"tool"},
    "ending": {"model", "limit", "check"},
    "silent": {"verdict"},
}
"""Python's names for an origin of the SQL, where they differ."""


def simulated(seeds):
    for seed in seeds:
        for run in Simulation(seed).run().history.runs.values():
            yield f"{seed}-{run.id}", [stored.event for stored in run.stored] + VERDICTS


def handwritten():
    """Yield the logs that the simulator seldom or never makes."""
    down, timer = error("down", "unavailable"), Wait(reason="timer", call_id="c1")

    def write(name, **observed):
        return Run(name).ask("pay", effect="write").observe(final=False, **observed)

    runs = [
        write("approve", source="engine", then=Then(do="approve"))
        .add(Suspended, waits=[Wait(reason="approval", call_id="c1")])
        .add(Notice, topic="restored", text="")
        .add(Paused)
        .add(Resumed),
        write("declined", error=down, declined=True, then=Then(do="ask"))
        .add(Suspended, waits=[Wait(reason="input", call_id="c1")])
        .add(Message, call_id="c1", text="Skip it.")
        .observe(source="person", happened=False)
        .end(),
        write("late", attempt=2, error=down, then=Then(do="wait"))
        .add(Suspended, waits=[timer])
        .add(LateResult, call_id="c1", tool="pay", attempt=1)
        .add(LateResult, call_id="c1", tool="pay", attempt=2, error=down, happened=False)
        .add(LateResult, call_id="c1", tool="pay", attempt=2),
        write("fallback", error=down, then=Then(do="fallback", tool="other"))
        .observe(attempt=2, source="fallback")
        .end(),
        Run("limit").fail("a", "one").fail("b", "two").call("c").end("failed", STEP_LIMIT),
        Run("crash")
        .fail("a", "one")
        .add(Thought, error=(crash := error("None + 1", layer="thought")))
        .end("failed", crash),
    ]
    said = VERDICTS + FINDINGS
    return [(run.id, run.events + said * (run.events[-1].type == "run.ended")) for run in runs]


async def disagreements(history, logs):
    """Store each prefix of each log as a run, and return those that SQL and Python read apart."""
    expected = {}
    for name, events in logs:
        _, *states = accumulate(events, evolve, initial=RunState(name))
        for count, state in enumerate(states, 1):
            await append(history.log, f"{name}@{count}", events[:count])
            expected[f"{name}@{count}"] = state, fault_of(state, events[:count])
    rows = await history.review.read(lambda view: view.db.execute(FACTS).fetchall())
    assert len(rows) == len(expected)
    found = []
    for run_id, status, outcome, origin, call_id, message in rows:
        state, fault = expected[run_id]
        if (status, outcome) != (state.status, state.outcome if state.ended else "open"):
            found.append(("status", run_id, status, outcome, state.status))
        if (fault or origin) and not same_blame(fault, origin, call_id, message):
            found.append(("blame", run_id, origin, call_id, message, fault))
    return found


def same_blame(fault, origin, call_id, message):
    return (
        fault is not None
        and fault.origin in ORIGINS.get(origin, {origin})
        and fault.call_id == (call_id or "")
        and (origin in ("silent", "ending") or " ".join(message[:500].split()) in fault.message)
    )


@pytest.fixture
def logs():
    """The simulator has an event loop of its own, so it runs before the test's."""
    return [*simulated(range(100)), *handwritten()]


async def test_status_outcome_and_blame_agree_on_every_prefix(tmp_path, logs):
    async with memory_engine(tmp_path) as engine:
        assert await disagreements(History(engine), logs) == []


async def test_a_persons_answer_for_a_declined_write_keeps_its_released_mode(tmp_path):
    async with memory_engine(tmp_path) as engine:
        await append(engine.log, "declined", dict(handwritten())["declined"][: -2 - len(FINDINGS)])
        [mode] = await History(engine).review.sql("SELECT title FROM modes WHERE failed_runs > 0")

    assert mode["title"] == "no error was raised; last write was pay"
