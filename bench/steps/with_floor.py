"""No peer, but the floor: bare compare-and-set appends through nats-py, on Backtrail's own server.

A variant names the appends a step. One is enough if a result shares a commit with the next call,
which a real model's delay rules out.
"""

import json
import zlib
from pathlib import Path

from backtrail import Engine
from bench.steps import scenarios, workload

STREAMS = 8  # as the log has


async def measure(variant: str, folder: Path) -> scenarios.Figures:
    async def run(run_id: str, steps: int) -> int:
        subject, last = f"floor.{zlib.crc32(run_id.encode()) % STREAMS}.{run_id}", 0
        unsent, results = [{"input": steps}], []

        async def commit() -> None:
            nonlocal last
            headers = {"Nats-Expected-Last-Subject-Sequence": str(last)}
            last = (await log.publish(subject, json.dumps(unsent).encode(), headers=headers)).seq
            unsent.clear()

        while query := await workload.next_query(len(results), steps):
            unsent.append({"call": query})
            await commit()
            results.append(workload.look_up(query))
            unsent.append({"result": results[-1]})
            if variant == "2-appends":
                await commit()
        unsent.append({"answer": "done"})
        await commit()
        return len(results)

    async with Engine(home=folder) as engine, await engine.backend.server.connect() as client:
        log = client.jetstream()
        for stream in range(STREAMS):
            await log.add_stream(name=f"FLOOR_{stream}", subjects=[f"floor.{stream}.*"])
        return await scenarios.measure(run)
