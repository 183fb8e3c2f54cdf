"""Publishes each event of a run as one CloudEvent in the feed's stream."""

from collections import defaultdict

from backtrail.engine.nats.feed_stream import erase_digest, feed_config
from backtrail.engine.nats.requests import refusal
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

CONTENT_TYPE = "application/cloudevents+json"
TYPE_PREFIX = "backtrail."
_METADATA_CHARS = 4096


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
        self._log, self._recorder = log, Recorder(log, only)
        self._source = f"/backtrail/{identity}"

    async def declare(self) -> None:
        await ensure_stream(self._log.requester, feed_config(self._log.names), self._log.replicas)

    async def publish(self, batch: list[Entry]) -> None:
        commits = [entry.commit() for entry in batch]
        runs: dict[str, list[Recorded]] = defaultdict(list)
        for recorded in await self._recorder.unpack(commits):
            runs[recorded.run_id].append(recorded)
        await for_each(runs.values(), self._publish_run)
        # `forget` erases from the feed too, but may do so while this process still holds events.
        for commit in commits:
            if commit.space == "forgotten" and commit.name.startswith("run."):
                await erase_digest(self._log.requester, commit.name.removeprefix("run."))

    async def _publish_run(self, events: list[Recorded]) -> None:
        """Publish one event at a time, so that none can overtake one that was lost."""
        requester = self._log.requester
        prefix = run_subject(requester.names, events[0].agent, events[0].run_id, "")
        for recorded in events:
            message = _cloud_event(recorded, self._source)
            headers = {"content-type": CONTENT_TYPE, "Nats-Msg-Id": message["id"]}
            subject = prefix + recorded.event.type
            reply = await requester.request(subject, fitted(requester, message, "data"), headers)
            if "error" in reply:
                raise refusal(reply, "an event of the feed")
