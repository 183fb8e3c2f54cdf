"""Time bulk replay against a real server, reading included.

python bench/replay.py [--steps 40000]

Each shape gets a home of its own. `python` is `Debugger.replay_all` with the runs' ids. `command`
is `backtrail replay --all` from start to exit, with the analytics cache already up to date.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path

from backtrail import Agent, Call, Debugger, Engine, Limits, Reply, Review, RunState, Usage, tool

STEPS_A_RUN = 2, 5, 20, 1000


@tool(effect="read")
async def lookup(order_id: str) -> dict[str, object]:
    """Find an order."""
    return {"id": order_id, "amount": 40.5, "notes": "Left with a neighbour. " * 20}


@tool(approve=lambda args: args.amount > 100)
async def refund(order_id: str, amount: float) -> str:
    """Pay money back."""
    return f"refund-{order_id}"


async def model(run: RunState) -> Reply:
    """Every fifth step is a write."""
    done, usage = len(run.steps), Usage(input_tokens=900, output_tokens=30)
    if done == run.input:
        return Reply(answer="All settled.", usage=usage, cost=0.003)
    order = {"order_id": f"{run.id}-{done}"}
    call = Call("refund", order | {"amount": 40.5}) if done % 5 == 1 else Call("lookup", order)
    return Reply("On to the next order.", [call], usage=usage, cost=0.003)


agent = Agent("bench", model, tools=[lookup, refund], limits=Limits(steps=max(STEPS_A_RUN)))


async def measure(home: Path, steps: int, length: int) -> dict[str, int]:
    ids = [f"run-{n}" for n in range(max(steps // length, 1))]
    async with Engine(home) as engine:
        for at in range(0, len(ids), 64):
            await asyncio.gather(
                *(engine.run(agent, length, id=each) for each in ids[at : at + 64])
            )
        began, cpu = time.perf_counter(), time.process_time()
        replays = await Debugger(engine).replay_all(agent, runs=ids)
        wall, cpu = time.perf_counter() - began, time.process_time() - cpu
        assert replays.ok, str(replays)

        await Review(engine).runs(limit=1)
        program = Path(sysconfig.get_path("scripts")) / "backtrail"
        command = [program, "replay", "--all", "--app", f"{__file__}:agent"]
        env = os.environ | {"BACKTRAIL_HOME": str(home)}
        began = time.perf_counter()
        await asyncio.to_thread(subprocess.run, command, env=env, check=True, capture_output=True)
        whole = time.perf_counter() - began
    return {
        "runs": len(ids),
        "steps_a_run": length,
        "python_steps_a_second": round(replays.steps / wall),
        "python_steps_a_cpu_second": round(replays.steps / cpu),
        "command_steps_a_second": round(replays.steps / whole),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40_000, help="in all, for each shape")
    steps = parser.parse_args().steps
    for length in STEPS_A_RUN:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            print(json.dumps(asyncio.run(measure(Path(folder), steps, length))), flush=True)


if __name__ == "__main__":
    main()
