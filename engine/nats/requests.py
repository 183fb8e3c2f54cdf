"""Requests to JetStream that outlast an outage: they are sent again until they are answered."""

import asyncio
import logging
from contextvars import ContextVar
from itertools import count
from typing import Any

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import ConnectionClosedError, OutboundBufferLimitError
from pydantic_core import from_json, to_json

from backtrail.engine.nats.names import Names
from backtrail.engine.server import Server
from backtrail.engine.server.client import denied_subjects, server_info
from backtrail.errors import ServerError

logger = logging.getLogger("backtrail")

Reply = dict[str, Any]
Headers = dict[str, str] | None

WAIT_FOR_SPACE = ContextVar("wait_for_space", default=False)
"""Whether this task waits while the store is full, as in an outage, instead of getting an error."""

ANSWER_WITHIN = 2.0
HEADER_ROOM = 512
_SECONDS_BETWEEN_WARNINGS = 10
_FORMING_SECONDS = 70  # a leader may have to wait for a node's next report of its capacity
TOO_MANY_CONSUMERS = 10026
_TRY_AGAIN = {
    *(10008, 10009, 10118),  # there is no leader
    10158,  # a cluster is still storing a message with this id
    10167,  # the stream's queue is full, so slow down
}
_NO_PEERS = 10005
OUT_OF_SPACE = {10002, 10023, 10028, 10047, 10077}
_NO_ANSWER = (
    "JetStream is not answering, so work is paused until it does. "
    "The server may be down, overloaded, without a quorum, or out of disk space. "
    "After its disk has been full, it may need a restart."
)
_NO_SPACE = (
    "NATS refuses writes: %s. Its disk or storage quota is probably full. "
    "Nothing is lost, and work is paused until you free some space."
)

_STREAMS_NEEDED = (
    "A namespace needs 6 streams and one for each partition, so 14 by default, one more for the "
    "feed, and one for each trigger that makes its own."
)
_ADVICE = {
    _NO_PEERS: "Each replica needs a node with room: start more, or lower BACKTRAIL_REPLICAS.",
    10027: f"{_STREAMS_NEEDED} Raise the account's `max_streams`.",
    10113: f"Set BACKTRAIL_NATS_MAX_BYTES to each stream's size, such as 1GiB. {_STREAMS_NEEDED}",
    10122: "Set BACKTRAIL_NATS_MAX_BYTES to no more than the account allows for one stream.",
}


