"""The endpoint that Prometheus scrapes. It has its own thread, so a blocked loop still answers."""

import asyncio
import errno
import logging
from collections.abc import Callable, Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from backtrail.engine.runtime.cursors import rest
from backtrail.engine.server.client import cancel_all
from backtrail.errors import InvalidInput
from backtrail.observability.telemetry.host import Host
from backtrail.observability.telemetry.metrics import catalog
from backtrail.observability.telemetry.metrics.catalog import Metric, Readings, Series
from backtrail.observability.telemetry.metrics.meter import Meter
from backtrail.observability.telemetry.process_usage import footprint

logger = logging.getLogger("backtrail")


class _Collector(Collector):
    def __init__(self, read: Callable[[], Readings]) -> None:
        self._read = read

    def collect(self) -> Iterator[Family]:
        memory, children = footprint()
        own: Readings = {catalog.MEMORY: {(): [memory]}, catalog.CHILDREN: {(): [children]}}
        for metric, series in (self._read() | own).items():
            yield _family(metric, series)


async def start_endpoint(host: Host) -> None:
    """Serve metrics for Prometheus, as soon as the port is free."""
    cursor = await host.cursor("metrics.prometheus", "beginning")
    meter, registry = Meter(host.engine, cursor), CollectorRegistry()
    registry.register(_Collector(lambda: meter.readings))
    listening = _listen(host, registry)
    if not listening:
        logger.warning(
            "Port %d is in use. Metrics will be served once it is free.", host.settings.metrics_port
        )

    async def serve() -> None:
        nonlocal listening
        while not listening and await rest(1, host.closing):
            listening = _listen(host, registry)
        # Nobody scrapes a process that is leaving, so there is no last pass to wait for.
        following = asyncio.create_task(cursor.follow(meter.handle, every=1))
        try:
            await host.closing.wait()
        finally:
            await cancel_all([following])

    host.jobs.append(serve)


def _listen(host: Host, registry: CollectorRegistry) -> bool:
    """Start the HTTP server. Return False if the port is in use, as by a second worker."""
    address, port = host.settings.metrics_host, host.settings.metrics_port or 0
    try:
        server, _ = start_http_server(port, address, registry)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            return False
        raise InvalidInput(
            f"Metrics cannot be served on {address} port {port}: {error.strerror}. "
            "Choose another address or port."
        ) from None
    host.stack.callback(server.server_close)
    host.stack.push_async_callback(asyncio.to_thread, server.shutdown)
    name = f"[{address}]" if ":" in address else address
    host.metrics_url = f"http://{name}:{server.server_port}/metrics"
    return True


def _family(metric: Metric, series: Series) -> Family:
    name = metric.prometheus_name
    if metric.kind == "histogram":
        histogram = HistogramMetricFamily(name, metric.help, labels=metric.labels)
        bounds = [*map(floatToGoString, metric.bounds), "+Inf"]
        for labels, (*counts, total) in series.items():
            histogram.add_metric(labels, list(zip(bounds, accumulate(counts), strict=True)), total)
        return histogram
    kind = CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily
    family = kind(name, metric.help, labels=metric.labels)
    for labels, (value,) in series.items():
        family.add_metric(labels, value)
    return family
