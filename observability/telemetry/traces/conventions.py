"""The attributes of spans: the GenAI conventions of version 1.40, and `backtrail.*`."""

import os
from collections.abc import Iterator
from typing import Any, TypeAlias

from opentelemetry.sdk.trace import SpanLimits

from backtrail.events import Action, Error, Json, Observation, Thought, Verdict
from backtrail.events.values import as_text
from backtrail.observability.telemetry.changes import CONTENT_CHARS
from backtrail.projections.run.state import RunState

Attributes: TypeAlias = dict[str, Any]
"""A value of None is left out."""

INVOKE_AGENT, CHAT, EXECUTE_TOOL = "invoke_agent", "chat", "execute_tool"
CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CAPTURING = "true", "span_only", "span_and_event"
_PROVIDERS = {"openai-chat": "openai", "gemini": "gcp.gemini", "google": "gcp.gemini"}
_DEFAULT_CHARS, _MOST_MESSAGES = 4096, 16


def of_every_span(run: RunState) -> Attributes:
    """Return the attributes that every span of the run has."""
    return {"backtrail.run.id": run.id, "gen_ai.agent.name": run.agent}


def of_error(error: Error) -> Attributes:
    """Return the attributes of a failed span."""
    return {
        "error.type": error.kind,
        "backtrail.error.layer": error.layer,
        "backtrail.error.type": error.type or None,
        "backtrail.error.status": error.status,
    }


def of_run(run: RunState) -> Attributes:
    """Return the attributes of a run's root span."""
    # The totals go by our own names, since backends add up `gen_ai.usage.*` over a trace.
    return {
        "gen_ai.operation.name": INVOKE_AGENT,
        "gen_ai.provider.name": (run.steps and _provider(run.steps[-1].reply)) or "backtrail",
        "gen_ai.agent.version": run.version or None,
        "backtrail.run.status": run.status,
        "backtrail.run.outcome": run.outcome,
        "backtrail.run.steps": len(run.steps),
        "backtrail.run.degraded": run.degraded,
        "backtrail.run.continues": run.continues,
        "backtrail.run.fork_of": run.fork and run.fork.parent,
        "backtrail.run.input_tokens": run.usage.input_tokens,
        "backtrail.run.output_tokens": run.usage.output_tokens,
        "backtrail.run.cost": run.cost,
    }


def of_reply(reply: Thought) -> Attributes:
    """Return the attributes of a model request's span."""
    usage = reply.usage
    return {
        "gen_ai.operation.name": CHAT,
        "gen_ai.provider.name": _provider(reply),
        "gen_ai.request.model": model_name(reply) or None,
        "gen_ai.usage.input_tokens": usage and usage.input_tokens,
        "gen_ai.usage.output_tokens": usage and usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage and usage.cached_tokens,
        "backtrail.step": reply.step,
        "backtrail.cost": reply.cost,
    }


def _provider(reply: Thought) -> str | None:
    prefix, colon, _ = reply.model.partition(":")
    return _PROVIDERS.get(prefix, prefix) if colon else None


def model_name(reply: Thought) -> str:
    """Return the model's name without its provider."""
    return reply.model.split(":", 1)[-1]


def of_attempt(action: Action, seen: Observation) -> Attributes:
    """Return the attributes of the span for one attempt at a tool call."""
    return {
        "gen_ai.tool.name": seen.tool,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": action.call_id,
        "backtrail.step": action.step,
        "backtrail.effect": action.effect,
        "backtrail.attempt": seen.attempt,
        "backtrail.source": seen.source,
        "backtrail.then": seen.then and seen.then.do,
        "backtrail.happened": seen.happened,
    }


def of_verdict(verdict: Verdict) -> Attributes:
    """Return the attributes of a verdict's span."""
    return {
        "gen_ai.evaluation.name": verdict.name or "verdict",
        "gen_ai.evaluation.score.label": "pass" if verdict.passed else "fail",
    }


class Content:
    """Makes attributes of what users, models and tools said, but only if the user opted in."""

    def __init__(self) -> None:
        self._captured = os.environ.get(CAPTURE_VARIABLE, "").strip().lower() in _CAPTURING
        self._chars = min(SpanLimits().max_span_attribute_length or _DEFAULT_CHARS, CONTENT_CHARS)

    def text(self, value: Json) -> str | None:
        if not self._captured or value is None:
            return None
        text = as_text(value)
        return text if len(text) <= self._chars else text[: self._chars - 1] + "…"

    def of_run(self, run: RunState) -> Attributes:
        if not self._captured:
            return {}
        answer = self._message("assistant", run.output)
        answer["finish_reason"] = "error" if run.error else "stop"
        return _messages([self._message("user", run.input)], answer)

    def of_reply(self, before: RunState, reply: Thought, actions: list[Action]) -> Attributes:
        """Quote only the new messages: whole prompts would grow with the square of the steps."""
        if not self._captured:
            return {}
        answer = self._message("assistant", reply.text, reply.answer)
        answer["finish_reason"] = "error" if reply.error else "tool_call" if actions else "stop"
        answer["parts"] += [
            {"type": "tool_call", "id": a.call_id, "name": a.tool, "arguments": self.text(a.args)}
            for a in actions[:_MOST_MESSAGES]
        ]
        return _messages(list(self._new_messages(before, reply))[-_MOST_MESSAGES:], answer)

    def of_attempt(self, action: Action, seen: Observation) -> Attributes:
        return {
            "gen_ai.tool.call.arguments": self.text(action.args),
            "gen_ai.tool.call.result": self.text(seen.output),
        }

    def _new_messages(self, before: RunState, reply: Thought) -> Iterator[Json]:
        if not before.steps:
            yield self._message("user", before.input)
        for seen in before.steps[-1].observations if before.steps else ():
            response = self.text(seen.error.message if seen.error else seen.output)
            part = {"type": "tool_call_response", "id": seen.call_id, "response": response}
            yield {"role": "tool", "parts": [part]}
        for remark in before.unread[: reply.heard]:
            yield self._message("user", remark.text)

    def _message(self, role: str, *values: Json) -> Json:
        texts = filter(None, map(self.text, values))
        return {"role": role, "parts": [{"type": "text", "content": text} for text in texts]}


def _messages(inputs: list[Json], answer: Json) -> Attributes:
    return {"gen_ai.input.messages": as_text(inputs), "gen_ai.output.messages": as_text([answer])}
