"""Loopback stand-ins for an OTLP collector and a webhook, which keep what they are sent."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Span(NamedTuple):
    name: str
    trace: str
    id: str
    parent: str
    start: int
    end: int
    error: str | None
    attributes: dict


def attributes_of(item):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in item.attributes}


def spans_in(request):
    return [
        Span(
            *(span.name, span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()),
            *(span.start_time_unix_nano, span.end_time_unix_nano),
            span.status.message if span.status.code == 2 else None,
            attributes_of(span),
        )
        for resource in request.resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("content-length", 0)))
        status, reply = server.status, server.reply
        server.tries += 1
        if len(body) > server.most_bytes:
            status = 413
        if status is None:
            server.released.wait()
            return
        if status == 200:
            server.taken.append((self.path, self.headers, body))
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("content-length", len(reply))
            self.end_headers()
            self.wfile.write(reply)

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """It answers with `status`, or never if that is None."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status, self.reply, self.tries, self.taken = 200, b"", 0, []
        self.released, self.most_bytes = threading.Event(), float("inf")

    def bodies(self, path=""):
        return [body for at, _, body in self.taken if at.startswith(path)]

    @property
    def spans(self):
        requests = map(ExportTraceServiceRequest.FromString, self.bodies("/v1/traces"))
        return [span for request in requests for span in spans_in(request)]

    def span(self, name):
        [span] = (span for span in self.spans if span.name == name)
        return span

    @property
    def metric_exports(self):
        requests = map(ExportMetricsServiceRequest.FromString, self.bodies("/v1/metrics"))
        return [request.resource_metrics[0] for request in requests]

    def messages(self, type=None):
        messages = map(json.loads, self.bodies("/hook"))
        return [message for message in messages if type in (None, message.get("type"))]


@contextmanager
def receiving():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.released.set()
            server.shutdown()
