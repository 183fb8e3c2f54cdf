"""Makes an Action of each call that a ToolNode makes, and carries an interrupt across a wait."""

import inspect
import json
from functools import partial
from traceback import walk_tb
from typing import Any, NoReturn

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.pydantic import get_fields
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.types import interrupt
from pydantic import BaseModel

from backtrail.engine.flows.failures import call_failed
from backtrail.engine.flows.record import Perform
from backtrail.errors import InvalidInput
from backtrail.events import Json, Observation
from backtrail.events.values import as_text, storable
from backtrail.integrations.langgraph.private import with_tools
from backtrail.integrations.langgraph.values import dump, load
from backtrail.integrations.langgraph.watching import in_call, running
from backtrail.integrations.wrapped_tools import Declared, decline, is_for_the_model
from backtrail.tools.classify import ClassifiedError, Failure
from backtrail.tools.context import ToolContext

_INTERRUPTED = "Interrupted"
_WHOLE = "langgraph"
"""The key of a stored result that is more than a message's content."""


def with_recorded_tools(node: ToolNode) -> ToolNode:
    """Return a copy of a ToolNode whose calls are Actions."""
    shown = "name", "description", "args_schema", "return_direct", "tags", "metadata"
    tools: dict[str, BaseTool] = {
        name: _RecordedTool(
            tool=tool, injected=_injected(tool), **{key: getattr(tool, key) for key in shown}
        )
        for name, tool in node.tools_by_name.items()
    }
    return with_tools(node, tools)


def declared(tool: BaseTool) -> Declared:
    """Return what a tool says about itself."""
    schema, function = tool.tool_call_schema, None if _injected(tool) else _function(tool)
    if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        return Declared(tool.description, schema if isinstance(schema, dict) else {})

    def parse(args: dict[str, Json]) -> dict[str, Any]:
        """Arguments that the tool would refuse are refused before its Intent, so never in doubt."""
        return dict(schema.model_validate(args))

    return Declared(tool.description, schema.model_json_schema(), parse, function=function)


class _RecordedTool(BaseTool):
    """Stands in for a tool in a ToolNode."""

    tool: BaseTool
    injected: frozenset[str]
    """The arguments that the ToolNode adds, which no model sees."""

    def _run(self, *_: Any, **__: Any) -> NoReturn:
        raise InvalidInput(f"Call {self.name} through its ToolNode, so that the call is recorded.")

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        """Sync middleware runs in a thread, which waits here."""
        return running.get().wait_in_thread(partial(self.ainvoke, input, config))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        run, call_id, tool = running.get(), input["id"], self.tool
        injected = {key: value for key, value in input["args"].items() if key in self.injected}
        asked = storable({k: v for k, v in input["args"].items() if k not in injected})

        async def perform(_: ToolContext, args: dict[str, Any]) -> object:
            given = {**args, **injected}
            try:
                result = await self._raising.ainvoke({**input, "args": given}, config)
            except ToolException as signal:
                handle = tool.handle_tool_error
                told = handle(signal) if callable(handle) else handle
                decline(signal, told if isinstance(told, str) else str(signal))
            is_plain = isinstance(result, ToolMessage) and result.artifact is None
            if is_plain and result.status == "success":
                return result.content
            return {_WHOLE: dump(result)}

        run.asked.pop(call_id, None)
        attempt = interruptible(perform)
        seen = interrupted(await run.call(self.name, asked, call_id, attempt, task_of(config)))
        about: Json = {"name": self.name, "tool_call_id": call_id, "id": f"result-{seen.call_id}"}
        if seen.error and not is_for_the_model(seen):
            raise call_failed(seen)
        if seen.error:
            return ToolMessage(seen.error.message, status="error", **about)
        output = storable(seen.output)
        if isinstance(output, dict) and output.keys() == {_WHOLE}:
            return load(output[_WHOLE])
        is_content = isinstance(output, list) and seen.source in ("tool", "record", "key", "cache")
        is_content &= not run.agent.options.get(self.name, {}).get("process")
        return ToolMessage(output if is_content else as_text(output), **about)

    @property
    def _raising(self) -> BaseTool:
        tool = self.tool
        return (
            tool.model_copy(update={"handle_tool_error": False}) if tool.handle_tool_error else tool
        )


def interruptible(perform: Perform) -> Perform:
    """Return an attempt that an interrupt ends as not made, so that it can be made again."""

    async def attempt(ctx: ToolContext, args: dict[str, Any]) -> object:
        begun: list[str] = []
        in_call.set(begun)
        try:
            return await perform(ctx, args)
        except GraphInterrupt as raised:
            asked = json.dumps(asked_by(raised))
            if len(begun) > 1:
                raise InvalidInput(
                    f"An interrupt came after {', '.join(begun[:-1])} had run in the same call, "
                    "and going on would run that again. Put the tools in a ToolNode."
                ) from None
            # LangGraph runs the code before an interrupt again, so its author allows a repeat.
            failure = Failure("business_rule", _INTERRUPTED, asked, end="nothing_done")
            raise ClassifiedError(failure) from None

    return attempt


def interrupted(seen: Observation) -> Observation:
    """Raise the interrupt that a call ended with, or else return its Observation."""
    if seen.error and seen.error.type == _INTERRUPTED:
        interrupt_again(json.loads(seen.error.message))
    return seen


def asked_by(raised: GraphInterrupt) -> Json:
    """Return an interrupt's value. An inner graph's is refused, since its progress is not kept."""
    frames = (frame for frame, _ in walk_tb(raised.__traceback__))
    if any(isinstance(frame.f_locals.get("self"), Pregel) for frame in frames):
        raise InvalidInput(
            "A graph that a node or a tool runs from its own code has interrupted. It would begin "
            "again after the wait. Add that graph as a node."
        ) from None
    return storable(raised.args[0][0].value)


def interrupt_again(value: Json) -> NoReturn:
    """Raise a recorded interrupt. The node's earlier ones, which are answered, only return."""
    while True:
        interrupt(value)


def task_of(config: RunnableConfig | None) -> str:
    """Return the namespace of the node's task, which LangGraph's own retries share."""
    return str((config or {}).get("metadata", {}).get("langgraph_checkpoint_ns"))


def _function(tool: BaseTool) -> Any:
    return getattr(tool, "coroutine", None) or getattr(tool, "func", None)


def _injected(tool: BaseTool) -> frozenset[str]:
    """An argument can be in the function's signature and left out of its schema."""
    taken = inspect.signature(function).parameters if (function := _function(tool)) else {}
    return frozenset({*taken, *get_fields(tool.get_input_schema())} - tool.args.keys())
