"""A Chat Completions server on loopback, for the rows that need a provider.

It shares the process that is measured, so it only searches a request, and never parses one.
"""

import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

_TASK = re.compile(rb"Call (\w+) (\d+) times")
_CALL_ID = re.compile(rb"call-(\d+)")
_USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}


def calls_of(tool: str, times: int) -> str:
    """Return the task that makes this model call a tool so many times, and then answer."""
    return f"Call {tool} {times} times."


def _message(request: bytes) -> dict[str, Any]:
    task = _TASK.search(request)
    latest = _CALL_ID.match(request, max(request.rfind(b"call-"), 0))
    done = int(latest[1]) if latest else 0
    if not task or done == int(task[2]):
        return {"role": "assistant", "content": "done"}
    name = task[1].decode()
    args = {"question": f"And number {done}?"} if name == "ask_person" else {"number": done}
    function = {"name": name, "arguments": json.dumps(args)}
    call = {"index": 0, "id": f"call-{done + 1}", "type": "function", "function": function}
    return {"role": "assistant", "content": f"Step {done + 1}.", "tool_calls": [call]}


async def _reply(request: web.Request) -> web.Response:
    body = await request.read()
    message = _message(body)
    head = {"id": f"r{len(body)}", "created": 1, "model": "gpt-4o", "usage": _USAGE}
    choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    if b'"stream":true' not in body:
        choices = [choice | {"message": message}]
        return web.json_response(head | {"object": "chat.completion", "choices": choices})
    chunk = head | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
    events = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
    return web.Response(text=events, content_type="text/event-stream")


@asynccontextmanager
async def model_server() -> AsyncIterator[str]:
    """Serve the model, and yield its base URL."""
    app = web.Application(client_max_size=2**30)
    app.router.add_post("/v1/chat/completions", _reply)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    finally:
        await runner.cleanup()
