"""Sees the model requests and tool calls that a graph's nodes make, through callbacks."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import accumulate
from threading import Thread, current_thread
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGenerationChunk, GenerationChunk, LLMResult
from langchain_core.tracers.context import register_configure_hook

from backtrail.engine.models.reply import Reply
from backtrail.errors import InvalidInput
from backtrail.events import Json, Usage
from backtrail.integrations.requests import cost_of, count
from backtrail.integrations.wrapped_agent import Running


@dataclass
class GraphRun(Running):
    """The Backtrail run that a graph's code is in."""

    has_tools: bool = False
    asked: dict[str, tuple[str, Json]] = field(default_factory=dict)
    """The tool and arguments of each call that a model has asked for and has no Action, by id."""
    failed_reads: Counter[Hashable] = field(default_factory=Counter)
    wrote: set[str] = field(default_factory=set)
    """The tasks in which a write has been asked for, and all those around them."""
    outcomes: dict[Hashable, Any] = field(default_factory=dict)
    """What each inner graph has returned, or has raised after a write, for a retry to get."""
    delegates: dict[str, set[str]] = field(default_factory=dict)
    """The ids of each task's calls to tools that only run graphs."""
    _running: dict[Hashable, set["asyncio.Future[None]"]] = field(default_factory=dict)
    lead: str | None = None
    """The node that new instructions are for: the first to ask a model, with tools if any exist."""
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    thread: Thread = field(default_factory=current_thread)

    def note_call(self, tool: str, task: str) -> None:
        """Note that a task asks for a call, which may be a write."""
        if not self.is_read(tool):
            self.wrote.update(accumulate(task.split("|"), "{}|{}".format))

    def is_read(self, tool: str) -> bool:
        """Return whether `tools=` declares a tool or a node a read."""
        return self.agent.options.get(tool, {}).get("effect") == "read"

    @asynccontextmanager
    async def beside_others(self, group: Hashable) -> AsyncIterator[None]:
        """Hold back an interrupt or an error until the rest of a parallel group has ended.

        `gather` would leave them running, and the node's next pass would begin them again.
        """
        members, own = self._running.setdefault(group, set()), self.loop.create_future()
        members.add(own)
        try:
            try:
                yield
            finally:
                own.set_result(None)
                members.remove(own)
        except Exception:
            while members:
                await asyncio.wait(members)
            raise
        finally:
            if not members:
                self._running.pop(group, None)

    def wait_in_thread(self, work: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        """Do work on the run's event loop, for sync code that runs in a thread."""
        if current_thread() is self.thread:
            raise NotImplementedError(
                "Async code has called `invoke`, which would block the run. Await `ainvoke`, or "
                "write the node or wrap_tool_call as a sync function."
            )
        return asyncio.run_coroutine_threadsafe(work(), self.loop).result()

    @property
    def is_changed(self) -> bool:
        """Whether a fork or an eval tries other instructions or another model."""
        return self.agent.new_instructions is not None or self.agent.new_model is not None


@dataclass
class NodeRun:
    """What has been seen of one recorded node while it runs."""

    name: str
    may_lead: bool
    may_call_tools: bool
    """Whether the user has declared it a read, and so its tools too."""
    is_lead: bool = False
    """Whether its latest request is one that new instructions are for."""
    detours: int = 0
    """How many of its requests have been changed, and have yet to end."""
    errors: list[BaseException] = field(default_factory=list)


@dataclass
class Attempt:
    """One pass through a node or a tool, with what an interrupt would make it repeat."""

    task: str
    is_call: bool
    own_tool: str | None = None
    """The tool that the call is for, until that has begun."""
    begun: list[str] = field(default_factory=list)
    """The tools, the tasks and the nodes of other graphs that its code has run."""


running: ContextVar[GraphRun] = ContextVar("running")
current_node: ContextVar[NodeRun | None] = ContextVar("current_node", default=None)
current_attempt: ContextVar[Attempt | None] = ContextVar("current_attempt", default=None)
watcher: "ContextVar[Watcher | None]" = ContextVar("watcher", default=None)
"""LangChain adds it to any call's callbacks. One in the config is lost if code passes its own."""
register_configure_hook(watcher, inheritable=True)

_GATES = "approve", "key"


def _in_call() -> bool:
    attempt = current_attempt.get()
    return bool(attempt and attempt.is_call)


class Watcher(BaseCallbackHandler):
    """Counts model requests, and refuses whatever would go unrecorded."""

    run_inline = raise_error = True

    def __init__(self, run: GraphRun, streams: bool) -> None:
        self._run, self._flow, self._streams = run, run.flow, streams

    @property
    def ignore_chain(self) -> bool:
        """The graph's own nodes are wrapped, so only what starts inside one is news."""
        return current_attempt.get() is None

    def on_chain_start(self, *_: Any, metadata: Json = None, **__: Any) -> None:
        """Note a task, or a node of another graph, whose progress is not recorded."""
        attempt, about = current_attempt.get(), metadata or {}
        if attempt and about.get("langgraph_checkpoint_ns", attempt.task) != attempt.task:
            attempt.begun.append(about["langgraph_node"])

    def on_chat_model_start(self, *_: Any, invocation_params: Json = None, **__: Any) -> None:
        """Refuse a request that no node or tool makes, and any that a replay would send."""
        run, node = self._run, current_node.get()
        if node and self._flow.refuse:
            raise self._flow.refuse("makes a request that is not on record")
        if node:
            fits = bool((invocation_params or {}).get("tools")) or not run.has_tools
            node.is_lead = fits and node.may_lead and run.lead in (None, node.name)
            run.lead = node.name if node.is_lead else run.lead
        elif not _in_call():
            raise InvalidInput(
                "A model is asked outside the graph's nodes, such as in wrap_tool_call, where "
                "each resume would ask it again. Ask it in a node, or in a hook like after_model."
            )

    def on_llm_new_token(
        self, token: Any, *, chunk: GenerationChunk | ChatGenerationChunk | None = None, **_: Any
    ) -> None:
        """Send the model's text to whoever follows the run."""
        if self._streams and chunk and chunk.text and not _in_call():
            self._flow.on_text(chunk.text)

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        """Count a reply. One that a fork's change did not reach must not pass for its result."""
        first = response.generations[0][0]
        count(_reply(getattr(first, "message", None) or AIMessage(first.text)))
        if (node := current_node.get()) and self._run.is_changed:
            if not node.detours:
                raise InvalidInput(
                    f"The node {node.name} cannot be given other instructions or another model: "
                    "it calls `stream`, or its model has `cache` set. Change them in its code."
                )
            node.detours -= 1

    def on_llm_error(self, error: BaseException, **_: Any) -> None:
        """Note a failure, which the engine may retry if the node lets it through."""
        if node := current_node.get():
            node.errors.append(error)

    def on_tool_start(self, serialized: dict[str, Any], *_: Any, **__: Any) -> None:
        """Refuse a tool call that could be repeated, or that would get past its tool's rules."""
        name, attempt, node = serialized.get("name", ""), current_attempt.get(), current_node.get()
        if attempt and attempt.own_tool == name:
            attempt.own_tool = None
            return
        if not (attempt and (attempt.is_call or (node and node.may_call_tools))):
            raise InvalidInput(
                f"The tool {name} is called outside a ToolNode of the graph, so it could run "
                "twice. Put it in a ToolNode, or name its node in tools=, as a read or a write."
            )
        options: Json = self._run.agent.options.get(name, {})
        if gates := [each for each in options if each in _GATES and options[each]]:
            raise InvalidInput(
                f"The tool {name} has `{gates[0]}`, and is called inside a node or another tool, "
                "where that cannot apply. Call it through a ToolNode of the graph."
            )
        if attempt.is_call and not self._run.is_read(name):
            attempt.begun.append(name)


def _reply(message: AIMessage) -> Reply:
    counts: Json = message.usage_metadata or {}
    cache, about = counts.get("input_token_details", {}), message.response_metadata
    model = about.get("model_name") or about.get("model") or ""
    usage = Usage(
        input_tokens=counts.get("input_tokens", 0),
        output_tokens=counts.get("output_tokens", 0),
        cached_tokens=cache.get("cache_read") or 0,
    )
    cost = cost_of(model, usage, cache.get("cache_creation") or 0)
    return Reply(str(message.text), model=model, usage=usage, cost=cost)
