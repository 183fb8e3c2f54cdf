"""Logs from the fault simulator: crashes, frozen workers, races and people, in any order."""

import asyncio

import pytest
from simulation.simulator import Simulation

from backtrail.engine.replay.current_code import CurrentCode
from backtrail.engine.replay.recording import Recording
from backtrail.engine.replay.replaying import replay
from backtrail.events import Claimed, RunStarted


@pytest.mark.parametrize("first", range(0, 100, 25))
def test_every_simulated_run_replays_the_same(first):
    for seed in range(first, first + 25):
        simulation = Simulation(seed).run()
        agents = {agent.name: agent for agent in simulation.agent.family}
        for run in simulation.history.runs.values():
            today = CurrentCode(agents[run.states[-1].agent])
            events = [stored.event for stored in run.stored]
            named = {e.definition for e in events if isinstance(e, RunStarted | Claimed)}
            recording = Recording(run.id, events, dict.fromkeys(named, today.definition))

            result = asyncio.run(replay(recording, today))

            assert result.status == "same", f"Seed {seed}. {result}"
