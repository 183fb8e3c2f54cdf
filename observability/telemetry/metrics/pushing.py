"""Metrics over OTLP, as running totals with one start time whichever process sends them."""

import os
import time
from contextlib import closing

from opentelemetry.sdk.metrics import export as sdk

from backtrail.engine.runtime.cursors import Entry
from backtrail.errors import InvalidInput
from backtrail.observability.telemetry import exporters
from backtrail.observability.telemetry.host import Host
from backtrail.observability.telemetry.metrics.catalog import Metric, Series
from backtrail.observability.telemetry.metrics.meter import Meter

_CUMULATIVE = sdk.AggregationTemporality.CUMULATIVE
_INTERVAL = "OTEL_METRIC_EXPORT_INTERVAL"


async def start_pushing(host: Host) -> None:
    """Add the job that sends metrics to the OTLP collector at each export interval."""
    if not (milliseconds := os.environ.get(_INTERVAL) or "60000").isdecimal():
        raise InvalidInput(f"{_INTERVAL} must be a number of milliseconds, not {milliseconds!r}.")
    exporter = host.stack.enter_context(closing(exporters.Exporter("METRICS", host.closing)))
    cursor = await host.cursor("metrics.otlp", "beginning")
    meter, interval = Meter(host.engine, cursor), int(milliseconds) / 1000
    # The log is the instance, so a series goes on when another process takes over.
    resource = exporters.resource(**{"service.instance.id": await host.engine.log.identity()})
    due = time.monotonic() + interval

    async def handle(batch: list[Entry]) -> None:
        nonlocal due
        start = cursor.memo.setdefault("start", time.time_ns())
        await meter.handle(batch)
        if not batch and (time.monotonic() >= due or host.closing.is_set()):
            due = time.monotonic() + interval  # after a failure too: totals lose nothing
            readings, now = meter.readings.items(), time.time_ns()
            metrics = [_metric(metric, series, start, now) for metric, series in readings if series]
            scopes = [sdk.ScopeMetrics(exporters.SCOPE, metrics, "")]
            if await cursor.save():
                await exporter.send(sdk.MetricsData([sdk.ResourceMetrics(resource, scopes, "")]))

    host.follow(cursor, handle)


def _metric(metric: Metric, series: Series, start: int, now: int) -> sdk.Metric:
    points = [(dict(zip(metric.labels, key, strict=True)), row) for key, row in series.items()]
    data: sdk.Histogram | sdk.Sum | sdk.Gauge
    if metric.kind == "histogram":
        spreads = [
            sdk.HistogramDataPoint(
                *(labels, start, now, int(sum(counts)), total),
                bucket_counts=list(map(int, counts)),
                explicit_bounds=metric.bounds,
                min=None,
                max=None,
            )
            for labels, (*counts, total) in points
        ]
        data = sdk.Histogram(spreads, _CUMULATIVE)
    else:
        numbers = [sdk.NumberDataPoint(labels, start, now, float(n)) for labels, (n,) in points]
        is_counter = metric.kind == "counter"
        data = sdk.Sum(numbers, _CUMULATIVE, True) if is_counter else sdk.Gauge(numbers)
    return sdk.Metric(metric.name, metric.help, metric.unit, data)
