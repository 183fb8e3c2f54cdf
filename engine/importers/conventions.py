"""What a span's attributes mean, under the GenAI, OpenInference and Vercel AI conventions."""

import re
from typing import Literal, TypeAlias

from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    first,
    label,
    literal,
    number,
    parsed,
    tokens,
)
from backtrail.engine.importers.payloads import messages_in
from backtrail.engine.importers.spans import Span
from backtrail.events import Json, Usage

Role: TypeAlias = Literal["agent", "model", "tool"]

AGENT_NAME = ("gen_ai.agent.name", "agent.name", "agent_name")
AGENT_VERSION = ("gen_ai.agent.version", "service.version")
CONVERSATION = ("gen_ai.conversation.id", "session.id")
MODEL = ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name", "ai.model.id")
CALL_ID = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")

_KIND = (
    *("openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind"),
    *("langsmith.span.kind", "llm.request.type", "ai.operationId"),
)
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("tool", "execute_tool", "ai.toolcall"), "tool"),
    **dict.fromkeys(("llm", "chat", "completion", "text_completion"), "model"),
    **dict.fromkeys(("generate_content", "call_llm"), "model"),
    **dict.fromkeys(("agent", "chain", "workflow", "invoke_agent", "invoke_workflow"), "agent"),
    **dict.fromkeys(("ai.generatetext", "ai.streamtext"), "agent"),
}
_TOOL_NAME = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_ADK_SUMMARY = "(merged tools)"  # Google's ADK adds this span to the spans of parallel calls
_INPUT = (
    *("gen_ai.tool.call.arguments", "gen_ai.tool.args", "tool_arguments", "ai.toolCall.args"),
    *("gcp.vertex.agent.tool_call_args", "input.value", "traceloop.entity.input"),
    "gen_ai.prompt",
)
_OUTPUT = (
    *("gen_ai.tool.call.result", "gen_ai.output", "tool_response", "ai.toolCall.result"),
    *("gcp.vertex.agent.tool_response", "output.value", "traceloop.entity.output"),
    *("ai.response.text", "final_result", "gen_ai.completion"),
)
_PROMPT = (
    *("gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt", "ai.prompt.messages"),
    *("gcp.vertex.agent.llm_request", "input.value"),
)
_COMPLETION = (
    *("gen_ai.output.messages", "llm.output_messages", "gen_ai.completion"),
    "gcp.vertex.agent.llm_response",
)
_INPUT_TOKENS = (
    "gen_ai.usage.input_tokens",
    "gen_ai.usage.prompt_tokens",
    "llm.token_count.prompt",
)
_OUTPUT_TOKENS = (
    *("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
    "llm.token_count.completion",
)
_CACHED_TOKENS = (
    *("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"),
    "llm.token_count.prompt_details.cache_read",
)
_WRAPPERS = {"message", "message_content", "tool_call"}  # OpenInference's, round every item
_REPR_AND_TRACEBACK = re.compile(r"(\w{1,80})\((.*?)\)\s{0,4}Traceback \(most recent", re.DOTALL)
"""How LangChain records an exception."""
_LABEL_AND_DATA = re.compile(r"Error [\w ()-]{1,60}: (\{.*\})", re.DOTALL)
"""How the tracers of the OpenAI Agents SDK record one."""
_MAX_NAME_PARTS = 12


def role_of(span: Span) -> Role | None:
    """Return whether the span is an agent's, a model's or a tool's, or None."""
    attributes = span.attributes
    role, is_typed = None, False
    for key in _KIND:
        if key in attributes:
            kind = label(attributes, key).lower()
            if role := _ROLES.get(kind):
                break
            is_typed = is_typed or (bool(kind) and not kind.startswith("ai."))
    if role is None and not is_typed:
        if "gen_ai.tool.name" in attributes:
            role = "tool"
        elif "gen_ai.request.model" in attributes:
            role = "model"
        elif label(attributes, *AGENT_NAME):
            role = "agent"
    return None if role == "tool" and tool_name(span) == _ADK_SUMMARY else role


def tool_name(span: Span) -> str:
    """Return the name of the tool that the span calls."""
    return label(span.attributes, *_TOOL_NAME) or span.name.removeprefix("execute_tool ")


def input_of(span: Span) -> Json:
    """Return the input of an agent's or a tool's span."""
    value = first(span.attributes, *_INPUT)
    if "traceloop.entity.input" in span.attributes:  # OpenLLMetry adds the callback's own arguments
        dumped = as_object(parsed(value))
        value = first(dumped, "inputs", "input_str") if "metadata" in dumped else value
    return _event_value(span, "gen_ai.tool.message", "content") if value is None else value


def output_of(span: Span) -> Json:
    """Return the span's output."""
    value = first(span.attributes, *_OUTPUT)
    if "traceloop.entity.output" in span.attributes or "langsmith.span.kind" in span.attributes:
        dumped = as_object(parsed(value))  # Both put the value under a key of their own.
        if dumped.keys() - {"kwargs"} in ({"output"}, {"outputs"}):
            value = first(dumped, "output", "outputs")
    return _event_value(span, "gen_ai.choice", "message") if value is None else value


def failure_of(span: Span) -> tuple[str, str]:
    """Return the type and the message of a failed span's error. Either may be empty."""
    raised = next((a for name, a in reversed(span.events) if name == "exception"), {})
    error_type = label(raised, "exception.type") or label(span.attributes, "error.type")
    stated = label(raised, "exception.message")
    message = stated or span.status_message or label(span.attributes, "error.message")
    if printed := _REPR_AND_TRACEBACK.match(message):
        error_type = printed[1]
        line = re.search(
            rf"^(?:[\w.]+\.)?{error_type}(: .*)?", message[printed.end() :], re.M | re.S
        )
        said = (line[1] or "") if line else f": {printed[2]}"
        return error_type, error_type + said.partition("\nDuring task with name")[0].rstrip()
    if labelled := _LABEL_AND_DATA.fullmatch(span.status_message):
        message = stated or label(as_object(literal(labelled[1])), "error") or message
    return error_type, f"{error_type}: {message}" if error_type and stated else message


def prompt_of(span: Span) -> list[Fields]:
    """Return the messages that a model's span was sent."""
    messages = _messages(span.attributes, _PROMPT) or [
        {"role": name.split(".")[1], "content": parsed(attributes.get("content"))}
        for name, attributes in span.events
        if name in ("gen_ai.system.message", "gen_ai.user.message")
    ]
    system = parsed(span.attributes.get("gen_ai.system_instructions"))
    return [{"role": "system", "content": system}, *messages] if system else messages


def completion_of(span: Span) -> list[Fields]:
    """Return the messages that a model's span answered with."""
    if messages := _messages(span.attributes, _COMPLETION):
        return messages
    output = output_of(span)
    if isinstance(body := parsed(output), dict | list):
        return messages_in(body)
    return [{"role": "assistant", "content": output}]


def usage_in(attributes: Fields) -> Usage | None:
    """Return the token counts in a span's attributes, if any."""
    read, written = first(attributes, *_INPUT_TOKENS), first(attributes, *_OUTPUT_TOKENS)
    if read is None and written is None:
        return None
    cached = tokens(first(attributes, *_CACHED_TOKENS))
    return Usage(input_tokens=tokens(read), output_tokens=tokens(written), cached_tokens=cached)


def cost_in(attributes: Fields) -> float | None:
    """Return the cost in a span's attributes, if any."""
    total = number(first(attributes, "llm.cost.total", "gen_ai.usage.cost", "operation.cost"))
    if total is not None or "gen_ai.usage.input_cost" not in attributes:
        return total
    sides = [number(attributes.get(f"gen_ai.usage.{side}_cost")) for side in ("input", "output")]
    return None if None in sides else number(sum(filter(None, sides)))


def _event_value(span: Span, event_name: str, key: str) -> Json:
    for name, fields in span.events:
        if name == event_name:
            return fields.get(key)
    return None


def _messages(attributes: Fields, names: tuple[str, ...]) -> list[Fields]:
    keys = "\n".join(attributes)
    for name in names:
        if name in keys:
            value = parsed(attributes.get(name)) or _unflattened(attributes, name + ".")
            if found := messages_in(value):
                return found
    return []


def _unflattened(attributes: Fields, prefix: str) -> Json:
    """The list that attributes such as `PREFIX.0.message.role` spell out."""
    tree = _Branch()
    for name, value in attributes.items():
        if name.startswith(prefix):
            parts = name.removeprefix(prefix).split(".", _MAX_NAME_PARTS)
            *path, leaf = [part for part in parts if part not in _WRAPPERS] or parts
            node = tree
            for part in path:
                if type(node.get(part)) is not _Branch:
                    node[part] = _Branch()
                node = node[part]
            node[leaf] = value
    return _with_lists(tree)


class _Branch(dict[str, Json]):
    """A level of dotted names, as opposed to an object that is an attribute's value."""


def _with_lists(node: Json) -> Json:
    if not isinstance(node, _Branch):
        return node
    if all(key.isdecimal() for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=lambda key: (len(key), key))]
    return {key: _with_lists(value) for key, value in node.items()}
