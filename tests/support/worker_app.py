"""Agents for worker processes, with short leases. They note what they do in the file $TRACE."""

import asyncio
import os
import signal
import time
from collections import Counter
from pathlib import Path

from backtrail import Agent, Call, Happened, Limits, NotFound, Reply, ToolContext, tool
from backtrail.engine.nats import presence
from backtrail.engine.nats.archived_log import ArchivedLog
from backtrail.engine.workers import queue_consumer

queue_consumer.ACK_WAIT, presence.SILENT_SECONDS, presence.ABSENT_SECONDS = 0.3, 2.0, 0.25
TRACE = Path(os.environ["TRACE"])


def note(run_id, what):
    with TRACE.open("a") as file:
        file.write(f"{os.getpid()} {run_id} {what}\n")


def is_open():
    return TRACE.with_name("gate").exists()


async def wait_for_gate():
    while not is_open():  # noqa: ASYNC110 - another process opens it
        await asyncio.sleep(0.01)


@tool
async def slow(ctx: ToolContext) -> str:
    """A write that lasts until the test opens the gate."""
    note(ctx.run_id, "slow")
    await wait_for_gate()
    return f"by {os.getpid()}"


@tool
async def blocking(ctx: ToolContext) -> str:
    """The same, but it blocks the event loop."""
    note(ctx.run_id, "blocking")
    while not is_open():
        time.sleep(0.01)  # noqa: ASYNC251
    return "done"


@tool(effect="read")
async def slow_read(ctx: ToolContext) -> str:
    """A read that lasts until the gate opens."""
    note(ctx.run_id, "slow_read")
    await wait_for_gate()
    return f"by {os.getpid()}"


@tool(effect="read")
async def bystander(ctx: ToolContext) -> str:
    """Outlasts `deadly`, so it dies with any worker that they share."""
    await asyncio.sleep(0.6)
    return "done"


@tool(effect="read")
async def deadly(ctx: ToolContext) -> str:
    """Kills its worker."""
    await asyncio.sleep(0.4)
    note(ctx.run_id, "deadly")
    os.kill(os.getpid(), signal.SIGKILL)


def was_noted(ctx: ToolContext):
    found = f" {ctx.run_id} {ctx.call_id}\n" in TRACE.read_text()
    return Happened("done") if found else NotFound()


@tool(reconcile=was_noted)
async def quick(ctx: ToolContext) -> str:
    """A write."""
    note(ctx.run_id, ctx.call_id)
    await asyncio.sleep(0.02)
    return "done"


async def script(run):
    """The input lists the tools to call."""
    await asyncio.sleep(0.02)  # as with a real model, events are not all in one commit
    if len(run.steps) < len(run.input):
        return Reply(calls=[Call(run.input[len(run.steps)])])
    return Reply(answer=[step.observations[0].output for step in run.steps])


agent = Agent(
    "scripted",
    script,
    tools=[slow, blocking, slow_read, bystander, deadly, quick],
    limits=Limits(crashes=2, repeats=None),
)

if os.environ.get("STALL"):
    append, commits = ArchivedLog.append, Counter()

    async def stalling(self, journal, after, events, wake=None):
        """The run named N never hears that its Nth commit is stored."""
        end = await append(self, journal, after, events, wake)
        commits[journal.name] += 1
        if str(commits[journal.name]) == journal.name or b"run.ended" in events[-1]:
            note(journal.name, "stalled")
            await asyncio.Event().wait()
        return end

    ArchivedLog.append = stalling
