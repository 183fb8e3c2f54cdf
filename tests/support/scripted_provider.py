"""A Chat Completions and Responses server on loopback. A request shows its place in the script."""

import json
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}


class Script:
    """A turn is a list of (tool, arguments), or text. In text, `{results}` is the tools' own."""

    def __init__(self):
        self.turns, self.requests, self.statuses, self.url = [], [], [], ""
        self.on_request = lambda: None

    @property
    def asked(self):
        """The number of the turn that each request asked for."""
        return [_turn(request) for request in self.requests]

    def message(self, request):
        number = _turn(request)
        turn = self.turns[min(number, len(self.turns) - 1)]
        if isinstance(turn, str):
            results = [
                str(m["content"]) for m in request.get("messages", ()) if m["role"] == "tool"
            ]
            return {"role": "assistant", "content": turn.replace("{results}", " | ".join(results))}
        calls = [
            {
                "index": index,
                "id": f"call-{number}-{index}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for index, (name, arguments) in enumerate(turn)
        ]
        return {"role": "assistant", "content": f"Turn {number}.", "tool_calls": calls}


def _turn(request):
    messages = request.get("messages") or request["input"]
    return sum(message.get("role") == "assistant" for message in messages)


def _as_response(message, number):
    text = {"type": "output_text", "text": message["content"], "annotations": []}
    said = {"type": "message", "role": "assistant", "status": "completed", "content": [text]}
    calls = [
        {"type": "function_call", "call_id": call["id"], **call["function"]}
        for call in message.get("tool_calls", ())
    ]
    thinking = {"type": "reasoning", "summary": [], "encrypted_content": f"sealed-{number}"}
    items = [thinking, said, *calls]
    return {
        "id": f"r{number}",
        "object": "response",
        "status": "completed",
        "output": [item | {"id": f"i{number}-{place}"} for place, item in enumerate(items)],
        "usage": {
            "input_tokens": 100,
            "output_tokens": 10,
            "total_tokens": 110,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


@contextmanager
def scripted_provider():
    script = Script()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            script.requests.append(request)
            script.on_request()
            if script.statuses:
                return self._send(script.statuses.pop(0), '{"error": {"message": "Not now."}}')
            message = script.message(request)
            if "input" in request:
                return self._send(200, json.dumps(_as_response(message, _turn(request))))
            head = {"id": f"r{_turn(request)}", "created": 1, "model": "gpt-4o", "usage": USAGE}
            choice = {
                "index": 0,
                "finish_reason": "tool_calls" if "tool_calls" in message else "stop",
            }
            if not request.get("stream"):
                whole = {"object": "chat.completion", "choices": [choice | {"message": message}]}
                return self._send(200, json.dumps(head | whole))
            chunk = {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
            events = f"data: {json.dumps(head | chunk)}\n\ndata: [DONE]\n\n"
            return self._send(200, events, "text/event-stream")

        def _send(self, status, text, kind="application/json"):
            self.send_response(status)
            self.send_header("content-type", kind)
            self.send_header("content-length", str(len(text.encode())))
            self.end_headers()
            with suppress(ConnectionError):  # a test may have killed the client
                self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        script.url = f"http://127.0.0.1:{server.server_port}/v1"
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield script
        finally:
            server.shutdown()
