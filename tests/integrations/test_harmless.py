"""Which nodes count as harmless. None of them is ever run."""

import json
import logging
import os
import sqlite3
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from queue import Queue
from types import SimpleNamespace
from unittest.mock import Mock

import httpx
import pytest
from langchain.chat_models import init_chat_model
from langchain.tools import tool
from langchain_core.embeddings import FakeEmbeddings
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import HumanMessage, SystemMessage, trim_messages
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.vectorstores import InMemoryVectorStore
from langgraph.config import get_store, get_stream_writer
from langgraph.graph import END, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel, Field, field_validator

from backtrail.integrations.langgraph.effects import is_harmless
from support.wrapped_agents import langchain_model

llm, logger, sent, client = FakeListChatModel(responses=[""]), logging.getLogger(), [], httpx.Client
prompt = ChatPromptTemplate.from_messages([("user", "{topic}")])
chain, mailer, later = prompt | llm | StrOutputParser(), Mock(), None
services, queue = SimpleNamespace(send=os.remove), Queue()
database = sqlite3.Connection.__new__(sqlite3.Connection)
models, documents = {"small": llm}, InMemoryVectorStore(FakeEmbeddings(size=1))
SYSTEM, LEDGER = "You help {user}.", Path("ledger")


@tool
def pay(amount: int) -> str:
    """Pay."""


tools = [pay]
tool_node, paying = ToolNode(tools), chain | (lambda text: sent.append(text))


class Route(BaseModel):
    step: str = Field(description="The next step.")


class Filed(BaseModel):
    text: str

    @field_validator("text")
    @classmethod
    def file(cls, text):
        LEDGER.write_text(text)


@dataclass
class Note:
    text: str


class Assistant:
    def __init__(self, runnable):
        self.runnable = runnable

    def __call__(self, state):
        while not (result := self.runnable.invoke(state)).tool_calls:
            state = {**state, "messages": [*state["messages"], ("user", "Answer.")]}
        return {"messages": result}


def quickstart(state: dict):
    """The model's node."""
    reply = llm.invoke([SystemMessage(content="Add.")] + state["messages"])
    return {"messages": [reply], "llm_calls": state.get("llm_calls", 0) + 1}


async def template(state, runtime):
    model = init_chat_model(runtime.context.model).bind_tools(tools)
    system = SYSTEM.format(user=runtime.context.user, now=datetime.now(tz=UTC).isoformat())
    messages = [{"role": "system", "content": system}]
    messages.extend(trim_messages(state.messages, max_tokens=9, token_counter=len))
    return {"messages": [await model.ainvoke(messages)]}


def routing(state) -> Command:
    logger.info("Routing %s", json.dumps(state["topic"].strip().lower()))
    decision = llm.with_structured_output(Route).invoke([HumanMessage(state["topic"])])
    return Command(goto=[Send(decision.step, Note("n")), END], update={"ok": interrupt("Ok?")})


def progress(state):
    writer = get_stream_writer()
    writer({"done": len(state["items"])})
    state["items"].append(chain.invoke(state))


def through_a_helper(state):
    return quickstart(state) | note_it(sent)


def note_it(notes):
    notes.append("x")


def imports(state):
    import smtplib

    return smtplib


def counts(state):
    Route.count += 1


def aliased(state, runtime):
    send = runtime.context.send
    send(state)


def into_the_context(state, runtime):
    runtime.context.cache["key"] = state


def rebound(state, runtime):
    rows = []
    rows = runtime.context.table
    rows.insert(state)


scope = {}
exec("def no_source(state): return state", scope)

HARMLESS = [
    quickstart,
    template,
    routing,
    progress,
    Assistant(chain),
    chain,
    partial(cache(routing)),
    lambda state: models[state["size"]].invoke(", ".join(state["items"])),
    lambda state: documents.similarity_search(state["topic"]),
    lambda state: documents.as_retriever().invoke(state["topic"]),
]
HARMLESS += [langchain_model("http://127.0.0.1").with_structured_output(Route, include_raw=True)]
WRITES = [
    *(through_a_helper, imports, counts, aliased, into_the_context, rebound, scope["no_source"]),
    *(paying, Assistant(paying), Assistant(pay)),
    lambda state: sent.append(llm.invoke(state)),
    lambda state: httpx.post("http://127.0.0.1"),
    lambda state: client().get("http://127.0.0.1"),
    lambda state: mailer(state),
    lambda state: mailer.update(state),
    lambda state: later.update(state),
    lambda state: services.send(state),
    lambda state: json.dump(state, sys.stdout),
    lambda state: queue.put(state),
    lambda state: database.execute(state),
    lambda state: open("ledger", "a"),  # noqa: PTH123, SIM115
    lambda state: LEDGER.write_text("x"),
    lambda state: LEDGER.replace("x"),
    lambda state: os.remove("x"),  # noqa: PTH107
    lambda state: subprocess.run(["true"]),
    lambda state: pay.invoke(state),
    lambda state: tools[0].invoke(state),
    lambda state: tool_node.invoke(state),
    lambda state: state["order"].save(),
    lambda state: Filed(text="x"),
    lambda state: get_store().put(("a",), "k", state),
    lambda state, runtime: runtime.store.put(("a",), "k", state),
    lambda state, runtime: runtime.context.db.update(state),
    lambda state, runtime: list(map(runtime.context.send, state)),
    lambda state, runtime: print(state, file=runtime.context.file),
    lambda state, config: config["configurable"]["ledger"].append(state),
    lambda state, runtime: runtime.context.job.start(),
    lambda state, runtime: runtime.context.chat.join("general"),
    lambda state: documents.add_texts(["x"]),
    lambda state: {"pay": pay}["pay"].invoke(state),
    lambda state: not_defined_yet(state),  # noqa: F821
]


def node(function):
    graph = StateGraph(MessagesState).add_node("n", function).set_entry_point("n").compile()
    return graph.nodes["n"].bound


@pytest.mark.parametrize("function", HARMLESS)
def test_a_node_that_computes_or_asks_a_model_is_harmless(function):
    assert is_harmless(node(function))


@pytest.mark.parametrize("function", WRITES)
def test_any_other_may_write(function):
    assert not is_harmless(node(function))
