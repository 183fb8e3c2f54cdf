"""Publishes each event of a run as one CloudEvent in the feed's stream."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterator

from backtrail.engine.nats import batches, feed_stream
from backtrail.engine.nats.batches import Message
from backtrail.engine.nats.requests import HEADER_ROOM, error_code, refusal
from backtrail.engine.nats.stream_log import JetStreamLog
from backtrail.engine.nats.streams import ensure_stream
from backtrail.engine.runtime.concurrency import for_each
from backtrail.engine.runtime.cursors import Entry
from backtrail.events import Json
from backtrail.events.values import as_text
from backtrail.observability.feed.messages import fitted
from backtrail.observability.feed.recorded import Recorded, Recorder, RunFilter
from backtrail.observability.feed.subjects import run_subject
from backtrail.projections.run.state import iso

logger = logging.getLogger("backtrail.feed")

CONTENT_TYPE = "application/cloudevents+json"
TYPE_PREFIX = "backtrail."
_METADATA_CHARS = 4096
_LOOK_FOR_ROOM_EVERY = 0.5


def _cloud_event(recorded: Recorded, source: str) -> dict[str, Json]:
    # As text, since an attribute of a CloudEvent cannot be an object.
    metadata = as_text(dict(recorded.metadata)) if recorded.metadata else ""
    return {
        "specversion": "1.0",
        "id": recorded.id,
        "source": source,
        "type": TYPE_PREFIX + recorded.event.type,
        "subject": recorded.run_id,
        "time": iso(recorded.event.at),
        "datacontenttype": "application/json",
        "agent": recorded.agent,
        "position": recorded.position,
        "origin": recorded.origin,
        **({"traceparent": recorded.traceparent} if recorded.traceparent else {}),
        **({"tenant": recorded.tenant} if recorded.tenant is not None else {}),
        **({"metadata": metadata} if 0 < len(metadata) <= _METADATA_CHARS else {}),
        "data": recorded.event,
    }


class Publisher:
    """Publishes events with the log's requester, at a fifth of the cost of a broker's `publish`."""

    def __init__(self, log: JetStreamLog, identity: str, only: RunFilter) -> None:
        self._log, self._requester, self._recorder = log, log.requester, Recorder(log, only)
        self._source = f"/backtrail/{identity}"
        self._server_takes_batches: bool | None = None
        self._is_atomic, self._largest_write, self._waited_for = False, 0, ""

    async def declare(self) -> None:
        """Create the stream if it is missing, and note what its settings allow."""
        requester, config = self._requester, feed_stream.feed_config(self._log.names)
        if self._server_takes_batches is None:
            self._server_takes_batches = await batches.has_batches(requester)
        if self._server_takes_batches:
            config["allow_atomic"] = True
        found = (await ensure_stream(requester, config, self._log.replicas))["config"]
        self._is_atomic = found.get("allow_atomic", False)
        self._largest_write = requester.batch_bytes
        if found["max_bytes"] > 0:
            share = int(found["max_bytes"] * feed_stream.LARGEST_WRITE)
            self._largest_write = min(self._largest_write, share)

    async def publish(self, batch: list[Entry]) -> None:
        """Publish the events of these commits, in order within each run."""
        commits = [entry.commit() for entry in batch]
        for messages, size in self._writes(await self._recorder.unpack(commits)):
            await self._wait_for_room(size)
            await self._store(messages)
        # `forget` erases from the feed too, but may do so while this process still holds events.
        for commit in commits:
            if commit.space == "forgotten" and commit.name.startswith("run."):
                await feed_stream.erase_digest(self._requester, commit.name.removeprefix("run."))

    def _writes(self, events: list[Recorded]) -> Iterator[tuple[list[Message], int]]:
        """Encode the events, in groups that are each small beside the stream, with their sizes."""
        largest = min(self._requester.largest_body, self._largest_write)
        messages, size = list[Message](), 0
        for recorded in events:
            event = _cloud_event(recorded, self._source)
            subject = run_subject(
                self._log.names, recorded.agent, recorded.run_id, recorded.event.type
            )
            body = fitted(event, "data", largest)
            stored = len(subject.encode()) + HEADER_ROOM + len(body)
            if messages and (
                size + stored > self._largest_write or len(messages) == batches.MOST_MESSAGES
            ):
                yield messages, size
                messages, size = [], 0
            headers = {"content-type": CONTENT_TYPE, "Nats-Msg-Id": event["id"]}
            messages.append(Message(subject, body, headers))
            size += stored
        if messages:
            yield messages, size

    async def _wait_for_room(self, size: int) -> None:
        while (consumer := await feed_stream.make_room(self._requester, size)) is not None:
            if consumer != self._waited_for:
                self._waited_for = consumer
                logger.warning(
                    "The stream %s is full, and its consumer %r has yet to acknowledge the oldest "
                    "event. Nothing is lost: new events wait in the log. %s",
                    self._log.names.feed_stream,
                    consumer,
                    feed_stream.HOW_TO_MAKE_ROOM,
                )
            await asyncio.sleep(_LOOK_FOR_ROOM_EVERY)

    async def _store(self, messages: list[Message]) -> None:
        if self._is_atomic and self._server_takes_batches and len(messages) > 1:
            if not (code := error_code(await batches.send_batch(self._requester, messages))):
                return
            self._server_takes_batches = code not in batches.UNSUITABLE
        # This also follows a refused batch, as when one of its events is a repeat.
        runs: dict[str, list[Message]] = defaultdict(list)
        for message in messages:
            runs[message.headers["Nats-Msg-Id"].partition("-")[0]].append(message)
        await for_each(runs.values(), self._publish_run)

    async def _publish_run(self, messages: list[Message]) -> None:
        """Publish one event at a time, so that none can overtake one that was lost."""
        for message in messages:
            if "error" in (reply := await self._requester.request(*message)):
                raise refusal(reply, "an event of the feed")
