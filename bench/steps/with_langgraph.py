"""LangGraph: a node for the model and one for the tool, each checkpointed before the next starts.

A variant names the database. The messages are in a `DeltaChannel`, which stores only what is new:
the usual `MessagesState` stores the whole history in every checkpoint.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langsmith import tracing_context
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from bench.steps import scenarios, stores, workload

POOL_SIZE = 20  # as DBOS has


def append(history: list[AnyMessage], writes: Sequence[list[AnyMessage]]) -> list[AnyMessage]:
    return history + [message for write in writes for message in write]


class State(TypedDict):
    messages: Annotated[list[AnyMessage], DeltaChannel(append)]


async def model(state: State) -> State:
    done, steps = len(state["messages"]) // 2, int(state["messages"][0].content)
    if query := await workload.next_query(done, steps):
        call = {"name": "look_up", "args": {"query": query}, "id": f"c{done}"}
        return {"messages": [AIMessage("", tool_calls=[call])]}
    return {"messages": [AIMessage("done")]}


async def look_up(state: State) -> State:
    [call] = state["messages"][-1].tool_calls
    return {"messages": [ToolMessage(workload.look_up(**call["args"]), tool_call_id=call["id"])]}


async def route(state: State) -> str:
    return "look_up" if state["messages"][-1].tool_calls else END


GRAPH = (
    StateGraph(State)
    .add_node(model)
    .add_node(look_up)
    .add_edge(START, "model")
    .add_conditional_edges("model", route, ["look_up", END])
    .add_edge("look_up", "model")
)


def connect(url: str) -> AbstractAsyncContextManager[BaseCheckpointSaver]:
    if url.startswith("sqlite"):
        return AsyncSqliteSaver.from_conn_string(url.removeprefix("sqlite:///"))
    return AsyncPostgresSaver.from_conn_string(url)


@asynccontextmanager
async def connect_pool(url: str) -> AsyncIterator[BaseCheckpointSaver]:
    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(url, min_size=POOL_SIZE, kwargs=options, open=False) as pool:
        await pool.wait()
        yield AsyncPostgresSaver(pool)


def results(state: State) -> int:
    return workload.count_results(message.content for message in state["messages"])


async def measure(variant: str, folder: Path) -> scenarios.Figures:
    async def run(run_id: str, steps: int) -> int:
        config = {"configurable": {"thread_id": run_id}, "recursion_limit": 2 * steps + 10}
        task = {"messages": [HumanMessage(str(steps))]}
        return results(await graph.ainvoke(task, config, durability="sync"))

    async def load(run_id: str) -> int:
        async with connect(store.url) as saver:
            found = await GRAPH.compile(saver).aget_state({"configurable": {"thread_id": run_id}})
        return results(found.values)

    with stores.DATABASES[variant](folder) as store, tracing_context(enabled=False):
        async with (connect_pool if variant == "postgres" else connect)(store.url) as saver:
            await saver.setup()
            graph = GRAPH.compile(saver)
            return await scenarios.measure(run, (load, store.stored_bytes))
