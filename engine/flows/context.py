"""What a flow can await besides its tools: a model, a person, a timer, the time and chance."""

import inspect
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any, Generic, overload
from uuid import UUID, uuid4

from pydantic import PydanticUserError, TypeAdapter
from typing_extensions import TypeForm, TypeVar

from backtrail.engine.agents.agent import Agent, AgentTool
from backtrail.engine.flows.coroutine import Coroutine
from backtrail.engine.flows.failures import (
    CallFailed,
    Unusable,
    call_failed,
    error_note,
    noted_error,
)
from backtrail.engine.flows.original import original_of
from backtrail.engine.flows.waits import wait_for_answer, wait_for_approval, wait_for_time
from backtrail.engine.log.protocol import digest
from backtrail.engine.models.protocol import BadReply, Provider, Request
from backtrail.engine.models.reply import Call, Model, Reply
from backtrail.engine.models.resolve import resolve_model
from backtrail.errors import InvalidInput
from backtrail.events import Definition, Json
from backtrail.events.round_trip import Readers
from backtrail.events.run import NeededOutput
from backtrail.events.values import as_text, restored, storable
from backtrail.projections.prompt.messages import prompt as prompt_for
from backtrail.projections.run.state import RunState
from backtrail.tools.classify.tracebacks import log_if_bug
from backtrail.tools.execution.awaitable import awaitable
from backtrail.tools.execution.durations import Seconds, seconds
from backtrail.tools.function import FunctionTool, in_flow, read_by, returns_nothing
from backtrail.tools.secrets.masking import mask
from backtrail.tools.tool import Tool

DepsT = TypeVar("DepsT", covariant=True, default=Any)
_T = TypeVar("_T")

_DRAWS = "now", "random", "uuid"

_named_model = lru_cache(maxsize=64)(resolve_model)  # a provider keeps its connections
_adapter: Callable[[Any], TypeAdapter[Any]] = lru_cache(maxsize=256)(TypeAdapter)


class FlowContext(Generic[DepsT]):
    """A flow's way to all that must be recorded. A resumed flow gets the same answers."""

    def __init__(self, flow: Coroutine, tools: Sequence[Tool]) -> None:
        self._flow, self._tools = flow, tools
        self.deps: DepsT = flow.deps
        self.run_id, self.tenant = flow.run.id, flow.run.tenant
        self.metadata: Mapping[str, Json] = storable(flow.run.metadata or {})
        original = original_of(flow.run)
        self._drawn = {key: original.values(key) for key in _DRAWS} if original else {}
        """An eval repeats the original's time and chance, or its calls would match no record."""

    async def call(self, target: Tool | Agent, /, *args: Any, **kwargs: Any) -> Any:
        """Call a tool with its arguments, or a sub-agent with its task. Raises `CallFailed`."""
        tool = self._listed(target)
        needs: NeededOutput | None = None if returns_nothing(tool) else "value"
        result = await self._call(tool, _whole(tool, _by_name(tool, args, kwargs)), needs)
        with suppress(ValueError):  # a person or a fallback may have given another type
            if isinstance(tool, AgentTool) and tool.agent.contract:
                return restored(tool.agent.contract, result)
            if isinstance(tool, FunctionTool) and (returns := _result_type(tool)):
                return restored(returns, result)
        return result

    @overload
    async def model(
        self, model: Model | Provider | str, prompt: object, *, instructions: str = ""
    ) -> str: ...
    @overload
    async def model(
        self,
        model: Model | Provider | str,
        prompt: object,
        *,
        instructions: str = "",
        output: TypeForm[_T],
    ) -> _T: ...
    async def model(
        self,
        model: Model | Provider | str,
        prompt: object,
        *,
        instructions: str = "",
        output: Any = str,
    ) -> Any:
        """Ask a model once, with no tools. The answer must fit `output`, or ValueError follows."""
        contract = _adapter(output)
        asked = RunState(self.run_id, input=storable(prompt), tenant=self.tenant)
        schema = None if output is str else contract.json_schema()
        definition = Definition(instructions=instructions, output_schema=schema)
        text = mask(as_text(asked.input))
        key = f"model request {text[:80]!r} ({digest(text)[:8]})"
        first = _named_model(model) if isinstance(model, str) else resolve_model(model)
        fallbacks: Sequence[Model | Provider] = getattr(first, "fallbacks", ())
        *earlier, last = first, *fallbacks

        async def ask(each: Model | Provider) -> Json:
            work = partial(self._ask_model, each, asked, definition)
            return await self._recorded(key, work, asks_model=True)

        for each in earlier:
            with suppress(Exception):  # it is recorded, as a Thought of its own
                answer = await ask(each)
                break
        else:
            answer = await ask(last)
        if output is str:
            return as_text(answer)
        is_json = isinstance(answer, str) and answer.lstrip().startswith(("{", "["))
        return contract.validate_json(answer) if is_json else restored(contract, answer)

    async def ask(self, question: str, timeout: Seconds | None = None) -> str:
        """Wait for a person's answer. Raises `CallFailed` if none comes in time."""
        limit = {} if timeout is None else {"timeout": seconds(timeout)}
        return as_text(await self._call(wait_for_answer, {"question": question, **limit}))

    async def approve(self, what: str) -> bool:
        """Wait until a person approves or rejects something, and return whether they approved."""
        try:
            return bool(await self._call(wait_for_approval, {"what": what}))
        except CallFailed as failed:
            if failed.error.type == "Rejected":
                return False
            raise

    async def sleep(self, until: Seconds | datetime) -> None:
        """Wait for a time, or until one. No process holds the run meanwhile."""
        when = {"until": until} if isinstance(until, datetime) else {"seconds": seconds(until)}
        await self._call(wait_for_time, when)

    async def now(self) -> datetime:
        """Return the time, in UTC."""
        return datetime.fromtimestamp(await self._noted("now", lambda: self._flow.clock()), UTC)

    async def random(self) -> random.Random:
        """Return a generator of random numbers, whose seed is recorded."""
        return random.Random(await self._noted("random", lambda: uuid4().int >> 75))

    async def uuid(self) -> UUID:
        """Return a random UUID."""
        return UUID(await self._noted("uuid", lambda: str(uuid4())))

    async def record(self, function: Callable[..., object], /, *args: object) -> Json:
        """Call a function that changes nothing outside, and keep its result as JSON."""
        name = getattr(function, "__name__", type(function).__name__)

        async def work() -> object:
            in_flow.set(_read_only)
            return await awaitable(function, name)(*args)

        return await self._recorded(name, work)

    def messages(self) -> list[str]:
        """Take the messages that people have sent to the run, other than answers."""
        taken, self._flow.messages = self._flow.messages, []
        return taken

    async def _noted(self, key: str, read: Callable[[], Json]) -> Json:
        drawn = next(self._drawn[key], None) if self._drawn else None

        async def work() -> Json:
            return read() if drawn is None else drawn

        return await self._flow.record(key, work)

    async def _recorded(
        self, key: str, work: Callable[[], Awaitable[object]], asks_model: bool = False
    ) -> Json:
        """Raise an error as a resume would, so that `except` goes the same way both times."""
        try:
            return await self._flow.record(key, work, asks_model)
        except CallFailed:
            raise
        except Exception as error:
            failed = noted_error(error_note(error, "flow"))
            log_if_bug(error, failed.kind)
            raise failed from error

    async def _call(
        self, tool: Tool, args: Mapping[str, object], needs: NeededOutput | None = None
    ) -> Json:
        seen = await self._flow.call(Call(tool.name, args, needs_output=needs))
        if seen.error:
            raise call_failed(seen)
        return storable(seen.output)  # a copy, since the flow may change it

    def _listed(self, target: Tool | Agent) -> Tool:
        for tool in self._tools:
            if tool is target or (isinstance(tool, AgentTool) and tool.agent is target):
                return tool
        name = getattr(target, "name", repr(target))
        raise InvalidInput(
            f"The flow {self._flow.run.agent} calls {name}, which is not among its tools and "
            f"sub-agents. List it, as in @flow(tools=[{name}])."
        )

    async def _ask_model(
        self, model: Model | Provider, asked: RunState, definition: Definition
    ) -> Reply:
        if isinstance(model, Provider):
            shown, schema = prompt_for(asked, definition), definition.output_schema
            reply = await model.reply(Request(asked, shown, schema, on_text=self._flow.on_text))
        else:
            reply = await awaitable(model, "model")(asked)
        if isinstance(reply, BadReply):
            raise Unusable(reply)
        if not isinstance(reply, Reply) or reply.calls or reply.error or reply.gave_up:
            raise ValueError(f"expected a Reply with an answer, but got {reply!r:.200}")
        return replace(reply, thought=reply.thought or as_text(storable(reply.answer)))


