"""One chat message, in any provider's spelling, added to a transcript.

Covers OpenAI Chat and Responses, Anthropic, Gemini, Bedrock, LangChain, the Vercel AI SDK, ShareGPT
and the message attributes of the GenAI conventions.
"""

import re

from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    brief,
    first,
    is_set,
    label,
    moment,
    objects_in,
    parsed,
    usage_of,
)
from backtrail.engine.importers.transcript import Call, Reply, Result, Said, Transcript
from backtrail.errors import InvalidInput
from backtrail.events import Json

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "gpt", "agent", "bot"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython", "observation"), "tool"),
}
_CONTENT_KEYS = ("content", "parts", "contents", "value", "text")
_BODY_KEYS = (*_CONTENT_KEYS, "tool_calls", "function_call")
_CALL_LIST_KEYS = ("tool_calls", "toolCalls", "invalid_tool_calls", "function_call")
_BUILT_IN_CALLS = {"computer_call", "local_shell_call", "shell_call", "apply_patch_call"}
"""Tools that the provider defines but the agent runs, unlike its server-side ones."""
_CALLS = {
    *("tool_use", "tool_call", "tool-call", "function_call", "custom_tool_call"),
    *("functionCall", "toolUse", *_BUILT_IN_CALLS),
}
_FLAGGED_RESULTS = {"tool_result", "toolResult"}
_RESULTS = {
    *("tool-result", "tool_call_response", "function_response", "functionResponse"),
    *(f"{call}_output" for call in ("function_call", "custom_tool_call", *_BUILT_IN_CALLS)),
    *_FLAGGED_RESULTS,
}
_VERCEL_OUTPUTS = {"text", "json", "content", "error-text", "error-json"}
_THINKING = {"thinking", "reasoning", "redacted_thinking"}
_UNTYPED_PARTS = (
    *("functionCall", "function_call", "toolUse"),
    *("functionResponse", "function_response", "toolResult"),
)
_SERVER_TOOL_ENDINGS = (
    "_tool_use",
    "_tool_result",
    "_call",
    "_call_response",
    "_list_tools",
    "tool_reference",
)
_NAMES_A_CALL = re.compile(
    r"(?:tool|function|action)[-_]?(?:call|use|res|req|ret|invo|out|exec)|^tool-|tool$|^action$",
    re.IGNORECASE,
)
_UNREAD_CALL_LISTS = frozenset({"toolInvocations", "toolUses", "tool_uses", "function_calls"})
_ATTACHMENTS = ("image", "audio", "video", "file", "document", "blob", "uri", "inline")


def is_message(value: Json) -> bool:
    """Tell whether the value is a chat message in any known format."""
    if not isinstance(value, dict):
        return False
    if "role" not in value and _is_item(value := unwrapped(value)):
        return True
    return not value.keys().isdisjoint(_BODY_KEYS) and bool(role_in(value))


def add_message(
    transcript: Transcript, message: Fields, reply: Reply | None = None, at: float | None = None
) -> Reply | None:
    """Add a message. Return the reply that it began, or `reply` if it continues that."""
    message = unwrapped(message)
    at = moment(first(message, "timestamp", "created_at")) or at
    role = role_in(message)
    if _is_item(message):
        return _add_item(transcript, message, at)
    content = first(message, *_CONTENT_KEYS)
    if role == "assistant":
        reply = reply or _new_reply(transcript, at)
        _add_reply(transcript, reply, message, content)
        return reply
    if role == "tool" and not any(_typed(part)[0] in _RESULTS for part in objects_in(content)):
        _add_result(transcript, "", message, at)
    elif role:
        text = _add_parts(transcript, content, Reply(at=at))
        if text and role != "tool":
            transcript.turns.append(Said("system" if role == "system" else "user", text, at))
    else:
        _leave_out(
            transcript, "messages with the role or type", label(message, "role", "from", "type")
        )
    return None


