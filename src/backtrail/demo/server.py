"""The shop over HTTP, on loopback, with the ways in which it misbehaves."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any, TypeAlias
from urllib.parse import unquote, urlsplit

from backtrail.demo.address import routed_to
from backtrail.demo.shop import Answer, Shop

RETRY_AFTER = 90


class Fault(Enum):
    """A way in which the shop mishandles a request."""

    THROTTLE = auto()
    """429, with a Retry-After."""
    UNAVAILABLE = auto()
    """503."""
    DROP = auto()
    """Close the connection, with nothing done."""
    HANG = auto()
    """Do nothing, and never reply."""
    DROP_AFTER = auto()
    """Do the work, then close the connection."""
    HANG_AFTER = auto()
    """Do the work, and never reply."""
    TIME_OUT_AFTER = auto()
    """Do the work, but too late for the shop's gateway, which replies 504."""
    STALL = auto()
    """Begin a payment and never finish it. The gateway replies 504."""


Faults: TypeAlias = Callable[[str, str], Fault | None]
"""Given a request's collection and order id, what goes wrong with it."""


@contextmanager
def serving(shop: Shop, faults: Faults = lambda collection, order_id: None) -> Iterator[None]:
    """Serve `shop` to the support agent's tools while the block is open."""
    with _Server(shop, faults) as server, routed_to(server.server_address[1]):
        Thread(target=server.serve_forever, args=[0.05], name="shop", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, shop: Shop, faults: Faults) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.shop, self.faults = shop, faults


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # clients time out, and one is killed
            super().handle()

    def do_GET(self) -> None:
        target = self._target()
        self._serve(self.server.faults(*target), lambda: self.server.shop.look_up(*target))

    def do_POST(self) -> None:
        shop, (collection, order_id) = self.server.shop, self._target()
        try:
            sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            reference = str(sent["reference"])
            if collection == "refunds":
                work = partial(shop.pay, order_id, float(sent["amount"]), reference)
            elif collection in ("reservations", "releases", "couriers"):
                work = partial(shop.arrange, collection, order_id)
            else:
                work = {"settlements": partial(shop.settle, reference)}[collection]
        except (ValueError, KeyError, TypeError) as error:
            self._reply(400, {"error": f"bad request: {error!r}"})
            return
        if (fault := self.server.faults(collection, order_id)) is Fault.STALL:
            shop.stall(reference)
        self._serve(fault, work)

    def _target(self) -> tuple[str, str]:
        """Return the collection and the order id. Every path is /COLLECTION/ORDER."""
        collection, _, order_id = urlsplit(self.path).path[1:].partition("/")
        return collection, unquote(order_id)

    def _serve(self, fault: Fault | None, work: Callable[[], Answer]) -> None:
        if fault in (Fault.DROP_AFTER, Fault.HANG_AFTER, Fault.TIME_OUT_AFTER):
            work()
        if fault is None:
            self._reply(*work())
        elif fault is Fault.THROTTLE:
            self._reply(429, {"error": "too many requests"}, {"Retry-After": str(RETRY_AFTER)})
        elif fault is Fault.UNAVAILABLE:
            self._reply(503, {"error": "service unavailable"})
        elif fault in (Fault.STALL, Fault.TIME_OUT_AFTER):
            self._reply(504, {"error": "gateway timeout"})
        else:
            if fault not in (Fault.DROP, Fault.DROP_AFTER):
                self.rfile.read(1)  # until the client goes away
            self.close_connection = True

    def _reply(
        self, status: int, body: dict[str, Any], headers: dict[str, str] | None = None
    ) -> None:
        data = json.dumps(body).encode()
        self.send_response_only(status)
        framing = {"Content-Type": "application/json", "Content-Length": str(len(data))}
        for name, value in (framing | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)
