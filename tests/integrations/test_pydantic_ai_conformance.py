"""Pydantic AI's own suite for durable engines. Every cell is `supported`."""

from itertools import count

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from backtrail import Engine
from backtrail.engine.flows.record import notes_of
from backtrail.engine.log.encode import encode
from backtrail.engine.runtime.backend import Backend
from backtrail.events import START, Journal, Then
from backtrail.integrations.pydantic_ai import BacktrailDurability, durable


class Backtrail:
    name = "Backtrail"

    def __init__(self):
        self._backend, self._numbers = Backend(), count()

    def durability(self):
        return BacktrailDurability()

    async def run(self, agent, prompt):
        self._agent = durable(agent)
        return await self._drive(prompt, "first")

    async def recover(self, run, *, after=None):
        """A new run gets the log up to there, and never the event that ends it."""
        kept, units = [], 0
        for event in (await self._backend.log.read(Journal(run.id))).events:
            enough = after is not None and units >= after
            if event.type == "run.ended" or (enough and event.type in ("thought", "intent")):
                break
            kept.append(event)
            units += len(_units(event, failed=False))
        run_id = f"recovered-{next(self._numbers)}"
        if kept[-1].type == "thought" and not kept[-1].then:
            # An answer that is stored ends the run with no code run, which would prove nothing.
            kept[-1] = kept[-1].model_copy(update={"then": Then(do="continue"), "answer": None})
        await self._backend.log.append(Journal(run_id), START, [encode(e)[1] for e in kept])
        return await self._drive(None, run_id)

    async def _drive(self, prompt, run_id):
        async with Engine(backend=self._backend) as engine:
            run = await engine.run(self._agent, prompt, id=run_id)
            events = await engine.events(run)
        units, failed = ([u for e in events for u in _units(e, way)] for way in (False, True))
        output = run.output if run.status == "completed" else RuntimeError(run.error or run.said)
        return EngineRun(run.id, output, units, failed=failed)


def _units(event, failed):
    if event.type == "thought":
        return [note["key"] for note in notes_of(event) if ("error" in note) == failed]
    is_result = event.type == "observation" and event.final
    return [event.tool] if is_result and bool(event.error) == failed else []


class TestBacktrail(DurableEngineSuite):
    def marks(self, name):
        return [pytest.mark.sweep] if name == "MCP" else []  # fastmcp is slow to import

    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self):
        return Backtrail()
