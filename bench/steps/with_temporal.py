"""Temporal: an activity for the model and one for the tool, with no workflow sandbox.

It runs on its development server, which says little about a production cluster. Local activities
would be faster, but are not recorded step by step.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from bench.steps import scenarios, stores, workload

QUEUE = "bench"
SETTINGS = [
    "frontend.enableServerVersionCheck=false",
    "system.enableActivityEagerExecution=true",
    "system.enableEagerWorkflowStart=true",
    "history.transferProcessorMaxPollRPS=10000",  # the default makes each activity wait 50 ms
]


@activity.defn
async def model(done: int, steps: int) -> str | None:
    return await workload.next_query(done, steps)


@activity.defn
async def look_up(query: str) -> str:
    return workload.look_up(query)


@workflow.defn
class Agent:
    @workflow.run
    async def run(self, steps: int) -> int:
        call = partial(workflow.execute_activity, start_to_close_timeout=timedelta(minutes=1))
        results = []
        while query := await call(model, args=[len(results), steps]):
            results.append(await call(look_up, query))
        return len(results)


async def load(address: str, run_id: str) -> int:
    """Fetches the history and decodes its results. To resume, it would also replay them."""
    client = await Client.connect(address)
    history = await client.get_workflow_handle(run_id).fetch_history()
    results = (event.activity_task_completed_event_attributes.result for event in history.events)
    payloads = (payload.data for result in results for payload in result.payloads)
    return workload.count_results(map(json.loads, filter(None, payloads)))


@asynccontextmanager
async def server(database: Path) -> AsyncIterator[str]:
    """Yields its address once it answers."""
    program, port = stores.program("temporal", "conda-forge's temporalio-cli"), stores.free_port()
    address = f"127.0.0.1:{port}"
    process = await asyncio.create_subprocess_exec(
        *(program, "server", "start-dev", "--headless", "--ip=127.0.0.1", f"--port={port}"),
        *(f"--db-filename={database}", "--log-level=error"),
        *("--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=FULL"),
        *(f"--dynamic-config-value={setting}" for setting in SETTINGS),
        env=os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"},
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        async with asyncio.timeout(60):
            await process.stdout.readuntil(str(port).encode())
        yield address
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.communicate()


async def measure(variant: str, folder: Path) -> scenarios.Figures:
    async def run(run_id: str, steps: int) -> int:
        return await client.execute_workflow(
            Agent.run, steps, id=run_id, task_queue=QUEUE, request_eager_start=True
        )

    database = folder / "temporal.db"
    async with server(database) as address:
        client = await Client.connect(address)
        async with Worker(
            client,
            task_queue=QUEUE,
            workflows=[Agent],
            activities=[model, look_up],
            workflow_runner=UnsandboxedWorkflowRunner(),
        ):
            store = partial(load, address), partial(stores.sqlite_bytes, database)
            return await scenarios.measure(run, store)
