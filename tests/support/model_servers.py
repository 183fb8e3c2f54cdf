"""Loopback servers for the providers' protocols. They play a script, and refuse a bad history."""

import json
import re
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, pairwise
from threading import Thread

from backtrail import provider


@dataclass
class Turn:
    """A reply. Each call is a tool's name and its arguments."""

    text: str = ""
    calls: list = field(default_factory=list)
    thinking: str = ""
    truncated: bool = False
    cut: str = ""
    """`quietly` leaves out the end marker; `abruptly` also drops the connection."""
    fresh: int = 10
    cached: int = 0
    written: int = 5
    stop: str = ""
    """A reason for stopping, in place of the usual one."""
    pieces: int = 2

    def split(self, text):
        ends = [len(text) * n // self.pieces for n in range(self.pieces + 1)]
        return [text[start:end] for start, end in pairwise(ends) if start < end]


@dataclass
class Raw:
    """Events to stream, of which bytes go as they are, or a body to send whole."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut: str = ""
    """`abruptly` drops the connection after the body, and `never` leaves the body unfinished."""


class Refusal(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Refusal(message)


def is_name(text):
    return bool(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", text))


class ModelServer(ThreadingHTTPServer):
    """Subclasses give `check(body)`, and `events(turn)` whose last `ending` items are the end."""

    model_name: str
    path = ""
    ending = 1
    stream_type = "text/event-stream"
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{self.path}"
        self.script = deque()
        self.default = Turn("done")
        self.objects_to = lambda body: None
        """Returns a reason to answer 400, beyond those of the protocol."""
        self.requests, self.headers, self.malformed = [], [], []
        self.signatures = {}
        self.connections = 0
        self.numbers = count(1)

    def __enter__(self):
        Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client may hang up at any time."""

    def play(self, *turns):
        self.script.extend(turns)

    def frame(self, data):
        name = f"event: {data['type']}\n" if isinstance(data, dict) and "type" in data else ""
        return f"{name}data: {_text(data)}\n\n".encode()

    def spoken(self, index=-1):
        """All the text of a request, however deep."""
        return "\n".join(_strings(self.requests[index]))

    def model(self, name=None, **settings):
        settings = {"base_url": self.url, "api_key": "test"} | settings
        return provider(name or self.model_name, **settings)

    def sign(self, thinking):
        signature = f"c2ln{next(self.numbers):04}{self.server_port:08}"
        self.signatures[signature] = thinking
        return signature

    def sent(self, index=-1):
        return json.dumps(self.requests[index], ensure_ascii=False)

    def error(self, status, message, **headers):
        error = {"type": "error", "code": status, "message": message}
        return Raw({"type": "error", "error": error}, status, headers)

    def answer(self, body):
        try:
            self.check(body)
        except (Refusal, LookupError, TypeError, ValueError) as refusal:
            self.malformed.append(repr(refusal))
            return self.error(400, repr(refusal))
        if reason := self.objects_to(body):
            return self.error(400, reason)
        return self.script.popleft() if self.script else self.default


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.connections += 1

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.requests.append(body)
        server.headers.append(self.headers)
        server.last_path = self.path
        if isinstance(reply := server.answer(body), Turn):
            events = list(server.events(reply))
            reply = Raw(events[: -server.ending] if reply.cut else events, cut=reply.cut)
        streams = isinstance(reply.body, list)
        self.send_response(reply.status)
        kind = server.stream_type if streams else "application/json"
        for name, value in ({"content-type": kind} | reply.headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for piece in reply.body if streams else [_text(reply.body).encode()]:
            data = piece if isinstance(piece, bytes) else server.frame(piece)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if reply.cut == "abruptly":
            self.close_connection = True
        elif reply.cut != "never":
            self.wfile.write(b"0\r\n\r\n")


def _strings(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
    elif isinstance(value, str):
        yield value


def _text(value):
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