def text_of(content: Json) -> str:
    """Return the text of a message's content, without any calls, results and thinking."""
    if content is None or isinstance(content, str):
        return content or ""
    parts = content if isinstance(content, list) else [content]
    said = (part for part in parts if not as_object(part).get("thought"))
    texts = (_part_text(*_typed(part)) if isinstance(part, dict) else str(part) for part in said)
    return _joined(*filter(None, texts))


def _leave_out(transcript: Transcript, what: str, kind: str) -> None:
    """Note what is not understood. A run is refused if it would lose calls or results."""
    if _NAMES_A_CALL.search(kind):
        raise InvalidInput(
            f"the format is unknown: it has {what} {brief(kind)}, which may be tool calls or "
            "results. `backtrail import --help` lists the formats"
        )
    transcript.notes.append(f"{what} {brief(kind)} were left out")


def unwrapped(message: Fields) -> Fields:
    """Return a message out of the envelope in which LangChain serialises it."""
    if "role" in message:
        return message
    if "lc" in message and isinstance(path := message.get("id"), list) and path:
        kind = str(path[-1]).removesuffix("Chunk").removesuffix("Message")
        return as_object(message.get("kwargs")) | {"type": kind}
    if isinstance(inner := message.get("data"), dict) and "type" in message:
        return inner | {"type": message["type"]}
    return message


def role_in(message: Fields) -> str:
    """Return `system`, `user`, `assistant`, `tool` or "". What it sends may show which."""
    named = label(message, "role", "from", "type")
    if role := _ROLES.get(named) or _ROLES.get(named.strip().lower()):
        return role
    if "role" not in message:
        return ""
    if message.get("tool_calls"):
        return "assistant"
    return "tool" if message.get("tool_call_id") else ""


def _is_item(message: Fields) -> bool:
    """The Responses API lists calls, results and reasoning beside messages, not inside them."""
    if "role" in message:
        return False
    kind = label(message, "type")
    return kind in _CALLS or kind in _RESULTS or kind in _THINKING or kind.endswith("_call")


def _add_item(transcript: Transcript, item: Fields, at: float | None) -> Reply | None:
    if label(item, "type") in _RESULTS:
        _add_result(transcript, item["type"], item, at)
        return None
    reply = _unfinished_reply(transcript) or _new_reply(transcript, at)
    _add_parts(transcript, [item], reply)
    return reply


def _unfinished_reply(transcript: Transcript) -> Reply | None:
    last = transcript.turns[-1] if transcript.turns else None
    if not isinstance(last, Reply):
        return None
    answered = last.calls and (last.calls[0].result or last.calls[-1].result)
    return None if answered else last


def _new_reply(transcript: Transcript, at: float | None) -> Reply:
    last = _unfinished_reply(transcript)
    if last and not (last.text or last.calls or last.usage):  # it holds only reasoning so far
        return last
    transcript.turns.append(reply := Reply(at=at))
    return reply


def _add_reply(transcript: Transcript, reply: Reply, message: Fields, content: Json) -> None:
    if text := _add_parts(transcript, content, reply) or label(message, "refusal"):
        reply.text = _joined(reply.text, text)
    if thinking := label(message, "reasoning_content", "reasoning"):
        reply.thinking = _joined(reply.thinking, thinking)
    details = as_object(message.get("response_metadata"))
    reply.model = label(message, "model") or label(details, "model_name", "model") or reply.model
    reply.usage = usage_of(first(message, "usage", "usage_metadata")) or reply.usage

    for key in _UNREAD_CALL_LISTS.intersection(message):
        if message[key]:
            _leave_out(transcript, "messages with the field", key)
    if listed := _listed_calls(message) or _listed_calls(message.get("additional_kwargs")):
        in_content = {call.id for call in reply.calls if call.id}  # LangChain lists those twice
        for call in listed:
            if label(call, "id") not in in_content:
                _add_call(transcript, reply, call)


def _listed_calls(message: Json) -> list[Fields]:
    calls = []
    for key in _CALL_LIST_KEYS if isinstance(message, dict) else ():
        if key in message and (listed := parsed(message[key])):
            for call in listed if isinstance(listed, list) else [listed]:
                if not isinstance(call, dict):
                    raise InvalidInput(f"a tool call is {brief(call)}; expected an object")
                if any(call.values()):  # some servers send an empty one
                    calls.append(call)
    return calls