def _read_only(tool: FunctionTool[..., object], /, *args: Any, **kwargs: Any) -> object:
    if tool.effect != "read":
        raise InvalidInput(
            f"ctx.record cannot run the write {tool.name}, which a crash or a fork would repeat. "
            f"Use `await {tool.name}(...)`."
        )
    return tool.function(*args, **kwargs)


def with_whole_result(tool: Tool) -> Tool:
    """Return the tool, refusing a result that would reach the flow as something else."""
    returns = isinstance(tool, FunctionTool) and _result_type(tool)
    return read_by(tool, readers_of(returns)) if returns else tool


@lru_cache(maxsize=1024)
def readers_of(kind: TypeAdapter[Any]) -> Readers:
    """Return what checks that a value comes back from the log whole, as this type."""
    return Readers.of([kind]).also([kind])


def _whole(tool: Tool, args: dict[str, object]) -> dict[str, object]:
    """Raise `LostValue` for an argument that would reach its tool as something else."""
    if isinstance(tool, AgentTool) and (check := getattr(tool.agent.model, "checked_input", None)):
        return {name: check(value) for name, value in args.items()}
    kinds = tool.model_parameters if isinstance(tool, FunctionTool) else {}
    return {k: readers_of(kinds[k]).checked(v) if k in kinds else v for k, v in args.items()}


@lru_cache(maxsize=1024)
def _result_type(tool: FunctionTool[..., object]) -> TypeAdapter[Any] | None:
    with suppress(KeyError, PydanticUserError):
        return TypeAdapter(tool.hints["return"])
    return None


def _by_name(tool: Tool, args: Sequence[object], kwargs: dict[str, Any]) -> dict[str, object]:
    names = list(tool.parameters.get("properties", ()))
    if isinstance(tool, FunctionTool):
        names = [name for name in inspect.signature(tool.function).parameters if name in names]
    if len(args) > len(names) or kwargs.keys() & names[: len(args)]:
        raise TypeError(f"{tool.name} takes {', '.join(names) or 'no arguments'}, each once.")
    return dict(zip(names, args, strict=False)) | kwargs
