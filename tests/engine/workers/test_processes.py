"""Real worker processes, killed, frozen and signalled."""

import asyncio
import json
import signal
import sys

import pytest

import backtrail
from backtrail import Agent, Reply
from backtrail.events import Claimed
from support.waiting import ended, eventually, queued, until, waiting
from support.workers import WorkerProcess, child_env

SCRIPTED = Agent("scripted", lambda run: Reply())


async def claims(engine, run):
    return [event for event in await engine.events(run) if isinstance(event, Claimed)]


@pytest.mark.sweep
async def test_a_long_or_blocking_tool_runs_once(engine, fleet):
    await fleet.start(2)
    for number, name in enumerate(("slow", "blocking"), 1):
        await engine.submit(SCRIPTED, [name], id=name)
        await fleet.noted(number)
    await asyncio.sleep(2.6)  # many ack waits, and longer than a holder may be silent
    fleet.open_gate()
    for name in ("slow", "blocking"):
        assert (await ended(engine, name)).status == "completed"
        assert len(await claims(engine, name)) == 1
    assert [what for _, _, what in fleet.trace()] == ["slow", "blocking"]
    await queued(engine, 0)


@pytest.mark.sweep
async def test_a_frozen_worker_is_replaced_and_starts_nothing_more(engine, fleet):
    [frozen] = await fleet.start()
    await engine.submit(SCRIPTED, ["slow_read", "quick"], id="read")
    await engine.submit(SCRIPTED, ["slow", "quick"], id="write")
    await fleet.noted(2)
    frozen.freeze()
    fleet.open_gate()
    [other] = await fleet.start()

    assert (await ended(engine, "read")).output == [f"by {other.pid}", "done"]
    assert [wait.reason for wait in (await waiting(engine, "write")).waiting] == ["in_doubt"]
    frozen.process.terminate()  # once awake, it takes no new claim
    frozen.thaw()
    write = await ended(engine, "write")
    assert write.output == [f"by {frozen.pid}", "done"]
    assert write.steps[0].observations[0].source == "late"
    assert await asyncio.to_thread(frozen.process.wait) == 0
    assert {what for pid, _, what in fleet.trace() if pid == frozen.pid} == {"slow", "slow_read"}
    assert len(fleet.trace()) == 5


async def test_runs_resume_after_a_kill_behind_each_commit(engine, fleet):
    """One kill catches each run at a different commit."""
    [doomed] = await fleet.start(STALL="1")
    ids = [str(commit) for commit in range(1, 15)]
    for run_id in ids:
        await engine.submit(SCRIPTED, ["quick"] * 5, id=run_id)
    await eventually(lambda: sum(what == "stalled" for *_, what in fleet.trace()) == len(ids))
    doomed.kill()
    cut = [await engine.load(run_id) for run_id in ids]
    assert {len(run.steps) for run in cut} == {0, 1, 2, 3, 4, 5}
    await fleet.start()

    for run_id in ids:
        run = await until(engine, run_id, lambda run: run.status != "running")
        for wait in run.waiting:  # killed between the intent and the tool
            await engine.resolve(run, wait.call_id, happened=False)
        run = await ended(engine, run_id)
        assert run.output == ["done"] * 5
        made = [what for _, of, what in fleet.trace() if of == run_id and what != "stalled"]
        assert made == [step.actions[0].call_id for step in run.steps]


@pytest.mark.sweep
async def test_only_the_run_that_kills_workers_fails(engine, fleet):
    innocent = [await engine.submit(SCRIPTED, ["bystander"]) for _ in range(2)]
    await engine.submit(SCRIPTED, ["deadly"], id="guilty")
    [worker] = await fleet.start()
    for _ in range(2):
        await eventually(lambda: worker.is_dead)
        worker.start()

    assert (await ended(engine, "guilty")).error.type == "KillsWorkers"
    for run in innocent:
        assert (await ended(engine, run)).status == "completed"
        assert len(await claims(engine, run)) == 2
    assert len(fleet.trace()) == 2


async def test_one_signal_drains_and_a_second_exits(engine, fleet):
    await fleet.start(2)
    await engine.submit(SCRIPTED, ["slow", "quick"], id="run")
    [(pid, _, _)] = await fleet.noted(1)
    first = fleet.with_pid(pid)
    first.process.send_signal(signal.SIGINT)
    await eventually(lambda: "Draining" in first.log)
    fleet.open_gate()
    assert await asyncio.to_thread(first.process.wait) == 0
    assert (await ended(engine, "run")).output == [f"by {pid}", "done"]
    second = fleet.with_pid(fleet.trace()[1][0])
    assert second is not first

    fleet.close_gate()
    await engine.submit(SCRIPTED, ["blocking"])
    await fleet.noted(3)
    second.process.send_signal(signal.SIGINT)
    second.process.send_signal(signal.SIGTERM)
    assert await asyncio.to_thread(second.process.wait) > 128


@pytest.mark.sweep
async def test_doctor_finds_a_stranded_run_and_resume_calls_a_worker(engine, fleet, cli):
    code = (
        "import asyncio, backtrail\n"
        "from support import worker_app\n"
        "async def main():\n"
        "    async with backtrail.Engine() as engine:\n"
        "        await engine.run(worker_app.agent, ['slow_read'], id='lost')\n"
        "asyncio.run(main())"
    )
    env = child_env(fleet.env | {"PYTHONPATH": str(fleet.app.parents[1])})
    script = await asyncio.create_subprocess_exec(sys.executable, "-c", code, env=env)
    await asyncio.gather(fleet.noted(1), fleet.start())
    script.kill()
    await script.wait()
    fleet.open_gate()

    result = await asyncio.to_thread(cli, "doctor", "--json")
    [problem] = [f for f in json.loads(result.stdout)["findings"] if f["status"] == "problem"]
    assert (result.returncode, problem["runs"]) == (1, ["lost"])
    assert "backtrail resume" in problem["fix"]
    assert (await asyncio.to_thread(cli, "resume", "lost")).returncode == 0
    assert (await ended(engine, "lost")).status == "completed"


async def test_a_worker_process_runs_this_code_and_says_why_it_did_not_start(tmp_path):
    app = tmp_path / "app.py"
    app.write_text("import backtrail\nraise SystemExit(f'Imported {backtrail.__file__}')\n")
    worker = WorkerProcess(f"{app}:agent", tmp_path / "log", {"PYTHONPATH": str(tmp_path)})
    with pytest.raises(RuntimeError, match="The worker exited") as exited:
        await eventually(lambda: worker.is_serving)
    assert f"Imported {backtrail.__file__}" in str(exited.value)
