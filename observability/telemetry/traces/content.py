"""What users, models and tools said, as span attributes that are short enough for a backend."""

import os
from collections.abc import Iterator

from opentelemetry.sdk.trace import SpanLimits

from backtrail.events import Action, Json, Observation, Thought
from backtrail.events.values import as_text
from backtrail.observability.telemetry.changes import CONTENT_CHARS
from backtrail.observability.telemetry.traces import conventions
from backtrail.observability.telemetry.traces.conventions import Attributes
from backtrail.projections.run.state import RunState

_CAPTURING = "true", "span_only", "span_and_event"
_DEFAULT_BYTES = 2048  # Tempo cuts a longer attribute, which leaves its JSON unreadable
_SHORTEST_QUOTE, _MOST_MESSAGES = 32, 16
_QUOTES = "content", "arguments", "response"
_ELLIPSIS = "…"


class Content:
    """Makes attributes of what was said, but only if the user opted in."""

    def __init__(self) -> None:
        choice = os.environ.get(conventions.CAPTURE_VARIABLE, "")
        self._captured = choice.strip().lower() in _CAPTURING
        self._bytes = min(SpanLimits().max_span_attribute_length or _DEFAULT_BYTES, CONTENT_CHARS)

    def text(self, value: Json) -> str | None:
        """Return a value as text within the limit, or None if content is not captured."""
        return _cut(as_text(value), self._bytes) if self._captured and value is not None else None

    def of_run(self, run: RunState) -> Attributes:
        """Quote a run's input and output."""
        if not self._captured:
            return {}
        answer = self._message("assistant", run.output)
        answer["finish_reason"] = "error" if run.error else "stop"
        return self._exchange([self._message("user", run.input)], answer)

    def of_reply(self, before: RunState, reply: Thought, actions: list[Action]) -> Attributes:
        """Quote only the new messages: whole prompts would grow with the square of the steps."""
        if not self._captured:
            return {}
        answer = self._message("assistant", reply.text, reply.answer)
        answer["finish_reason"] = conventions.finish_reason(reply)
        answer["parts"] += [
            {"type": "tool_call", "id": a.call_id, "name": a.tool, "arguments": self.text(a.args)}
            for a in actions[:_MOST_MESSAGES]
        ]
        return self._exchange(list(self._new_messages(before, reply))[-_MOST_MESSAGES:], answer)

    def of_attempt(self, action: Action, seen: Observation) -> Attributes:
        """Quote a call's arguments and result."""
        return conventions.of_call_content(self.text(action.args), self.text(seen.output))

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

    def _exchange(self, inputs: list[Json], answer: Json) -> Attributes:
        return conventions.of_messages(self._fitted(inputs), self._fitted([answer]))

    def _fitted(self, messages: list[Json]) -> str:
        """Return JSON within the limit: shorten the longest quotes, then leave out last parts."""
        longest = self._bytes
        while (size := len((text := as_text(messages)).encode())) > self._bytes and messages:
            if longest > _SHORTEST_QUOTE:
                longest = max(int(longest * min(self._bytes / size, 0.9)), _SHORTEST_QUOTE)
                for part in (part for message in messages for part in message["parts"]):
                    part |= {key: _cut(part[key], longest) for key in _QUOTES if part.get(key)}
            else:
                last = messages[-1]["parts"]
                (last if len(last) > 1 else messages).pop()
        return text


def _cut(text: str, most_bytes: int) -> str:
    data = text[: most_bytes + 1].encode()
    if len(data) <= most_bytes:
        return text
    return data[: max(most_bytes - len(_ELLIPSIS.encode()), 0)].decode(errors="ignore") + _ELLIPSIS
