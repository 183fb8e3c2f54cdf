"""What stands in for each sort of node in the copy of a graph."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import is_dataclass, replace
from functools import partial
from typing import Any, NoReturn

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.errors import GraphInterrupt, NodeTimeoutError, ParentCommand
from langgraph.prebuilt import ToolNode
from pydantic import BaseModel

from backtrail.engine.flows.failures import ModelFailed, call_failed, causes, raised_in
from backtrail.engine.log.protocol import digest
from backtrail.errors import InvalidInput
from backtrail.events import Json
from backtrail.events.run import NeededOutput
from backtrail.events.values import as_text, storable
from backtrail.integrations.langgraph import interrupts, places
from backtrail.integrations.langgraph.given import Given
from backtrail.integrations.langgraph.tasks import TaskBody
from backtrail.integrations.langgraph.watching import (
    Attempt,
    NodeRun,
    current_attempt,
    current_node,
    running,
)
from backtrail.integrations.requests import record_requests
from backtrail.tools.context import ToolContext
from backtrail.tools.execution.threads import start_in_thread
from backtrail.tools.secrets.masking import mask

HOOKS = ".before_agent", ".before_model", ".after_model", ".after_agent"
"""The nodes of middleware, whose results are stored with the next model request or call."""
_SHOWN_CHARS, _MARKER = 200, re.compile(r"\[(secret|masked):")
_MOST_THREADS = 4096
"""Each waits for a call or a model, so a low bound would hold up other runs."""


class Node(Runnable[Any, Any]):
    """Runs a node, in a thread if it or its middleware has only a sync form."""

    name: str

    def __init__(self, name: str, node: Runnable[Any, Any], is_sync: bool = False) -> None:
        self.name, self._node, self._is_sync = name, node, is_sync

    @property
    def _has_middleware(self) -> bool:
        """Any other node may have done something before it raised, and must not begin again."""
        return isinstance(self._node, ToolNode) or self.name == "model"

    def invoke(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse, since a copied graph always runs on the run's event loop."""
        raise InvalidInput(f"The node {self.name} only runs inside a Backtrail run.")

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        """Return the node's result."""
        if not self._is_sync:
            try:
                return await self._node.ainvoke(input, config)
            except NotImplementedError as error:
                if not (self._has_middleware and re.search("wrap_(model|tool)_call", str(error))):
                    raise
                self._is_sync = True
        invoke = partial(self._node.invoke, input, config)
        return await asyncio.wrap_future(start_in_thread(invoke, "middleware", bound=_MOST_THREADS))

    async def _result(self, given: Given, config: RunnableConfig | None) -> Json:
        given.watch()
        try:
            return given.dump(await Node.ainvoke(self, given.input, config))
        except ParentCommand as raised:  # from a graph that it runs, and meant for this one
            return given.dump(replace(raised.args[0], graph=None))


class RecordedNode(Node):
    """A node or a conditional edge that runs until its result is stored, and never after that."""

    def __init__(
        self,
        name: str,
        node: Runnable[Any, Any],
        *,
        is_edge: bool = False,
        is_read: bool = False,
        timeout: float | None = None,
    ) -> None:
        super().__init__(name, node)
        self._is_edge, self._is_read, self._timeout = is_edge, is_read, timeout

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        """Return the stored result, which is made first if there is none."""
        run, place, given = running.get(), places.place_of(config), Given(input)
        key = f"edge {self.name} from {place}" if self._is_edge else f"node {place}"
        is_main = not (self._is_edge or self.name.endswith(HOOKS))
        work = partial(self._run, NodeRun(place, is_main, self._is_read), given, config)
        # `create_agent` names its model's node so. Any other is known only once it has asked.
        stored = await record_requests(run.flow, key, work, self.name == "model", is_main)
        if "interrupt" in stored:
            interrupts.interrupt_again(stored["interrupt"])
        if "lead" in stored:
            run.lead = place
        return _loaded(given, stored["result"])

    async def _run(self, node: NodeRun, given: Given, config: RunnableConfig | None) -> Json:
        current_node.set(node)
        current_attempt.set(Attempt(places.task_of(config), is_call=False))
        try:
            async with asyncio.timeout(seconds := self._timeout) as timeout:
                stored = {"result": await self._result(given, config)}
        except GraphInterrupt as raised:
            return {"interrupt": interrupts.asked_by(raised)}
        except Exception as error:
            if seconds and timeout.expired():
                raise NodeTimeoutError(
                    self.name, seconds, kind="run", run_timeout=seconds
                ) from None
            if any(link in node.errors for link in causes(error)):
                raise ModelFailed from error
            if not isinstance(error, InvalidInput):  # which says where by itself
                raised_in(self.name, error)
            raise
        return stored | {"lead": True} if running.get().lead == node.name else stored


class CalledNode(Node):
    """A node that may change something outside, and so is a call of its own."""

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        """Return the call's result."""
        run, given = running.get(), Given(input)
        place, task = places.place_of(config), places.task_of(config)

        async def perform(_: ToolContext, __: dict[str, Any]) -> object:
            return await self._result(given, config)

        attempt = interrupts.interruptible(perform, task)
        is_task = isinstance(self._node, TaskBody)
        needs: NeededOutput = "value" if is_task else "object"
        run.note_call(self.name, task)
        seen = await run.call_code(self.name, _shown(input), place, attempt, task, needs)
        if interrupts.interrupted(seen).error:
            raise call_failed(seen)
        if not (is_task or isinstance(seen.output, dict | list)):
            return None  # it made no update, or an eval has only acknowledged it
        if run.is_changed and seen.source == "record" and "AIMessage" in as_text(seen.output):
            raise InvalidInput(
                f"The node {self.name} counts as a write, so it cannot be tried with other "
                'instructions or another model. If it changes nothing, give it {"effect": "read"}.'
            )
        return _loaded(given, seen.output)


def _loaded(given: Given, stored: Json) -> Any:
    """Return a node's result, and note the calls that a model has asked for in it."""
    messages: list[BaseMessage] = []
    result, run = given.load(stored, messages), running.get()
    last = next((each for each in reversed(messages) if isinstance(each, AIMessage)), None)
    if last and last.tool_calls:
        asked = {call["id"] or "": (call["name"], call["args"]) for call in last.tool_calls}
        run.asked |= asked
        run.flow.expected = list(asked)
    return result


def _shown(input: Any) -> dict[str, Json]:
    """Return a node's input as a call's arguments. A long field, or a secret, is only a hash."""
    fields, shown = _plain(input), {}
    for key, plain in (fields if isinstance(fields, dict) else {"input": fields}).items():
        masked = mask(text := as_text(plain))
        is_whole = masked == text and len(text) <= _SHOWN_CHARS and not _MARKER.search(text)
        shown[key] = plain if is_whole else f"(hash {digest(masked)[:12]})"
    return shown


def _plain(value: Any) -> Json:
    if isinstance(value, BaseMessage):  # without the ids, which differ in a fork
        return f"{value.type}: {value.text}"
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_plain(item) for item in value]
    if isinstance(value, BaseModel) or is_dataclass(type(value)):
        value = getattr(value, "__dict__", value)
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return storable(value)
