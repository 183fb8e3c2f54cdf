"""A shop whose runs carry a marker, and ways to interrupt an operation and search a disk."""

import sqlite3
import zlib
from contextlib import closing, contextmanager

import duckdb
import pytest

from backtrail import Agent, Call, Reply, Review, ToolError, tool
from backtrail.engine.importers.span_buffer import Arrival, SpanBuffer
from backtrail.engine.importers.spans import Span
from backtrail.engine.nats.erasing import list_subjects
from backtrail.engine.nats.requests import Requester
from support.names import LOG_STREAMS

MARKER = "Quetzalcoatlus"
NOW = 1_900_000_000.0


class Shop:
    """A run's input is a list of [tool, text]."""

    def __init__(self):
        self.paid = []

        @tool(effect="read", cache=3600)
        async def look(text: str) -> str:
            return f"found {text}"

        @tool(effect="read")
        async def download(text: str) -> str:
            return f"{text} " * (1_200_000 // len(text))

        @tool(effect="read")
        async def fail(text: str) -> str:
            raise ToolError(f"no customer {text}", kind="not_found")

        @tool(key=lambda args: args.text)
        async def pay(text: str) -> str:
            self.paid.append(text)
            return f"paid {text}"

        @tool(key=lambda args: args.text, approve=True)
        async def gated(text: str) -> str:
            self.paid.append(text)
            return f"paid {text}"

        helper = Agent("helper", lambda run: Reply(answer=f"helped with {run.input}"))
        tools = [look, download, fail, pay, gated, helper.as_tool("ask", "Ask for help.")]
        self.agent = Agent("shop", _follow_the_input, tools=tools)


async def _follow_the_input(run):
    if len(run.steps) < len(run.input):
        name, text = run.input[len(run.steps)]
        return Reply(calls=[Call(name, {"task" if name == "ask" else "text": text})])
    error = run.steps and run.steps[-1].observations[0].error
    return Reply(error=error) if error else Reply(answer="done")


async def report(engine):
    return await Review(engine, clock=lambda: NOW).report(all=True)


async def runs_in_nats(engine):
    found = [
        await list_subjects(engine.log.requester, s, "backtrail.log.*.run.*") for s in LOG_STREAMS
    ]
    return sum(map(len, found))


def add_waiting_span(home, trace):
    span = Span(trace, "1", "", MARKER, 1, 2, {}, {}, [], False, "")
    SpanBuffer(home).add([Arrival(span, False)], 0, 0)


def holding_marker(folder):
    """The files that hold it, as plain bytes or inside their own compression."""
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return [str(p.relative_to(folder)) for p in paths if MARKER.encode() in _contents(p)]


def _contents(path):
    data = path.read_bytes()
    if path.suffix == ".parquet":
        return data + str(duckdb.read_parquet(str(path)).fetchall()).encode()
    if "archive" in path.parts and path.suffix == ".sqlite":
        return data + b"".join(map(zlib.decompress, packed_commits(path)))
    return data


def packed_commits(path):
    with closing(sqlite3.connect(path)) as db:
        return [data for (data,) in db.execute("SELECT data FROM commits")]


class Killed(BaseException):
    """No handler of errors sees it."""


@contextmanager
def killed_at(step):
    """From the change in NATS with this number on, nothing reaches the server."""
    request, changes = Requester.request, 0

    async def dying(requester, subject, *rest):
        nonlocal changes
        changes += not subject.startswith("$JS.API") or "DELETE" in subject or "PURGE" in subject
        if changes >= step:
            raise Killed
        return await request(requester, subject, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Requester, "request", dying)
        yield


async def survives(step, operation):
    try:
        with killed_at(step):
            await operation
    except Killed:
        return False
    return True
