"""The attributes of spans: the GenAI conventions of version 1.40, and `backtrail.*`."""

from typing import Any, TypeAlias

from backtrail.events import Action, Error, Observation, Thought, Verdict
from backtrail.projections.run.state import RunState

Attributes: TypeAlias = dict[str, Any]
"""A value of None is left out."""

INVOKE_AGENT, CHAT, EXECUTE_TOOL = "invoke_agent", "chat", "execute_tool"
CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
AS_EXECUTION: Attributes = {"gen_ai.operation.name": EXECUTE_TOOL}
_OWN_PROVIDER = "backtrail"
"""For a model that is a plain function. The conventions require a provider."""
_PROVIDERS = {
    **dict.fromkeys(("openai-chat", "openai-responses"), "openai"),
    **dict.fromkeys(("gemini", "google", "google-gla"), "gcp.gemini"),
    **dict.fromkeys(("google-cloud", "google-vertex"), "gcp.vertex_ai"),
    **dict.fromkeys(("grok", "xai"), "x_ai"),
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "mistral": "mistral_ai",
}
_FINISH_REASONS = {"Truncated": "length", "Refused": "content_filter"}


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
    said = *(step.reply for step in run.steps[-1:]), *run.said
    replies = [each for each in said if isinstance(each, Thought) and each.model]
    # The totals go by our own names, since backends add up `gen_ai.usage.*` over a trace.
    return {
        "gen_ai.operation.name": INVOKE_AGENT,
        "gen_ai.provider.name": _provider(replies[-1]) if replies else _OWN_PROVIDER,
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
        "gen_ai.response.finish_reasons": (finish_reason(reply),),
        "gen_ai.usage.input_tokens": usage and usage.input_tokens,
        "gen_ai.usage.output_tokens": usage and usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage and usage.cached_tokens,
        "backtrail.step": reply.step,
        "backtrail.cost": reply.cost,
    }


def finish_reason(reply: Thought) -> str:
    """Return why the model stopped, in the conventions' words."""
    if reply.error:
        return _FINISH_REASONS.get(reply.error.type, "error")
    return "tool_call" if reply.step else "stop"


def _provider(reply: Thought) -> str:
    prefix, colon, _ = reply.model.partition(":")
    return _PROVIDERS.get(prefix, prefix) if colon else _OWN_PROVIDER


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


def of_messages(inputs: str, outputs: str) -> Attributes:
    """Return the attributes that hold two lists of messages, each as JSON."""
    return {"gen_ai.input.messages": inputs, "gen_ai.output.messages": outputs}


def of_call_content(arguments: str | None, result: str | None) -> Attributes:
    """Return the attributes that quote a tool call."""
    return {"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": result}
