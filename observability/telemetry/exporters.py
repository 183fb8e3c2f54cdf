"""OTLP exporters as the standard variables set them up, called without a queue in between."""

import asyncio
import os
from functools import partial
from importlib import import_module
from importlib.metadata import version
from typing import Literal

from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from backtrail.errors import InvalidInput, ServerError
from backtrail.observability.telemetry.refusals import Refusals
from backtrail.tools.execution.threads import start_in_thread

SCOPE = InstrumentationScope("backtrail", version("backtrail"))

_PACKAGES = {"http/protobuf": "http", "grpc": "grpc"}
_EXPORTERS = {
    "TRACES": ("trace_exporter", "OTLPSpanExporter"),
    "METRICS": ("metric_exporter", "OTLPMetricExporter"),
}
_CLOSING_SECONDS = 2.0


def resource(**attributes: str) -> Resource:
    """Return the OpenTelemetry resource, whose service name is `backtrail` by default."""
    named = OTELResourceDetector().detect().attributes.get(SERVICE_NAME, "backtrail")
    return Resource.create({SERVICE_NAME: named, **attributes})


class Exporter:
    """Sends one signal to the OTLP collector. Once `closing` is set, a send gets two seconds."""

    def __init__(self, signal: Literal["TRACES", "METRICS"], closing: asyncio.Event) -> None:
        names = f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"
        name = next(filter(os.environ.get, names), names[-1])
        protocol = os.environ.get(name, "").strip() or "http/protobuf"
        if protocol not in _PACKAGES:
            raise InvalidInput(f"{name} must be {' or '.join(_PACKAGES)}, not {protocol!r}.")
        module, kind = _EXPORTERS[signal]
        package = f"opentelemetry.exporter.otlp.proto.{_PACKAGES[protocol]}"
        self._refusals = refusals = Refusals(signal)
        make = refusals.grpc_exporter if protocol == "grpc" else refusals.http_exporter
        self._exporter = make(getattr(import_module(f"{package}.{module}"), kind))
        self._signal, self._closing = signal.lower(), closing

    async def send(self, data: object) -> None:
        """Send the data, and return once the collector has accepted it."""
        self._refusals.latest = None
        # On a daemon thread, so that a collector which hangs cannot keep the process from ending.
        sent = asyncio.wrap_future(start_in_thread(partial(self._exporter.export, data), "otlp"))
        closing: asyncio.Task[bool] = asyncio.create_task(self._closing.wait())
        try:
            await asyncio.wait([sent, closing], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([sent], timeout=_CLOSING_SECONDS)
            if sent.done() and (refusal := sent.exception() or self._refusals.latest):
                raise refusal
            if not (sent.done() and sent.result().name == "SUCCESS"):
                raise ServerError(
                    f"The OTLP collector did not take the {self._signal}. They stay in the log. "
                    "Check that it runs, and check OTEL_EXPORTER_OTLP_ENDPOINT and _PROTOCOL. "
                    f"If it takes none, set OTEL_{self._signal.upper()}_EXPORTER=none."
                )
        finally:
            closing.cancel()
            sent.cancel()

    def close(self) -> None:
        self._exporter.shutdown()
