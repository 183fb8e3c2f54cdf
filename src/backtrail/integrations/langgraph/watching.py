"""Sees the model requests and tool calls that a graph's nodes make, through callbacks."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGenerationChunk, GenerationChunk, LLMResult

from backtrail.engine.flows.coroutine import Coroutine
from backtrail.engine.models.reply import Reply
from backtrail.errors import InvalidInput
from backtrail.events import Json, Usage
from backtrail.integrations.conversation import cost_of


@dataclass
class Running:
    """The Backtrail run that a graph's code is in."""

    flow: Coroutine
    asked: dict[str, str] = field(default_factory=dict)
    """The tool of each call that a model has asked for, and that has no Action yet, by id."""
    gated: set[str] = field(default_factory=set)
    """The ids of the calls that the framework wants approved."""


@dataclass
class Requests:
    """The model requests of one node."""

    replies: list[AIMessage] = field(default_factory=list)
    errors: list[BaseException] = field(default_factory=list)

    def as_reply(self, value: Json) -> Reply:
        """Return them as one Thought, which holds the node's result."""
        usages, costs, model = [], [], ""
        for reply in self.replies:
            counts: Json = reply.usage_metadata or {}
            cache, about = counts.get("input_token_details", {}), reply.response_metadata
            model = about.get("model_name") or about.get("model") or ""
            usage = Usage(
                input_tokens=counts.get("input_tokens", 0),
                output_tokens=counts.get("output_tokens", 0),
                cached_tokens=cache.get("cache_read") or 0,
            )
            usages.append(usage)
            costs.append(cost_of(model, usage, cache.get("cache_creation") or 0))
        return Reply(
            "\n\n".join(reply.text for reply in self.replies if reply.text),
            answer=value,
            model=model,
            usage=Usage(**{k: sum(getattr(u, k) for u in usages) for k in Usage.model_fields}),
            cost=None if None in costs else sum(filter(None, costs)),
        )


running: ContextVar[Running] = ContextVar("running")
node_requests: ContextVar[Requests | None] = ContextVar("node_requests", default=None)
in_call: ContextVar[bool] = ContextVar("in_call", default=False)


class Watcher(BaseCallbackHandler):
    """Counts each node's model requests, and refuses whatever would go unrecorded."""

    run_inline = raise_error = True

    def __init__(self, flow: Coroutine) -> None:
        self._flow = flow

    @property
    def ignore_chain(self) -> bool:
        """Nodes are wrapped, so their starts and ends are known."""
        return True

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        """Refuse a request that no node or tool makes, and any that a replay would send."""
        if self._flow.refuse and node_requests.get():
            raise self._flow.refuse("makes a request that is not on record")
        if node_requests.get() is None and not in_call.get():
            raise InvalidInput(
                "A model is asked outside the graph's nodes, such as in a conditional edge, where "
                "each resume would ask it again. Ask it in a node, and route by the state."
            )

    def on_llm_new_token(
        self, token: Any, *, chunk: GenerationChunk | ChatGenerationChunk | None = None, **_: Any
    ) -> None:
        """Send the model's text to whoever follows the run."""
        if chunk and chunk.text and not in_call.get():
            self._flow.on_text(chunk.text)

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        """Note a reply."""
        if requests := node_requests.get():
            first = response.generations[0][0]
            requests.replies.append(getattr(first, "message", None) or AIMessage(first.text))

    def on_llm_error(self, error: BaseException, **_: Any) -> None:
        """Note a failure, which the engine may retry if the node lets it through."""
        if requests := node_requests.get():
            requests.errors.append(error)

    def on_tool_start(self, serialized: dict[str, Any], *_: Any, **__: Any) -> None:
        """Refuse a tool call that has no Action."""
        if not in_call.get():
            raise InvalidInput(
                f"The tool {serialized.get('name')} is called outside a ToolNode of the graph, so "
                "it could run twice. Put it in a ToolNode, or name its node in tools= to make the "
                "whole node one call."
            )
