"""Finds out why a collector refused a batch. The SDK's exporters say only that it did."""

import os
import re
from contextlib import suppress
from importlib.metadata import entry_points
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from requests import Response, Session

from backtrail.errors import ServerError

_BAD_DATA = 400, 422, "INVALID_ARGUMENT", "FAILED_PRECONDITION"
# gRPC has one code for a large message and for a rate limit, so only the words tell them apart.
_OVER_SIZE = re.compile("larger than|too large|exceeds maximum", re.IGNORECASE)


class Rejected(ServerError):
    """The collector will never take this batch, so OTLP forbids sending it again."""


class TooLarge(Rejected):
    """The batch is over the collector's size limit, though its parts may not be."""


class Refusals:
    """Watches one exporter's replies, and keeps the latest refusal that no retry would change."""

    def __init__(self, signal: str) -> None:
        self._signal = signal
        self.latest: Rejected | None = None

    def http_exporter(self, exporter: type[Any]) -> Any:
        """Make an exporter of this class, with a session whose replies are watched."""
        session = _session(self._signal)
        session.hooks["response"].append(self._on_http_reply)
        return exporter(session=session)

    def grpc_exporter(self, exporter: type[Any]) -> Any:
        """Make an exporter of this class, with a channel whose replies are watched."""
        import grpc

        on_reply = self._on_grpc_reply

        class Interceptor(grpc.UnaryUnaryClientInterceptor):  # type: ignore[misc]
            def intercept_unary_unary(self, send: Any, details: object, request: object) -> Any:
                on_reply(reply := send(details, request))
                return reply

        class Watched(exporter):  # type: ignore[misc]
            def _initialize_channel_and_stub(self) -> None:  # it is called at each reconnection
                super()._initialize_channel_and_stub()
                self._client = self._stub(grpc.intercept_channel(self._channel, Interceptor()))

        return Watched()

    def _on_http_reply(self, reply: Response, **_: object) -> None:
        status = reply.status_code
        if status == 413 or status in _BAD_DATA:
            self._note(TooLarge if status == 413 else Rejected, f"with {status}")
        elif reply.ok:
            with suppress(DecodeError):  # some backends answer in JSON or plain text
                self._on_acceptance(reply.content)

    def _on_grpc_reply(self, reply: Any) -> None:
        code, details = reply.code().name, reply.details() or ""
        is_large = code in ("RESOURCE_EXHAUSTED", "OUT_OF_RANGE") and _OVER_SIZE.search(details)
        if is_large or code in _BAD_DATA:
            # Raised through the exporter, which would try a large message again and again.
            raise self._note(TooLarge if is_large else Rejected, f"with {code}: {details!r:.200}")
        if code == "OK":
            self._on_acceptance(reply.result().SerializeToString())

    def _on_acceptance(self, reply: bytes) -> None:
        # The reply to metrics has the same fields under other names.
        partial = ExportTraceServiceResponse.FromString(reply).partial_success
        if count := partial.rejected_spans:
            self._note(Rejected, f"in part, {count} of them: {partial.error_message!r:.200}")

    def _note(self, kind: type[Rejected], how: str) -> Rejected:
        self.latest = kind(f"The OTLP collector rejected a batch of {self._signal.lower()} {how}.")
        return self.latest


def _session(signal: str) -> Session:
    """Return a new session, or the one of the credential provider that the environment names."""
    for part in f"{signal}_", "":
        if name := os.environ.get(f"OTEL_PYTHON_EXPORTER_OTLP_HTTP_{part}CREDENTIAL_PROVIDER"):
            for provider in entry_points(group="opentelemetry_otlp_credential_provider", name=name):
                session: Session = provider.load()()
                return session
            raise ServerError(f"No installed package has the OTLP credential provider {name!r}.")
    return Session()
