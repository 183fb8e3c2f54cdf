"""Google ADK's sessions, as Python dumps them (snake_case) or its server does (camelCase)."""

from collections.abc import Iterator

from backtrail.engine.importers.failures import stated_error
from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    fingerprint,
    label,
    moment,
    objects_in,
    snake_cased,
    usage_of,
)
from backtrail.engine.importers.formats.format import Format, Origin
from backtrail.engine.importers.messages import add_message
from backtrail.engine.importers.transcript import Reply, Transcript


def _claims(record: Fields, origin: Origin) -> bool:
    return "events" in record and ("app_name" in record or "appName" in record)


def _read(record: Fields, origin: Origin) -> Iterator[Transcript]:
    transcript = Transcript(
        id=label(record, "id"),
        digest=fingerprint(record),
        agent=label(record, "app_name", "appName"),
        fields=record,
        id_may_repeat=True,  # it is unique only for one app and user
    )
    for event in map(snake_cased, objects_in(record["events"])):
        at, content = moment(event.get("timestamp")), as_object(event.get("content"))
        if event.get("partial"):
            continue  # the whole reply follows
        if content.get("parts"):
            role = label(content, "role") or ("user" if event.get("author") == "user" else "model")
            if reply := add_message(transcript, content | {"role": role}, at=at):
                reply.model = label(event, "model_version")
                reply.usage, transcript.error = usage_of(event.get("usage_metadata")), None
        elif message := label(event, "error_message", "error_code"):
            transcript.error = stated_error(message, "thought", label(event, "error_code"))
            transcript.turns.append(Reply(error=transcript.error, at=at))
    yield transcript


FORMAT = Format("Google ADK", _claims, _read)
