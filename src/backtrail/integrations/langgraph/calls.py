"""Makes an Action of each call that a ToolNode makes."""

import inspect
from functools import partial
from typing import Any, NoReturn

from langchain_core.messages import ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_function
from langchain_core.utils.pydantic import get_fields
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolRuntime
from pydantic import BaseModel

from backtrail.engine.flows.failures import call_failed
from backtrail.engine.flows.waits import wait_for_approval
from backtrail.engine.models.reply import Call
from backtrail.errors import InvalidInput
from backtrail.events import Json, Observation
from backtrail.events.values import as_text, storable
from backtrail.integrations.langgraph.given import Given
from backtrail.integrations.langgraph.interrupts import interrupted, interruptible
from backtrail.integrations.langgraph.places import inside, task_of
from backtrail.integrations.langgraph.watching import Attempt, current_attempt, running
from backtrail.integrations.wrapped_tools import Declared, decline, is_for_the_model, return_type
from backtrail.tools.context import ToolContext

_WHOLE = "langgraph"
"""The key of a stored result that is more than a message's content."""
_SHOWN = "name", "description", "args_schema", "return_direct", "tags", "metadata", "extras"


def recorded_tool(tool: BaseTool, delegate: Runnable[Any, Any] | None = None) -> BaseTool:
    """Return a tool's stand-in. If the tool only runs graphs, `delegate` runs it with no Action."""
    if isinstance(tool, _RecordedTool):
        return tool
    shown = {key: getattr(tool, key) for key in _SHOWN}
    return _RecordedTool(tool=tool, injected=_injected(tool), delegate=delegate, **shown)


class _Parsed(dict[str, Any]):
    """Arguments as rules see them. The tool gets those given, or validators would run twice."""

    given: dict[str, Json]


def declared(tool: BaseTool) -> Declared:
    """Return what a tool says about itself."""
    schema, function = tool.tool_call_schema, function_of(tool)
    returns = return_type(function) if tool.response_format == "content" else Any
    about = partial(Declared, tool.description, returns=returns)
    if not tool.args_schema:  # LangChain checks nothing, and the model sees other names
        return about(convert_to_openai_function(tool)["parameters"])
    if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        return about(schema if isinstance(schema, dict) else {})

    def parse(args: dict[str, Json]) -> dict[str, Any]:
        """Arguments that the tool would refuse are refused before its Intent, so never in doubt."""
        parsed = _Parsed(schema.model_validate(args))
        parsed.given = args
        return parsed

    return about(schema.model_json_schema(), parse, function=None if _injected(tool) else function)


class _RecordedTool(BaseTool):
    """Stands in for a tool in a ToolNode."""

    tool: BaseTool
    injected: frozenset[str]
    """The arguments that the ToolNode adds, which no model sees."""
    delegate: Runnable[Any, Any] | None

    def _run(self, *_: Any, **__: Any) -> NoReturn:
        raise InvalidInput(f"Call {self.name} through its ToolNode, so that the call is recorded.")

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        """Sync middleware runs in a thread, which waits here."""
        return running.get().wait_in_thread(partial(self.ainvoke, input, config))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        async with running.get().beside_others(task_of(config)):
            return await self._call(input, config)

    async def _call(self, input: Any, config: RunnableConfig | None) -> Any:
        run, call_id, task = running.get(), input["id"], task_of(config)
        injected = {key: value for key, value in input["args"].items() if key in self.injected}
        asked = storable({k: v for k, v in input["args"].items() if k not in injected})
        run.asked.pop(call_id, None)
        if self.delegate:
            return await self._delegated(self.delegate, input, asked, config)
        state = Given(
            {k: v.state if isinstance(v, ToolRuntime) else v for k, v in injected.items()}
        )

        async def perform(_: ToolContext, args: dict[str, Any]) -> object:
            args = args.given if isinstance(args, _Parsed) else args
            state.watch()
            try:
                result = await self._raising.ainvoke({**input, "args": args | injected}, config)
            except ToolException as signal:
                handle = self.tool.handle_tool_error
                told = handle(signal) if callable(handle) else handle
                decline(signal, told if isinstance(told, str) else str(signal))
            is_plain = isinstance(result, ToolMessage) and result.artifact is None
            if is_plain and result.status == "success" and not state.changed():
                return result.content
            return {_WHOLE: state.dump(result)}

        # A retry gets the first result, except that a read which has failed is made again.
        scope = task, run.failed_reads[task, call_id]
        attempt = interruptible(perform, task, self.name)
        run.note_call(self.name, task)
        seen = interrupted(await run.call(self.name, asked, call_id, attempt, scope))
        if seen.error and run.is_read(self.name):
            run.failed_reads[task, call_id] += 1
        return self._result(seen, call_id, state)

    async def _delegated(
        self, delegate: Runnable[Any, Any], call: Json, asked: Json, config: RunnableConfig | None
    ) -> Any:
        """Run the tool's graphs, once a person has approved the call if that is needed."""
        run, call_id, task = running.get(), call["id"], task_of(config)
        run.delegates.setdefault(task, set()).add(call_id)
        if call_id in run.gated:
            what = f"Call {self.name} with {as_text(asked)}."
            seen = await run.flow.call(Call(wait_for_approval.name, {"what": what}, call_id))
            if seen.error:
                return self._result(seen, call_id, Given(None))
            run.gated.discard(call_id)
        run.flow.expected = [each for each in run.flow.expected if each != call_id]
        outer = current_attempt.set(Attempt(task, is_call=False, own_tool=self.name))
        try:
            with inside(call_id):
                return await delegate.ainvoke(call, config)
        except GraphInterrupt:
            if len(run.delegates[task]) == 1:
                raise
            # LangGraph tells their checkpoints apart by the order in which their threads begin.
            raise InvalidInput(
                f"The tool {self.name} has interrupted while its ToolNode ran another graph too, "
                "and the two could be confused after the wait. Use `Send` for each call, as "
                "create_agent does, or turn off the model's parallel tool calls."
            ) from None
        finally:
            current_attempt.reset(outer)

    def _result(self, seen: Observation, call_id: str, state: Given) -> Any:
        about: Json = {"name": self.name, "tool_call_id": call_id, "id": f"result-{seen.call_id}"}
        if seen.error and not is_for_the_model(seen):
            raise call_failed(seen)
        if seen.error:
            return ToolMessage(seen.error.message, status="error", **about)
        output = storable(seen.output)
        if isinstance(output, dict) and output.keys() == {_WHOLE}:
            return state.load(output[_WHOLE])
        is_content = isinstance(output, list) and seen.source in ("tool", "record", "key", "cache")
        is_content &= not running.get().agent.options.get(self.name, {}).get("process")
        return ToolMessage(output if is_content else as_text(output), **about)

    @property
    def _raising(self) -> BaseTool:
        tool = self.tool
        return (
            tool.model_copy(update={"handle_tool_error": False}) if tool.handle_tool_error else tool
        )


def function_of(tool: BaseTool) -> Any:
    """Return the function that a tool was made from, if any."""
    return getattr(tool, "coroutine", None) or getattr(tool, "func", None)


def _injected(tool: BaseTool) -> frozenset[str]:
    """An argument can be in the function's signature and left out of its schema."""
    taken = inspect.signature(function).parameters if (function := function_of(tool)) else {}
    return frozenset({*taken, *get_fields(tool.get_input_schema())} - tool.args.keys())
