"""Each event of a run, again, as one CloudEvent in the feed's stream."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator

from faststream.nats import NatsBroker
from nats.errors import Error as NatsError

from backtrail.engine.cursors import Entry
from backtrail.engine.log.jetstream import JetStreamLog
from backtrail.engine.log.link import ANSWER_WITHIN
from backtrail.engine.log.streams import ensure_stream
from backtrail.events import Json
from backtrail.observability.feed.messages import fitted
from backtrail.observability.feed.recorded import Recorded, Recorder
from backtrail.observability.feed.stream import CONFIG, STREAM, erase_digest
from backtrail.observability.feed.subjects import run_subject
from backtrail.projections.state import iso

CONTENT_TYPE = "application/cloudevents+json"
TYPE_PREFIX = "backtrail."
_RUNS_AT_ONCE = 32


def cloud_event(recorded: Recorded, source: str) -> dict[str, Json]:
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
        "data": recorded.event,
    }


class Publisher:
    def __init__(self, log: JetStreamLog, broker: NatsBroker, identity: str) -> None:
        self._log, self._broker, self._recorder = log, broker, Recorder(log)
        self._source = f"/backtrail/{identity}"

    async def declare(self) -> None:
        await ensure_stream(self._log.link, CONFIG, self._log.replicas)

    async def publish(self, batch: list[Entry]) -> None:
        commits = [entry.commit() for entry in batch]
        await self._publish_events(await self._recorder.unpack(commits))
        # `forget` erases from the feed too, but may do so while this process still holds events.
        for commit in commits:
            if commit.space == "forgotten" and commit.name.startswith("run."):
                await erase_digest(self._log.link, commit.name.removeprefix("run."))

    async def _publish_events(self, events: list[Recorded]) -> None:
        """Runs go side by side. Within one, each event waits until the last is stored."""
        runs: dict[str, list[Recorded]] = defaultdict(list)
        for recorded in events:
            runs[recorded.run_id].append(recorded)
        shared = iter(runs.values())
        lanes = (self._publish_runs(shared) for _ in range(min(len(runs), _RUNS_AT_ONCE)))
        # No lane may still be sending when the batch is tried again.
        for error in filter(None, await asyncio.gather(*lanes, return_exceptions=True)):
            if isinstance(error, NatsError):
                await self.declare()  # it may have been deleted
            raise error

    async def _publish_runs(self, runs: Iterator[list[Recorded]]) -> None:
        for events in runs:
            for recorded in events:
                await self._broker.publish(
                    fitted(self._log.link, cloud_event(recorded, self._source), "data"),
                    run_subject(recorded.agent, recorded.run_id, recorded.event.type),
                    headers={"content-type": CONTENT_TYPE, "Nats-Msg-Id": recorded.id},
                    correlation_id=recorded.id,
                    stream=STREAM,
                    timeout=5 * ANSWER_WITHIN,
                )
