"""A loopback order API that lists its requests, and a refund agent that works against it."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from backtrail import Agent, Call, Reply, ToolContext, Usage, tool


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(f"GET {self.path}")
        self.answer(self.server.order)

    def do_POST(self):
        self.server.requests.append(f"POST {self.path}")
        self.server.paid.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.answer({"receipt": len(self.server.paid)})

    def answer(self, body):
        data = json.dumps(body).encode()
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
        self.send_header("content-length", len(data))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextmanager
def order_api():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests, server.paid, server.statuses = [], [], []
        server.order = {"amount": 40}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


async def refunding(run):
    """Looks the order up, pays it back, and looks again."""
    spent = {"usage": Usage(input_tokens=100, output_tokens=10), "cost": 0.01}
    if any(seen.error for step in run.steps for seen in step.observations):
        return Reply("It did not work.", gave_up=True, **spent)
    if len(run.steps) in (0, 2):
        return Reply("Look it up.", [Call("lookup", {"order": "17"})], **spent)
    if len(run.steps) == 1:
        amount = run.steps[0].observations[0].output
        return Reply("Pay.", [Call("refund", {"order": "17", "amount": amount})], **spent)
    return Reply(answer="Refunded.", **spent)


def desk(url, field="amount", path="orders", receipt="receipt", model=refunding, **options):
    @tool(effect="read")
    async def lookup(ctx: ToolContext, order: str) -> float:
        """Find an order's amount."""
        return (await ctx.http.get(f"{url}/{path}/{order}")).raise_for_status().json()[field]

    @tool
    def refund(ctx: ToolContext, order: str, amount: float) -> int:
        """Pay money back."""
        return ctx.http.post(f"{url}/refunds", json={order: amount}).json()[receipt]

    return Agent("desk", model, tools=[lookup, refund], **{"instructions": "Be kind.", **options})
