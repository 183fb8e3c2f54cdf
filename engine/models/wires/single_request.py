"""Holds a Pydantic AI model to one request a turn, so that the log shows every request.

A client, a transport or a wrapper model may each try again on its own. The second request is
stopped before it is sent, and the turn fails as the first did. The engine then retries on record.
The hooks that do this act only inside `single_request`, so a client that is shared stays as it was.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import httpx

from backtrail.engine.models.failures import ProviderError
from backtrail.engine.models.wires.event_stream import error_body
from backtrail.events import Json
from backtrail.tools.classify import ClassifiedError, Failure

_HTTP_CLIENTS = (
    "_client",  # OpenAI, Anthropic, Groq
    "_api_client._async_httpx_client",  # Google
)
"""Where the SDKs keep their httpx client. None of them has a public name for it."""


class _Stopped(BaseException):
    """Not an Exception, which a loop of retries would catch."""


@dataclass
class _Turn:
    urls: set[str] = field(default_factory=set)
    is_stopped: bool = False
    status: int = 0
    headers: Any = None
    body: Json = "the client was about to try again"
    response: Any = None

    def send(self, url: str) -> None:
        """Only the model's URL counts, since a client may first fetch a token from another."""
        if url in self.urls:
            self.stop()
        self.urls.add(url)

    def stop(self) -> None:
        self.is_stopped = True
        raise _Stopped

    def failure(self) -> Exception:
        if not self.status:
            return ConnectionError("the request failed, and the client was about to try again")
        if self.status < 400 or self.status == 401:  # after a 401 the client may have a new token
            message = (
                f"After HTTP {self.status} the model began a second request in one turn, which "
                "the log could not show. For several requests a step, write a flow."
            )
            return ClassifiedError(Failure("unavailable", "SecondRequest", message))
        with suppress(AttributeError, RuntimeError):  # a transport kept it, or it was not read
            self.body = error_body(self.response.content)
        return ProviderError(self.body, self.status, httpx.Headers(self.headers))


_turn: ContextVar[_Turn | None] = ContextVar("model turn", default=None)


@contextmanager
def single_request(client: Any) -> Iterator[None]:
    """Let an SDK's client send one request within the block."""
    _hook(client)
    token = _turn.set(turn := _Turn())
    try:
        yield
    except (_Stopped, BaseExceptionGroup):
        if not turn.is_stopped:
            raise
        raise turn.failure() from None
    finally:
        _turn.reset(token)


def _hook(client: Any) -> None:
    if events := getattr(getattr(client, "meta", None), "events", None):  # boto3's
        for event, hook in ("before-send", _on_boto_send), ("needs-retry", _on_boto_reply):
            events.register_first(f"{event}.bedrock-runtime", hook, f"backtrail-{event}")
    for path in _HTTP_CLIENTS:
        with suppress(AttributeError):
            hooks = attrgetter(path)(client).event_hooks
            if _on_request not in hooks["request"]:
                hooks["request"].append(_on_request)
                hooks["response"].insert(0, _on_response)


def _on_boto_send(request: Any, **_: object) -> None:
    if turn := _turn.get():
        turn.send(request.url)


def _on_boto_reply(response: Any, **_: object) -> bool | None:
    """False tells boto3 not to retry, and None leaves that to its own rules."""
    if (turn := _turn.get()) and response:
        reply, parsed = response
        turn.status, turn.headers = reply.status_code, dict(reply.headers)
        turn.body = (parsed.get("Error") or {}).get("Message")
    return False if turn else None


async def _on_request(request: Any) -> None:
    if not (turn := _turn.get()) or request.method != "POST":
        return
    turn.send(str(request.url))
    turn.status, turn.response = 0, None
    earlier = request.extensions.get("trace")
    if isinstance(earlier, _Trace):  # a redirect keeps the extensions
        earlier = earlier.users_own
    request.extensions = {**request.extensions, "trace": _Trace(turn, earlier)}


@dataclass
class _Trace:
    """Hears of each attempt at one request from httpcore, also below a transport that retries."""

    turn: _Turn
    users_own: Any
    is_sent: bool = False

    async def __call__(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith("send_request_headers.started") and info["request"].method == b"POST":
            if self.is_sent:
                self.turn.stop()
            self.is_sent = True
        elif event.endswith("receive_response_headers.complete") and self.is_sent:
            *fields, self.turn.headers = info["return_value"]
            self.turn.status = next(each for each in fields if isinstance(each, int))
        if self.users_own:
            await self.users_own(event, info)


async def _on_response(response: Any) -> None:
    if (turn := _turn.get()) and response.request.method == "POST":
        turn.status, turn.headers = response.status_code, response.headers.raw
        turn.response = response
