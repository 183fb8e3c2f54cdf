"""A loopback HTTP server that misbehaves on request."""

import gzip
import json
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class Handler(BaseHTTPRequestHandler):
    """`/reply` takes its status, body, repeat count and headers from the query."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("content-length", 0)))
        with suppress(ConnectionError):
            getattr(self, url.path[1:])(sent, **dict(parse_qsl(url.query)))

    do_POST = do_GET

    def reply(self, sent, status=200, body=None, times=1, **headers):
        data = (sent if body is None else body.encode()) * int(times)
        if headers.get("content-encoding") == "gzip":
            data = gzip.compress(data)
        self.send_response(int(status))
        for name, value in {"content-length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def echo(self, sent, status=200, **_):
        seen = {"port": self.client_address[1], "saw": list(self.headers.values())}
        self.reply(sent, status, json.dumps(seen))

    def hang(self, sent):
        self.server.released.wait()
        self.close_connection = True

    def drop(self, sent):
        self.close_connection = True

    def half(self, sent):
        self.reply(sent, body="half", **{"content-length": 100})
        self.close_connection = True

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def http_server():
    with Server(("127.0.0.1", 0), Handler) as server:
        server.released = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.released.set()
            server.shutdown()


@contextmanager
def refusing_url():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}/"


@contextmanager
def silent_tls_url():
    """Connections are accepted, and the handshake never ends."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"https://127.0.0.1:{listener.getsockname()[1]}/"
