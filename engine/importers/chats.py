"""A record that holds a whole conversation: a list of messages, or a request and its response."""

from collections.abc import Iterator
from itertools import islice

from backtrail.engine.importers.failures import stated_error
from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    brief,
    fingerprint,
    first,
    label,
    moment,
    number,
    objects_in,
    parsed,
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
_START_KEYS = (
    *("started_at", "startedAt", "start_time", "startTime"),
    *("created_at", "createdAt", "timestamp", "created", "date"),
)
_END_KEYS = ("ended_at", "endedAt", "end_time", "endTime", "finished_at", "completed_at")
_RESPONSE_KEYS = ("response", "response_body", "completion", "output", "outputs")
_SYSTEM_KEYS = ("system", "system_prompt", "instructions", "systemInstruction")
_SEARCH_DEPTH = 4
_METADATA_FIELDS, _METADATA_CHARS = 20, 200


def find_messages(record: Fields) -> tuple[Fields, list[Json]] | None:
    """Return the message list's holder and the list: `messages`, else the nearest and longest."""
    level = [record]
    for _ in range(_SEARCH_DEPTH):
        for holder in level:
            if _lists_messages(messages := parsed(holder.get("messages"))) or messages == []:
                return holder, messages
        members = [(holder, k, parsed(v)) for holder in level for k, v in holder.items()]
        if lists := [member for member in members if _lists_messages(member[2])]:
            holder, _key, messages = max(
                lists, key=lambda member: (member[1] not in _RESPONSE_KEYS, len(member[2]))
            )
            return holder, messages
        level = [value for _holder, _key, value in members if isinstance(value, dict)]
    return None


def read_chat(record: Fields, holder: Fields, messages: list[Json]) -> Transcript:
    """Return the transcript of a record, given the messages that `find_messages` found in it."""
    about = as_object(record.get("metadata")) | record
    transcript = Transcript(
        id=label(about, *RUN_ID_KEYS),
        digest=fingerprint(record),
        agent=label(about, "agent", "agent_name") or label(as_object(about.get("agent")), "name"),
        version=label(about, "agent_version", "version"),
        tenant=label(about, "tenant"),
        task=own_task(about),
        started_at=stated_moment(about, *_START_KEYS),
        ended_at=moment(first(about, *_END_KEYS)),
        fields=record,
        metadata=dict(_small_values(about)),
    )
    if lists_calls(expected := about.get("expected")):
        transcript.expected = expected_calls("expected", expected)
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
    if error := first(record, "error", "exception") or response.get("error"):
        transcript.error = stated_error(error, "thought" if response.get("error") else "flow")

    replies = transcript.replies()
    for reply in replies:
        reply.model = reply.model or label(holder, "model") or label(about, "model")
    if replies and not any(reply.usage for reply in replies):
        replies[-1].usage = usage_of(about.get("usage"))
    transcript.set_cost(number(first(about, "cost", "cost_usd", "total_cost", "total_cost_usd")))
    return transcript


def keyed_by_id(record: Fields) -> Fields:
    """Return the runs in an object such as `{"r1": {"messages": ...}, "r2": ...}`, if it is one."""
    are_runs = all(isinstance(run, dict) and "messages" in run for run in record.values())
    return record if are_runs and len(record) > 1 and not _response(record) else {}


def is_exchange(record: Fields) -> bool:
    """Tell whether the record is a logged request with its response."""
    return bool(_response(record)) and any(key.startswith("request") for key in record)


def _lists_messages(value: Json) -> bool:
    return isinstance(value, list) and any(map(is_message, value[:20]))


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
    single = first(choice, "message", "content") or response.get("message") or response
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
        last.model = label(response, "model") or last.model
        last.usage = usage_of(response.get("usage")) or last.usage


def _small_values(fields: Fields) -> Iterator[tuple[str, Json]]:
    small = (
        (key, value)
        for key, value in fields.items()
        if isinstance(value, str | int | float) and len(key) + len(str(value)) <= _METADATA_CHARS
        if key not in ("id", "agent", "version", "success", *_START_KEYS, *_END_KEYS)
    )
    return islice(small, _METADATA_FIELDS)
