"""Calls that a model wrote as tags in its text, where its provider offers no tool calls.

`<execute>` and the like hold code, `<tool_call>` holds JSON, and `<function=NAME>` holds JSON or
`<parameter=KEY>` tags. The results come back in the next user or tool message.
"""

import re
from collections.abc import Iterator

from backtrail.engine.importers.fields import as_object, first, label, parsed
from backtrail.engine.importers.transcript import Call, Reply, Result, Said, Transcript

_OPENING = re.compile(r"<(execute(?:_\w+)?(?=>)|tool_call(?=>\s*\{)|function(?==))=?([\w.-]*)>")
_PARAMETER = re.compile(r"<parameter=([\w.-]+)>")


class WrittenCalls:
    """Follows a transcript as it grows. One that has real tool calls is left as it is."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._has_real_calls = False
        self._asker: Reply | None = None
        self._waiting: list[Call] = []
        self._prompt: str | None = None

    def after_message(self) -> None:
        turns = self._transcript.turns
        if self._has_real_calls or not turns:
            return
        last = turns[-1]
        if isinstance(last, Reply) and last is not self._asker:
            self._has_real_calls = bool(last.calls)
            self._waiting = [] if last.calls else self._calls_in(last.text)
            for call in self._waiting:
                self._asker = last
                self._transcript.ask(last, call)
        elif self._waiting and isinstance(last, Said) and last.role == "user":
            turns.pop()
            self._answer(Result(last.text, at=last.at))
        elif self._waiting and (result := self._waiting[0].result):
            self._answer(result)

    def _answer(self, result: Result) -> None:
        """One message may hold the results of several calls."""
        pieces = result.output.split("<tool_response>") if isinstance(result.output, str) else []
        outputs = [piece.partition("</tool_response>")[0].strip() for piece in pieces[1:]]
        for call, output in zip(self._waiting, outputs or [result.output], strict=False):
            is_printed = call.tool.startswith("execute")
            call.result = Result(output, result.failed, at=result.at, is_printed=is_printed)
        # What a user says next is no result, unless results are marked as such and some are due.
        self._waiting = self._waiting[len(outputs) :] if outputs else []

    def _calls_in(self, text: str) -> list[Call]:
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


def _tags(text: str) -> Iterator[tuple[str, str, str]]:
    """Each tag, the name in it, and its body. A stop word may have cut off the last closing tag."""
    position = 0
    while opening := _OPENING.search(text, position):
        position = text.find(f"</{opening[1]}>", opening.end())
        position = len(text) if position < 0 else position
        yield opening[1], opening[2], text[opening.end() : position].strip()


def _parameters(body: str) -> Iterator[tuple[str, str]]:
    pieces = _PARAMETER.split(body)
    for key, value in zip(pieces[1::2], pieces[2::2], strict=True):
        yield key, value.partition("</parameter>")[0].strip("\n")
