"""Calls that a model wrote as tags in its text, where its provider offers no tool calls.

`<execute>` and the like hold code, `<tool_call>` holds JSON, and `<function=NAME>` holds JSON or
`<parameter=KEY>` tags. The results come back in the next user or tool message.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from backtrail.engine.importers.fields import as_object, first, label, parsed
from backtrail.engine.importers.messages import add_message
from backtrail.engine.importers.transcript import (
    ANSWERS_NO_CALL,
    Call,
    Reply,
    Result,
    Said,
    Transcript,
)
from backtrail.events import Json

_QUOTED_OR_OPENING = re.compile(
    r"```[\s\S]*?```|``?[^`\n]++``?"
    r"|<(execute(?:_\w+)?(?=>)|tool_call(?=>\s*\{)|function(?==))=?([\w.-]*)>"
)
_PARAMETER = re.compile(r"<parameter=([\w.-]+)>")


class WrittenCalls:
    """Turns tags in a growing transcript into calls, unless any message has real calls."""

    def __init__(self, transcript: Transcript, messages: Iterable[Json]) -> None:
        self._transcript, self._messages = transcript, messages
        self._calling_reply: Reply | None = None
        self._last_user_message: Said | None = None
        self._waiting: list[Call] = []
        self._responses_are_tagged = False
        self._prompt: str | None = None

    def after_message(self) -> None:
        turns = self._transcript.turns
        last = turns[-1] if turns else None
        if isinstance(last, Reply) and last is not self._calling_reply:
            calls = [] if last.calls else self._calls_in(last.text)
            self._waiting = calls if calls and not self._has_real_calls else []
            for call in self._waiting:
                self._calling_reply = last
                self._transcript.ask(last, call)
        elif not self._waiting:
            return
        elif isinstance(last, Said) and last.role == "user" and last is not self._last_user_message:
            self._read_user_message(last)
        elif result := self._waiting[0].result:
            self._read_tool_result(result)

    @cached_property
    def _has_real_calls(self) -> bool:
        """Asked only once a tag is found, since it reads all the messages ahead."""
        whole = Transcript()
        for message in self._messages:
            if isinstance(message, dict):
                add_message(whole, message)
        return any(reply.calls for reply in whole.replies())

    def _read_user_message(self, said: Said) -> None:
        self._last_user_message = said
        outputs, rest = _responses(said.text)
        if outputs:
            self._answer_each(outputs, Result(said.text, at=said.at))
            said.text = rest
        elif not self._responses_are_tagged:
            self._answer_first(Result(said.text, at=said.at))
            said.text = ""
        if not said.text:
            self._transcript.turns.pop()

    def _read_tool_result(self, result: Result) -> None:
        outputs, rest = _responses(result.output) if isinstance(result.output, str) else ([], "")
        if outputs:
            outputs[-1] = f"{outputs[-1]}\n{rest}".strip()
            self._answer_each(outputs, result)
        else:
            self._answer_first(result)

    def _answer_each(self, outputs: list[str], message: Result) -> None:
        self._responses_are_tagged = True
        for output in outputs:
            if self._waiting:
                _set_result(self._waiting.pop(0), replace(message, output=output))
            else:
                self._transcript.notes.append(ANSWERS_NO_CALL)

    def _answer_first(self, result: Result) -> None:
        """With no tags to tell them apart, what a user says next is no further result."""
        _set_result(self._waiting[0], result)
        self._waiting = []

    def _calls_in(self, text: str) -> list[Call]:
        if "<" not in text:  # spares searching most replies
            return []
        calls, code = [], dict[str, list[str]]()
        for tag, name, body in _tags(text):
            if tag.startswith("execute"):
                code.setdefault(tag, []).append(body)
            elif name:
                calls.append(Call("", name, as_object(parsed(body)) or dict(_parameters(body))))
            elif tool := label(stated := as_object(parsed(body)), "name"):
                calls.append(Call("", tool, parsed(first(stated, "arguments", "parameters") or {})))
        # The blocks of one reply share one output, so they are one call.
        run = (Call("", tag, {"code": "\n".join(code[tag])}) for tag in code if self._offers(tag))
        return [*calls, *run]

    def _offers(self, tag: str) -> bool:
        """Any XML may hold an `<execute>`, so it is a call only where the prompt names the tag."""
        if self._prompt is None:
            said = (turn.text for turn in self._transcript.turns if isinstance(turn, Said))
            self._prompt = "\n".join(said)
        return f"<{tag}>" in self._prompt


def _set_result(call: Call, result: Result) -> None:
    call.result = replace(result, is_printed=call.tool.startswith("execute"))


def _responses(text: str) -> tuple[list[str], str]:
    """What each `<tool_response>` holds, and the text around them."""
    before, *pieces = text.split("<tool_response>")
    parts = [piece.partition("</tool_response>") for piece in pieces]
    around = map(str.strip, [before, *(after for _, _, after in parts)])
    return [inside.strip() for inside, _, _ in parts], "\n".join(filter(None, around))


def _tags(text: str) -> Iterator[tuple[str, str, str]]:
    """Each tag, the name in it, and its body. A stop word may have cut off the last closing tag."""
    position = 0
    while opening := _QUOTED_OR_OPENING.search(text, position):
        if not opening[1]:  # a tag in backticks is an example
            position = opening.end()
            continue
        position = text.find(f"</{opening[1]}>", opening.end())
        position = len(text) if position < 0 else position
        yield opening[1], opening[2], text[opening.end() : position].strip()


def _parameters(body: str) -> Iterator[tuple[str, str]]:
    pieces = _PARAMETER.split(body)
    for key, value in zip(pieces[1::2], pieces[2::2], strict=True):
        yield key, value.partition("</parameter>")[0].strip("\n")
