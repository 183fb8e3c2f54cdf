"""A loopback TCP proxy that can lose a server's replies, or hold back a client's requests."""

import asyncio
from contextlib import asynccontextmanager, suppress


class Proxy:
    def __init__(self, server_port):
        self.url = ""
        self.loses_replies = False
        self.passes_requests, self.holds_request = asyncio.Event(), asyncio.Event()
        self.passes_requests.set()
        self._server_port = server_port
        self._clients, self._connections = [], []

    def cut(self):
        """Drop every client. What they had sent still goes on to the server."""
        self.loses_replies = False
        for client in self._clients:
            client.close()

    @asynccontextmanager
    async def serving(self):
        async with await asyncio.start_server(self._connect, "127.0.0.1", 0) as listener:
            self.url = f"nats://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
            try:
                yield self
            finally:
                self.passes_requests.set()
                self.cut()
                await asyncio.gather(*self._connections)

    async def _connect(self, from_client, to_client):
        self._clients.append(to_client)
        self._connections.append(asyncio.current_task())
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._server_port)
        replies = asyncio.create_task(self._pass_replies(from_server, to_client))
        with suppress(ConnectionError):
            while data := await from_client.read(2**16):
                if not self.passes_requests.is_set():
                    self.holds_request.set()
                    await self.passes_requests.wait()
                to_server.write(data)
        to_server.write_eof()
        await replies
        to_server.close()
        to_client.close()

    async def _pass_replies(self, from_server, to_client):
        with suppress(ConnectionError):
            while data := await from_server.read(2**16):
                if not (self.loses_replies or to_client.is_closing()):
                    to_client.write(data)
