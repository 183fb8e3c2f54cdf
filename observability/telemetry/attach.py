"""Runs the telemetry that the environment asks for, beside an open engine."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from backtrail.engine.engine import Engine
from backtrail.engine.runtime import trace_context
from backtrail.engine.server.client import cancel_all
from backtrail.observability.telemetry.host import Host
from backtrail.observability.telemetry.settings import Settings, read_settings

_FLUSH_SECONDS = 10


@asynccontextmanager
async def attach(
    engine: Engine, *, resident: bool = False, settings: Settings | None = None
) -> AsyncIterator[Host]:
    """Run the configured telemetry while the block is open.

    On leaving, what is not yet sent gets a few seconds. The rest waits in the log.
    """
    async with AsyncExitStack() as stack:
        host = Host(engine, settings or read_settings(), resident, stack)
        if host.settings.log_format == "json":
            from backtrail.observability.logs import log_as_json

            log_as_json()
        await _start_parts(host)
        tasks = [asyncio.create_task(job()) for job in host.jobs]
        stack.push_async_callback(cancel_all, tasks)
        try:
            yield host
        finally:
            host.closing.set()
            if tasks:
                await asyncio.wait(tasks, timeout=_FLUSH_SECONDS)


async def _start_parts(host: Host) -> None:
    if trace_context.exports("TRACES"):
        from backtrail.observability.telemetry.traces.export import start_traces

        await start_traces(host)
    if trace_context.exports("METRICS"):
        from backtrail.observability.telemetry.metrics.pushing import start_pushing

        await start_pushing(host)
    if host.resident and host.settings.metrics_port is not None:
        from backtrail.observability.telemetry.metrics.endpoint import start_endpoint

        await start_endpoint(host)
    if host.settings.alert_webhook:
        from backtrail.observability.telemetry.alerts.watch import start_alerts

        await start_alerts(host)
