"""Sending spans: as runs go on, or for old runs on request."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import NamedTuple

from opentelemetry.sdk.trace import ReadableSpan

from backtrail.engine.engine import Engine
from backtrail.engine.replay.recording import Recordings
from backtrail.engine.runtime import trace_context
from backtrail.engine.runtime.cursors import Entry
from backtrail.errors import BacktrailError, InvalidInput, RunNotFound
from backtrail.observability.telemetry.changes import Changes, RunTracker
from backtrail.observability.telemetry.exporters import Exporter
from backtrail.observability.telemetry.host import Host
from backtrail.observability.telemetry.refusals import Rejected, TooLarge
from backtrail.observability.telemetry.traces.spans import Spans
from backtrail.projections.run.state import RunState, child_id

logger = logging.getLogger("backtrail")

_REQUEST_CHARS = 500_000  # collectors refuse requests over 4 MiB
_CHARS_PER_SPAN = 500
# Tempo holds a trace for up to 20 seconds, and silently drops any past 10,000 at a time.
_BURST_RUNS, _BURST_SECONDS = 4000, 20


class Exported(NamedTuple):
    """The traces that were sent, and their number of spans."""

    traces: dict[str, str]
    """Each run's trace id."""
    spans: int


class _SpanBatch:
    def __init__(self, exporter: Exporter) -> None:
        self._exporter = exporter
        self._spans: list[ReadableSpan] = []
        self._chars = self.sent = 0

    async def add(self, spans: Iterable[ReadableSpan]) -> None:
        for span in spans:
            self._spans.append(span)
            texts = span.status.description, *(span.attributes or {}).values()
            self._chars += _CHARS_PER_SPAN + sum(len(t) for t in texts if isinstance(t, str))
            if self._chars >= _REQUEST_CHARS:
                await self.flush()

    async def flush(self) -> None:
        spans, self._spans, self._chars = self._spans, [], 0
        if spans:
            await self._send(spans)

    async def _send(self, spans: list[ReadableSpan]) -> None:
        try:
            await self._exporter.send(spans)
            self.sent += len(spans)
        except Rejected as error:
            if isinstance(error, TooLarge) and (half := len(spans) // 2):
                await self._send(spans[:half])
                await self._send(spans[half:])
            else:
                self._on_rejected(spans, error)

    def _on_rejected(self, spans: list[ReadableSpan], error: Rejected) -> None:
        raise error


class _SkippingBatch(_SpanBatch):
    """Leaves out what the collector rejects, which would otherwise hold up all later spans."""

    def _on_rejected(self, spans: list[ReadableSpan], error: Rejected) -> None:
        runs = sorted({str((span.attributes or {}).get("backtrail.run.id")) for span in spans})
        logger.error("%s `backtrail traces export` sends its runs again: %s", error, runs)


async def start_traces(host: Host) -> None:
    """Add the job that sends spans as runs go on."""
    exporter = host.stack.enter_context(closing(Exporter("TRACES", host.closing)))
    changes, spans = Changes(host.engine.log), Spans()

    async def export(batch: list[Entry]) -> None:
        pending = _SkippingBatch(exporter)
        async for _, commit in changes.of(batch):
            await pending.add(spans.of(commit))
        await pending.flush()

    host.follow(await host.cursor("traces", "now"), export, every=0.5)


async def export_runs(
    engine: Engine, run_ids: Iterable[str], progress: Callable[[float, float], None] | None = None
) -> Exported:
    """Send these runs and their sub-agents' runs, each as far as it has come."""
    if not trace_context.exports("TRACES"):
        raise InvalidInput(
            "Traces have nowhere to go. Set OTEL_EXPORTER_OTLP_ENDPOINT to a collector's address, "
            "and check that OTEL_TRACES_EXPORTER and OTEL_SDK_DISABLED do not turn them off."
        )
    asked, recordings = dict.fromkeys(run_ids), Recordings(engine.services)
    wanted, spans, traces = list(asked), Spans(), dict[str, str]()
    with closing(Exporter("TRACES", asyncio.Event())) as exporter:
        pending, burst_began = _SpanBatch(exporter), time.monotonic()
        while wanted:
            children = []
            async for run_id, recording in recordings.many(wanted):
                if isinstance(recording, RunNotFound) and run_id not in asked:
                    continue  # the call was refused before its sub-agent started
                if isinstance(recording, BacktrailError):
                    raise recording
                if traces and len(traces) % _BURST_RUNS == 0:
                    await pending.flush()
                    await asyncio.sleep(burst_began + _BURST_SECONDS - time.monotonic())
                    burst_began = time.monotonic()
                changes = list(RunTracker(RunState(run_id)).walk(recording.events))
                await pending.add(spans.of(changes))
                traces[run_id] = trace_context.trace_id(changes[-1].after)
                children += _children(changes[-1].after)
                if progress:
                    progress(len(traces), max(len(traces), len(asked)))
            wanted = [child for child in children if child not in asked]
        await pending.flush()
    return Exported(traces, pending.sent)


def _children(run: RunState) -> list[str]:
    return [child_id(run.id, a.call_id) for step in run.steps for a in step.actions if a.child]
