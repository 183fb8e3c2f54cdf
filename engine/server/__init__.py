"""The NATS server: the embedded one of a home folder, or the user's own."""

from backtrail.engine.server.server import Server, open_server

__all__ = ["Server", "open_server"]