class Requester:
    """Sends requests to JetStream on one connection, and retries them until it answers."""

    def __init__(self, client: Client, server: Server | None = None) -> None:
        """`server` gives the namespace, the domain and the size of streams, if there are any."""
        self.client = client
        self.names = Names(server.namespace, server.partitions) if server else Names()
        """Opening a log that exists replaces these with its own."""
        self.domain = server.domain if server else None
        self.max_bytes = server.max_bytes if server else None
        self.api_prefix = api_prefix(self.domain)
        self._gets = f"{self.api_prefix}.STREAM.MSG.GET."
        self._inbox = client.new_inbox() + "."
        self._tokens = count()
        self._loop = asyncio.get_running_loop()
        self._unanswered: dict[str, asyncio.Future[bytes]] = {}
        self._quiet_until = 0.0
        info = server_info(client)
        self.has_jetstream = bool(info.get("jetstream"))
        self.is_clustered = bool(info.get("cluster"))
        # A server drops a client that is owed over 64 MB, so what is asked for at once is bounded.
        self.batch_bytes = max(4 * 2**20, 2 * client.max_payload)
        self.batch_limit = asyncio.Semaphore(max(1, 16 * 2**20 // self.batch_bytes))
        self.batch_messages = 4000
        """The most that one pull may ask for. A server's `max_request_batch` lowers it."""
        self._get_limit = asyncio.Semaphore(max(1, 24 * 2**20 // client.max_payload))

    async def open(self) -> None:
        await self.client.subscribe(self._inbox + "*", cb=self._on_reply, pending_bytes_limit=0)

    def heed_limits(self, consumer: Reply) -> None:
        """Keep later pulls within what the server has set for this consumer."""
        most = consumer["config"].get("max_batch") or self.batch_messages
        self.batch_messages = min(self.batch_messages, most)

    @property
    def largest_body(self) -> int:
        """The bytes that a message may hold beside its headers. More would close the connection."""
        return self.client.max_payload - HEADER_ROOM

    def fits(self, body: bytes) -> bool:
        """Tell whether a body fits in one message."""
        return len(body) <= self.largest_body

    async def request(self, subject: str, body: bytes, headers: Headers = None) -> Reply:
        """Send a request until it is answered. The caller makes sure that a repeat does no harm."""
        delay, began = 0.02, self._loop.time()
        send = self._send_limited if subject.startswith(self._gets) else self._send
        while True:
            trouble = _NO_ANSWER
            if answer := await send(subject, body, headers):
                reply: Reply = from_json(answer)
                code = error_code(reply)
                if code in OUT_OF_SPACE and WAIT_FOR_SPACE.get():
                    trouble = _NO_SPACE % reply["error"].get("description")
                elif code == _NO_PEERS and self._loop.time() - began < _FORMING_SECONDS:
                    pass  # the nodes of a new cluster count as offline until they have reported
                elif code not in _TRY_AGAIN:
                    return reply
            else:
                self.refuse_if_denied(subject, began)
            now = self._loop.time()
            is_brief = trouble is _NO_ANSWER and now - began < _SECONDS_BETWEEN_WARNINGS
            if not is_brief and now >= self._quiet_until:
                self._quiet_until = now + _SECONDS_BETWEEN_WARNINGS
                logger.warning("%s", trouble)
            await asyncio.sleep(delay)
            delay = min(2 * delay, 0.5)

    async def api(
        self, operation: str, body: object = None, missing: int | tuple[int, ...] = ()
    ) -> Reply:
        """Call the JetStream API. An error code in `missing` gives an empty reply."""
        reply = await self.request(
            f"{self.api_prefix}.{operation}", b"" if body is None else to_json(body)
        )
        if "error" not in reply:
            return reply
        if error_code(reply) in (missing if isinstance(missing, tuple) else (missing,)):
            return {}
        raise refusal(reply, operation)

    def refuse_if_denied(self, subject: str, since: float) -> None:
        """Raise if a request went unanswered because the server does not permit it."""
        if subject.lower() in denied_subjects(self.client, since):
            raise not_permitted(f"publish to {subject}")
        if (inbox := self._inbox + "*").lower() in denied_subjects(self.client, 0, "subscription"):
            raise not_permitted(f"subscribe to {inbox}")

    async def _send_limited(self, subject: str, body: bytes, headers: Headers) -> bytes:
        """Try once, within the limit on gets. Retries let go of it, so other streams go on."""
        async with self._get_limit:
            return await self._send(subject, body, headers)

    async def _send(self, subject: str, body: bytes, headers: Headers) -> bytes:
        """Try once. An empty result means that nothing listens, or that it timed out."""
        if self.client.is_reconnecting:
            return b""
        inbox = f"{self._inbox}{next(self._tokens)}"
        answer: asyncio.Future[bytes] = self._loop.create_future()
        self._unanswered[inbox] = answer
        timeout = self._loop.call_later(ANSWER_WITHIN, self._answer, inbox, b"")
        try:
            await self.client.publish(subject, body, inbox, headers)
            return await answer
        except OutboundBufferLimitError:
            return b""
        except ConnectionClosedError:
            cause = self.client.last_error or "the engine was closed"
            raise ServerError(f"The connection to NATS is closed: {cause}") from None
        finally:
            timeout.cancel()
            del self._unanswered[inbox]

    async def _on_reply(self, message: Msg) -> None:
        self._answer(message.subject, message.data)

    def _answer(self, inbox: str, data: bytes) -> None:
        if (answer := self._unanswered.get(inbox)) and not answer.done():
            answer.set_result(data)


def api_prefix(domain: str | None) -> str:
    """Return how the subjects of a domain's JetStream API begin."""
    return f"$JS.{domain}.API" if domain else "$JS.API"


def error_code(reply: Reply) -> int | None:
    """Return the JetStream error code of a reply, or None if it succeeded."""
    return reply["error"].get("err_code", -1) if "error" in reply else None


def not_permitted(action: str) -> ServerError:
    """Return the error to raise when the user's permissions lack something."""
    return ServerError(f"NATS does not permit this user to {action}.").with_remedy(
        "Add it to the user's permissions. "
        "`backtrail doctor --permissions` prints all that are needed."
    )


def refusal(reply: Reply, what: str) -> ServerError:
    """Return the error to raise for a refused request, with advice where the cause is known."""
    message = f"NATS refused {what}: {reply['error'].get('description')}."
    if "maximum bytes exceeded" in message:
        full = f"{message} The stream is at its `max_bytes`. Nothing acknowledged is lost."
        return ServerError(full).with_remedy(
            "Raise the limit with `nats stream edit STREAM --max-bytes`. "
            "`backtrail doctor` names the stream."
        )
    if (code := error_code(reply)) in OUT_OF_SPACE:
        message += (
            " Its disk or storage quota is probably full. Nothing acknowledged is lost: "
            "free some space, and run again."
        )
        if "insufficient" in message:
            message += " If the disk has room, set or raise the server's `max_file_store`."
        if what.startswith("STREAM.CREATE."):
            message += f" Each stream reserves any BACKTRAIL_NATS_MAX_BYTES. {_STREAMS_NEEDED}"
    elif code in _ADVICE:
        message += f" {_ADVICE[code]}"
    return ServerError(message)
