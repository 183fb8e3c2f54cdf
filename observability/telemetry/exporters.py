"""OTLP exporters as the standard variables set them up, called without a queue in between."""

import asyncio
import os
from concurrent.futures import Future
from importlib import import_module
from importlib.metadata import version
from threading import Thread
from typing import Literal

from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from backtrail.errors import InvalidInput, ServerError

SCOPE = InstrumentationScope("backtrail", version("backtrail"))

_PACKAGES = {"http/protobuf": "http", "grpc": "grpc"}
_EXPORTERS = {
    "TRACES": ("trace_exporter", "OTLPSpanExporter"),
    "METRICS": ("metric_exporter", "OTLPMetricExporter"),
}
_PARTING_SECONDS = 2.0


def resource(**attributes: str) -> Resource:
    named = OTELResourceDetector().detect().attributes.get(SERVICE_NAME, "backtrail")
    return Resource.create({SERVICE_NAME: named, **attributes})


class Exporter:
    """Once `closing` is set, a send gets only a moment more."""

    def __init__(self, signal: Literal["TRACES", "METRICS"], closing: asyncio.Event) -> None:
        names = f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"
        name = next(filter(os.environ.get, names), names[-1])
        protocol = os.environ.get(name, "").strip() or "http/protobuf"
        if protocol not in _PACKAGES:
            raise InvalidInput(f"{name} must be {' or '.join(_PACKAGES)}, not {protocol!r}.")
        module, kind = _EXPORTERS[signal]
        package = f"opentelemetry.exporter.otlp.proto.{_PACKAGES[protocol]}"
        self._exporter = getattr(import_module(f"{package}.{module}"), kind)()
        self._signal, self._closing = signal.lower(), closing

    async def send(self, data: object) -> None:
        """Return once the collector has taken it."""
        result: Future[bool] = Future()
        result.set_running_or_notify_cancel()
        # A daemon, so that a collector which hangs cannot keep the process from ending.
        Thread(target=self._export, args=(data, result), daemon=True).start()
        sent = asyncio.wrap_future(result)
        closing: asyncio.Task[bool] = asyncio.create_task(self._closing.wait())
        try:
            await asyncio.wait([sent, closing], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([sent], timeout=_PARTING_SECONDS)
            if not (sent.done() and sent.result()):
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

    def _export(self, data: object, result: Future[bool]) -> None:
        try:
            result.set_result(self._exporter.export(data).name == "SUCCESS")
        except Exception as error:
            result.set_exception(error)
