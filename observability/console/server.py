"""Serves the console's app on a socket."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from backtrail.errors import ServerError

_GRACE_SECONDS = 5


def listen(host: str, port: int) -> socket.socket:
    """Return a socket that listens on the host and port."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ServerError(
            f"The console cannot listen on {host}, port {port}: {error.strerror}. "
            "Choose another with --port, where 0 takes a free one."
        ) from None
    # Connections inherit it. Without it, a small reply waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    """Return the URL at which a browser on this machine reaches the socket."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    """A uvicorn server that runs until `stop`, and leaves signals to its caller."""

    def __init__(self, app: FastAPI) -> None:
        # No access log: the link that signs in holds the token.
        config = uvicorn.Config(
            app,
            ws="none",
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,  # they would hide the address by which a proxy is trusted
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        super().__init__(config)
        self._closing = app.state.closing

    def stop(self) -> None:
        self.should_exit = True
        self._closing.set()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield
