"""A record that holds a whole conversation: a list of messages, or a request and its response."""

from typing import NamedTuple

from backtrail.engine.importers.failures import stated_error
from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    brief,
    fingerprint,
    first,
    is_set,
    label,
    moment,
    number,
    objects_in,
    parsed,
    small_values,
    stated_moment,
    usage_of,
)
from backtrail.engine.importers.messages import add_message, is_message
from backtrail.engine.importers.tasks import expected_calls, lists_calls, own_task
from backtrail.engine.importers.transcript import Reply, Transcript
from backtrail.engine.importers.written_calls import WrittenCalls
from backtrail.errors import InvalidInput
from backtrail.events import Json

RUN_ID_KEYS = (
    *("id", "run_id", "runId", "trace_id", "traceId"),
    *("conversation_id", "conversationId", "session_id", "sessionId"),
)
START_KEYS = (
    *("started_at", "startedAt", "start_time", "startTime"),
    *("created_at", "createdAt", "timestamp", "created", "date"),
)
_DAYS_OF_THIS_CENTURY = range(36_526, 73_051)
END_KEYS = ("ended_at", "endedAt", "end_time", "endTime", "finished_at", "completed_at")
_RESPONSE_KEYS = ("response", "response_body", "completion", "output", "outputs")
_SYSTEM_KEYS = ("system", "system_prompt", "instructions", "systemInstruction")
_SEARCH_DEPTH = 4
_NOT_METADATA = ("id", "agent", "version", "success", "messages", *START_KEYS, *END_KEYS)


class Conversation(NamedTuple):
    """A list of messages, and where it stands in a record."""

    holder: Fields
    key: str
    messages: list[Json]
    is_in_a_call: bool
    """It lies within something like `inputs`, as in the record of one call of a model."""


def find_messages(record: Fields) -> Conversation | None:
    """Return the record's list of messages: `messages`, else the nearest and longest."""
    level = [(record, False)]
    for _ in range(_SEARCH_DEPTH):
        for holder, in_call in level:
            if _lists_messages(messages := parsed(holder.get("messages"))) or messages == []:
                return Conversation(holder, "messages", messages, in_call)
        members = [
            (holder, key, parsed(value), in_call)
            for holder, in_call in level
            for key, value in holder.items()
        ]
        if lists := [Conversation(*member) for member in members if _lists_messages(member[2])]:
            return max(lists, key=lambda each: (each.key not in _RESPONSE_KEYS, len(each.messages)))
        level = [
            (value, in_call or key in ("input", "inputs", *_RESPONSE_KEYS))
            for _, key, value, in_call in members
            if isinstance(value, dict)
        ]
    return None


def described(record: Fields) -> Transcript:
    """Return a transcript with no turns yet, and what the record's plain fields say of the run."""
    about = as_object(record.get("metadata")) | record
    expected = parsed(about.get("expected"))
    return Transcript(
        id=label(about, *RUN_ID_KEYS),
        digest=fingerprint(record),
        agent=label(about, "agent", "agent_name") or label(as_object(about.get("agent")), "name"),
        version=label(about, "agent_version", "version"),
        tenant=label(about, "tenant"),
        task=own_task(about),
        expected=expected_calls("expected", expected) if lists_calls(expected) else None,
        started_at=_start(about),
        ended_at=moment(first(about, *END_KEYS)),
        fields=record,
        metadata=small_values(about, _NOT_METADATA),
    )


def _start(about: Fields) -> float | None:
    """A sheet that is saved as JSON or Parquet may hold its dates as counts of days."""
    seconds = stated_moment(about, *START_KEYS)
    if seconds and int(seconds) in _DAYS_OF_THIS_CENTURY:
        raise InvalidInput(
            f"its start is {seconds}, which may be a spreadsheet's count of days; expected an "
            "ISO 8601 date, such as 2026-12-28T09:00:00Z"
        )
    return seconds


def read_chat(record: Fields, holder: Fields, messages: list[Json]) -> Transcript:
    """Return the transcript of a record, given the messages that `find_messages` found in it."""
    transcript, about = described(record), as_object(record.get("metadata")) | record
    request = _body(first(record, "request", "request_body"))
    if system := first(holder | request, *_SYSTEM_KEYS):
        content = as_object(system).get("parts", system)
        add_message(transcript, {"role": "system", "content": content})
    if isinstance(prompt := request.get("input"), str):
        add_message(transcript, {"role": "user", "content": prompt})
    response = _response(record)
    answered = _messages_in(response)
    written = WrittenCalls(transcript, [*messages, *answered])
    _add_messages(transcript, _without(answered, messages), written)
    _add_response(transcript, response, _add_messages(transcript, answered, written))
    if request and first(record, *_RESPONSE_KEYS) and not (answered or response.get("error")):
        transcript.notes.append("responses hold no message that could be read")
    error = first(record, "error", "exception") or response.get("error")
    if is_set(error):
        transcript.error = stated_error(error, "thought" if response.get("error") else "flow")

    replies = transcript.replies()
    for reply in replies:
        reply.model = reply.model or label(holder, "model", "modelId") or label(about, "model")
    if replies and not any(reply.usage for reply in replies):
        replies[-1].usage = usage_of(about.get("usage"))
    cost = first(about, "cost", "cost_usd", "total_cost", "total_cost_usd")
    transcript.set_cost(number(cost))
    if cost and isinstance(cost, str) and number(cost) is None:
        transcript.notes.append("costs are no plain number, such as 1234.5, and were left out")
    return transcript


def keyed_by_id(record: Fields) -> Fields:
    """Return the runs in an object such as `{"r1": {"messages": ...}, "r2": ...}`, if it is one."""
    if type(next(iter(record.values()), None)) is not dict:
        return {}
    are_runs = all(isinstance(run, dict) and "messages" in run for run in record.values())
    return record if are_runs and len(record) > 1 and not _response(record) else {}


def is_exchange(record: Fields) -> bool:
    """Tell whether the record is a logged request with its response."""
    return bool(_response(record)) and any(key.startswith("request") for key in record)


def _lists_messages(value: Json) -> bool:
    """Tell whether it is a list, and at least half of its first items are messages that we read."""
    if not isinstance(value, list) or not value:
        return False
    sample = value[:20]
    spoken = (
        item for item in sample if isinstance(item, dict) and ("role" in item or is_message(item))
    )
    return any(map(is_message, sample)) and 2 * sum(1 for _ in spoken) >= len(sample)


def _body(value: Json) -> Fields:
    outer = as_object(parsed(value))
    return as_object(parsed(outer.get("body"))) or outer


def _response(record: Fields) -> Fields:
    value = parsed(first(record, *_RESPONSE_KEYS))
    for messages in (value, as_object(value).get("messages")):
        if _lists_messages(messages):
            return {"output": messages}
    return _body(value) or (record if "choices" in record else {})


def _messages_in(response: Fields) -> list[Fields]:
    choice = next(iter(objects_in(first(response, "choices", "candidates"))), {})
    holder = as_object(response.get("output")) | response  # Bedrock's is a level down
    single = first(choice, "message", "content") or holder.get("message") or response
    return [single] if is_message(single) else objects_in(response.get("output"))


def _without(answered: list[Fields], messages: list[Json]) -> list[Json]:
    """Return the messages less the response's, which may repeat their end or all of them."""
    if answered[: len(messages)] == messages:
        return []
    return messages[: -len(answered)] if messages[-len(answered) :] == answered else messages


def _add_messages(
    transcript: Transcript, messages: list[Json], written: WrittenCalls
) -> Reply | None:
    """Returns the last reply among them."""
    last = None
    for position, message in enumerate(messages, 1):
        if not isinstance(message, dict):
            raise InvalidInput(f"message {position} is {brief(message)}; expected an object")
        last = add_message(transcript, message) or last
        written.after_message()
    return last


def _add_response(transcript: Transcript, response: Fields, last: Reply | None) -> None:
    created = moment(first(response, "created", "created_at"))
    transcript.started_at = transcript.started_at or created
    if last:
        last.model = label(response, "model", "modelVersion", "model_version") or last.model
        used = first(response, "usage", "usageMetadata", "usage_metadata")
        last.usage = usage_of(used) or last.usage
