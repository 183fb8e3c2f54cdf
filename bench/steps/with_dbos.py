"""DBOS: a durable step for the model and one for the tool.

A variant names the database. The sync API gets a thread for each run.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from dbos import DBOS, DBOSClient, SetWorkflowID

from bench.steps import scenarios, stores, workload

model_sync = DBOS.step()(workload.next_query_sync)
model = DBOS.step()(workload.next_query)
look_up_sync = DBOS.step(name="look_up_sync")(workload.look_up)


@DBOS.step()
async def look_up(query: str) -> str:
    return workload.look_up(query)


@DBOS.workflow()
def agent_sync(steps: int) -> int:
    results = []
    while query := model_sync(len(results), steps):
        results.append(look_up_sync(query))
    return len(results)


@DBOS.workflow()
async def agent(steps: int) -> int:
    results = []
    while query := await model(len(results), steps):
        results.append(await look_up(query))
    return len(results)


def run_sync(run_id: str, steps: int) -> int:
    with SetWorkflowID(run_id):
        return agent_sync(steps)


async def run_async(run_id: str, steps: int) -> int:
    with SetWorkflowID(run_id):
        return await agent(steps)


def load(url: str, run_id: str) -> int:
    client = DBOSClient(system_database_url=url)
    steps = client.list_workflow_steps(run_id)
    client.destroy()
    return workload.count_results(step["output"] for step in steps)


async def measure(variant: str, folder: Path) -> scenarios.Figures:
    name, _, api = variant.partition("-")
    with stores.DATABASES[name](folder) as store, ThreadPoolExecutor(scenarios.AT_ONCE) as threads:
        in_thread = partial(asyncio.get_running_loop().run_in_executor, threads)
        quiet = {"log_level": "ERROR", "enable_otlp": False}
        DBOS(config={"name": "bench", "system_database_url": store.url, **quiet})
        await in_thread(DBOS.launch)
        try:
            run = run_async if api == "async" else partial(in_thread, run_sync)
            return await scenarios.measure(
                run, (partial(in_thread, load, store.url), store.stored_bytes)
            )
        finally:
            DBOS.destroy()