def _add_parts(transcript: Transcript, content: Json, reply: Reply) -> str:
    """Add the calls, results and thinking among the parts, and return their text."""
    if content is None or isinstance(content, str):
        return content or ""
    texts = []
    for item in content if isinstance(content, list) else [content]:
        kind, part = _typed(item) if isinstance(item, dict) else ("text", {"text": str(item)})
        if kind in _CALLS:
            _add_call(transcript, reply, part)
        elif kind in _RESULTS:
            _add_result(transcript, kind, part, reply.at)
        elif kind in _THINKING or part.get("thought") is True:
            summary = (label(piece, "text") for piece in objects_in(part.get("summary")))
            thinking = label(part, "thinking", "reasoning", "text", "content")
            reply.thinking = _joined(reply.thinking, thinking, *summary)
        elif (text := _part_text(kind, part)) is not None:
            texts.append(text)
        elif not kind.endswith(_SERVER_TOOL_ENDINGS):
            _leave_out(transcript, "message parts of type", kind)
    return _joined(*texts)


def _typed(part: Fields) -> tuple[str, Fields]:
    if kind := label(part, "type"):
        return kind, part
    for key in _UNTYPED_PARTS:
        if isinstance(part.get(key), dict):
            return key, part[key]
    given = (key for key, value in part.items() if value is not None)  # SDKs dump every field
    return "text" if part.get("text") is not None else next(given, "text"), part


def _part_text(kind: str, part: Fields) -> str | None:
    if kind.endswith("text") or kind == "refusal":
        return label(part, "text", "content", "refusal") or label(
            as_object(part.get("text")), "value"
        )
    return next((f"[{name}]" for name in _ATTACHMENTS if name in kind), None)


def _add_call(transcript: Transcript, reply: Reply, call: Fields) -> None:
    named = as_object(first(call, "function", "custom")) or call
    kind = label(call, "type")
    tool = label(named, "name", "toolName", "tool_name", "function")
    if kind in _BUILT_IN_CALLS:
        tool = kind.removesuffix("_call")
    elif not tool:
        if "name" not in named:
            _leave_out(transcript, "nameless parts of type", "tool_call")
        transcript.notes.append("tool calls have no name, and are counted as 'unknown'")
    args = first(named, "arguments", "input", "args", "parameters", "action", "operation")
    call_id = label(call, "call_id", "id", "toolCallId", "toolUseId")
    made = Call(call_id, tool or "unknown", parsed({} if args in (None, "") else args))
    transcript.ask(reply, made)


def _add_result(transcript: Transcript, kind: str, source: Fields, at: float | None) -> None:
    output = first(source, "content", "output", "result", "response", "value", "parts", "error")
    failed = _error_flag(kind, source)
    typed = as_object(source.get("output")) if kind == "tool-result" else {}
    if "value" in typed and label(typed, "type") in _VERCEL_OUTPUTS:
        output, failed = typed["value"], typed["type"].startswith("error")
    elif failed and not output and isinstance(source.get("error"), str | dict):
        output = source["error"]
    if isinstance(output, list) and output and len(parts := objects_in(output)) == len(output):
        texts = [_part_text(*_typed(p)) if "type" in p or len(p) == 1 else None for p in parts]
        if None not in texts:
            output = _joined(*filter(None, texts))
    call_id = label(source, "tool_call_id", "tool_use_id", "call_id", "toolCallId", "toolUseId")
    transcript.answer(
        call_id or (label(source, "id") if kind or "name" not in source else ""),
        label(source, "name", "toolName", "tool_name"),
        Result(output, failed, at=at),
    )


def _error_flag(kind: str, source: Fields) -> bool | None:
    flag = first(source, "is_error", "isError", "error")
    if flag is not None:
        return is_set(flag)
    if (status := source.get("status")) in ("error", "success"):
        return bool(status == "error")
    return False if kind in _FLAGGED_RESULTS else None


def _joined(*texts: str) -> str:
    return "\n".join(filter(None, texts))
