"""The messages, questions, answers and results inside the inputs and outputs that tracers dump."""

import re

from backtrail.engine.importers.fields import Fields, as_object, first, label, literal, parsed
from backtrail.engine.importers.messages import is_message, role_in, text_of, unwrapped
from backtrail.events import Json

_HOLDERS = (
    *("messages", "choices", "generations", "candidates", "message", "contents", "content"),
    *("input", "output", "prompt", "kwargs", "args"),
)
_QUESTIONS = "question", "input", "query", "task", "prompt", "user_input", "message"
_ANSWERS = "structured_response", "final_answer", "final_output", "answer", "output"
_PRINTED_MESSAGE = re.compile(
    r"""content=('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")( .*\btool_call_id=.*)""", re.DOTALL
)
_DEPTH = 6


def messages_in(value: Json, depth: int = _DEPTH) -> list[Fields]:
    """Return the chat messages in a request, a response or a graph's state."""
    if depth and isinstance(value, list):
        if len(value) == 2 and isinstance(value[0], str):  # LangChain's ("user", "Hi")
            value = [{"role": value[0], "content": value[1]}]
        found = []
        for item in value:
            found += messages_in(item, depth - 1)
        return found
    if depth and isinstance(value, dict):
        if is_message(value):
            return [value]
        for key in _HOLDERS:
            if key in value and (found := messages_in(value[key], depth - 1)):
                return found
    return []


def asked_last(messages: list[Fields]) -> str:
    """Return what the user asks in a prompt, after any earlier turns or demonstrations."""
    asked, is_answered = "", True
    for message in map(unwrapped, messages):
        if (role := role_in(message)) == "assistant":
            is_answered = True
        elif role == "user" and is_answered and (text := text_of(_content(message))):
            asked, is_answered = text, False
    return asked


def question_in(given: Json) -> str | None:
    """Return the task in an agent's input, if that shows plainly."""
    given = parsed(given)
    if isinstance(given, str):
        return given or None
    fields = as_object(given)
    stated = (fields.get(key) for key in (*_QUESTIONS, "messages"))
    return asked_last(messages_in(given)) or next((s for s in stated if s and type(s) is str), None)


def answer_in(output: Json) -> Json:
    """Return the answer in an agent's output, which may be its whole state."""
    output = parsed(output)
    fields = as_object(output)
    is_state = "messages" in fields or len(fields) == 1
    if is_state and (stated := next(filter(None, map(fields.get, _ANSWERS)), None)):
        output = stated
    if not (messages := messages_in(output)):
        return None if output in ({}, "") else output
    last = unwrapped(messages[-1])
    is_answer = role_in(last) == "assistant" and not last.get("tool_calls")
    return (text_of(_content(last)) or None) if is_answer else None


def result_in(output: Json) -> tuple[Json, str, bool]:
    """Return a tool's result out of any LangChain message, its call's id, and whether it failed."""
    if isinstance(output, str):
        if "tool_call_id" not in output:  # spares parsing most results
            return output, "", False
        if printed := _PRINTED_MESSAGE.fullmatch(output):
            return literal(f"[{printed[1]}]")[0], "", "status='error'" in printed[2]
    body = as_object(parsed(output))
    updated = messages_in(body.get("update"))  # a tool may return a `Command`
    message = unwrapped(updated[-1] if updated else body)
    if "tool_call_id" not in message or "content" not in message:
        return output, "", False
    return message["content"], label(message, "tool_call_id"), message.get("status") == "error"


def _content(message: Fields) -> Json:
    return first(message, "content", "parts")
