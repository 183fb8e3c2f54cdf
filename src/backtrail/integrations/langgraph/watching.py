"""Sees the model requests and tool calls that a graph's nodes make, through callbacks."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Thread, current_thread
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGenerationChunk, GenerationChunk, LLMResult

from backtrail.engine.models.reply import Reply
from backtrail.errors import InvalidInput
from backtrail.events import Json, Usage
from backtrail.integrations.requests import cost_of, count
from backtrail.integrations.wrapped_agent import Running


@dataclass
class GraphRun(Running):
    """The Backtrail run that a graph's code is in."""

    has_tools: bool = False
    asked: dict[str, str] = field(default_factory=dict)
    """The tool of each call that a model has asked for, and that has no Action yet, by id."""
    lead: str | None = None
    """The node that new instructions are for: the first to ask a model, with tools if any exist."""
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    thread: Thread = field(default_factory=current_thread)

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
    is_lead: bool = False
    """Whether its latest request is one that new instructions are for."""
    detours: int = 0
    """How many of its requests have been changed, and have yet to end."""
    errors: list[BaseException] = field(default_factory=list)


running: ContextVar[GraphRun] = ContextVar("running")
current_node: ContextVar[NodeRun | None] = ContextVar("current_node", default=None)
in_call: ContextVar[list[str] | None] = ContextVar("in_call", default=None)
"""Inside a call: the tools that it has begun, with those of any graph that it runs."""


class Watcher(BaseCallbackHandler):
    """Counts model requests, and refuses whatever would go unrecorded."""

    run_inline = raise_error = True

    def __init__(self, run: GraphRun, streams: bool) -> None:
        self._run, self._flow, self._streams = run, run.flow, streams

    @property
    def ignore_chain(self) -> bool:
        """Nodes are wrapped, so their starts and ends are known."""
        return True

    def on_chat_model_start(self, *_: Any, invocation_params: Json = None, **__: Any) -> None:
        """Refuse a request that no node or tool makes, and any that a replay would send."""
        run, node = self._run, current_node.get()
        if node and self._flow.refuse:
            raise self._flow.refuse("makes a request that is not on record")
        if node:
            fits = bool((invocation_params or {}).get("tools")) or not run.has_tools
            node.is_lead = fits and node.may_lead and run.lead in (None, node.name)
            run.lead = node.name if node.is_lead else run.lead
        elif in_call.get() is None:
            raise InvalidInput(
                "A model is asked outside the graph's nodes, such as in a conditional edge, where "
                "each resume would ask it again. Ask it in a node, and route by the state."
            )

    def on_llm_new_token(
        self, token: Any, *, chunk: GenerationChunk | ChatGenerationChunk | None = None, **_: Any
    ) -> None:
        """Send the model's text to whoever follows the run."""
        if self._streams and chunk and chunk.text and in_call.get() is None:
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
        """Refuse a tool call that has no Action."""
        if (begun := in_call.get()) is None:
            raise InvalidInput(
                f"The tool {serialized.get('name')} is called outside a ToolNode of the graph, so "
                "it could run twice. Put it in a ToolNode, or make its node a write, as in "
                'tools={"node": {}}.'
            )
        begun.append(serialized.get("name", ""))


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
