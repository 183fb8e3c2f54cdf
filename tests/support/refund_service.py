"""A loopback payment service whose every answer the test controls."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        service = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if service.refusals:
            self.answer(*service.refusals.pop(0))
            return
        service.ledger.append(body)
        service.may_answer.wait()
        self.answer(200, {}, f"paid-{len(service.ledger)}")

    def do_GET(self):
        self.answer(200, {}, self.server.ledger)

    def answer(self, status, headers, body=None):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def refund_service():
    """It pays at once, and answers when `may_answer` is set. `refusals` are answered first."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as service:
        service.url = f"http://127.0.0.1:{service.server_port}"
        service.ledger, service.refusals, service.may_answer = [], [], threading.Event()
        service.may_answer.set()
        threading.Thread(target=service.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield service
        finally:
            service.may_answer.set()
            service.shutdown()
