import os
import subprocess
import sys
from collections import Counter

import pytest

from backtrail.engine.core import decide
from backtrail.engine.log.memory import MemoryLog
from backtrail.engine.runtime import business_keys, call_gates, interventions, subagents, tool_call
from backtrail.engine.runtime.writer import Writer
from backtrail.events import Intent, Observation, RunEnded
from backtrail.tools import invoke
from simulation import scheduler
from simulation.faults import RATES
from simulation.scheduler import Scheduler
from simulation.simulator import Simulation


def test_seeds_keep_every_promise_and_reach_every_fault_and_outcome():
    reached = Counter()
    for seed in range(600):
        simulation = Simulation(seed).run()
        assert not simulation.violations, simulation.report()
        reached += simulation.faults.struck
        for run in simulation.history.runs.values():
            reached.update(event.type for event, _, _ in run.stored)
            reached.update(event.status for _, event in run.events(RunEnded))
            for _, seen in run.events(Observation):
                reached.update([seen.source, seen.then and seen.then.do])
    events = "approved rejected resolved message paused resumed corrected late_result"
    events += " run.stopping compacted notice"
    sources = "cache fallback key reconcile late person"
    choices = "retry wait refresh pause fail settle ask sleep queue approve"
    endings = "completed failed cancelled"
    assert not {*RATES, *f"{events} {sources} {choices} {endings}".split()} - set(reached)


@pytest.mark.parametrize("seed", [0, 2, 3, 4])
@pytest.mark.sweep
def test_a_crash_at_each_step_in_turn(seed):
    for step in range(1, Simulation(seed, crash_at=0).run().steps + 1):
        simulation = Simulation(seed, crash_at=step).run()
        assert not simulation.violations, simulation.report()
        assert "crashes" in str(simulation.history)


def test_a_crashed_process_runs_no_more_code():
    clock, ran = Scheduler(), []
    process = clock.process("doomed")
    never = process.create_future()

    async def work():
        try:
            ran.append("start")
            await never
        finally:
            ran.append("finally")

    process.create_task(work())
    clock.run(1)
    process.dead = True
    never.cancel()
    clock.run(1)
    assert ran == ["start"]
    clock.close()


def test_one_seed_gives_one_history_in_any_process():
    histories = [str(Simulation(seed).run().history) for seed in (*range(30), *range(30))]
    assert histories[:30] == histories[30:]
    assert len(set(histories)) == 30
    seed = max(range(30), key=lambda seed: len(histories[seed]))
    printed = subprocess.check_output(
        [sys.executable, "-m", "simulation", str(seed)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "1"},
        text=True,
    )
    assert printed.startswith(histories[seed])


def remove_the_fence(patch):
    append = MemoryLog.append

    async def unchecked(log, journal, after, events, wake=None):
        if journal.space == "run" and after.seq:
            after = (await log.read(journal)).end
        return await append(log, journal, after, events, wake)

    patch.setattr(MemoryLog, "append", unchecked)


def remove_the_intent_barrier(patch):
    commit = Writer.commit

    async def hasty(writer, events, wake=None):
        if not isinstance(events[0], Intent):
            return await commit(writer, events, wake)
        writer.add(events)
        return True

    patch.setattr(Writer, "commit", hasty)


def remove_key_reservations(patch):
    async def always_free(*_):
        return None

    patch.setattr(call_gates, "reserve", always_free)


def take_every_tool_as_atomic(patch):
    table = invoke.write_outcome
    patch.setattr(invoke, "write_outcome", lambda end, **_: table(end, atomic=True, accepted=False))


def free_declined_keys(patch):
    patch.setattr(business_keys, "_may_take_over", lambda *_: True)


def remove_wake_ups_after_decisions(patch):
    patch.setattr(interventions, "Wake", lambda agent: None)


def remove_late_results(patch):
    async def keep_quiet(*_):
        return None

    patch.setattr(tool_call.ToolCalls, "hand_over_results", keep_quiet)


def undo_oldest_first(patch):
    newest_first = decide.undo_actions
    patch.setattr(decide, "undo_actions", lambda *given: newest_first(*given)[::-1])


def forget_what_children_spend(patch):
    patch.setattr(subagents, "Spent", lambda **_: None)


@pytest.mark.parametrize(
    ("mutate", "check"),
    [
        (remove_the_fence, "only_the_holder_acts"),
        (remove_the_fence, "no_effect_twice"),
        (remove_the_intent_barrier, "intent_comes_first"),
        (remove_the_intent_barrier, "no_effect_twice"),
        (remove_key_reservations, "one_effect_per_key"),
        (take_every_tool_as_atomic, "no_effect_twice"),
        (free_declined_keys, "a_declined_key_needs_approval"),
        (remove_wake_ups_after_decisions, "no_run_is_stranded"),
        (remove_late_results, "known_results_reach_the_log"),
        (undo_oldest_first, "just_what_was_made_is_undone"),
        (forget_what_children_spend, "children_are_accounted_for"),
    ],
)
@pytest.mark.sweep
def test_a_broken_engine_is_caught(monkeypatch, mutate, check):
    mutate(monkeypatch)
    monkeypatch.setattr(scheduler, "_MOST_STEPS", 1500)  # a broken engine may never settle
    first = 1100 if mutate is remove_late_results else 0  # about one seed in a thousand shows it
    simulations = (Simulation(seed).run() for seed in range(first, first + 2000))
    caught = next(s for s in simulations if any(found.startswith(check) for found in s.violations))
    assert f"python -m simulation {caught.seed}" in caught.report()
