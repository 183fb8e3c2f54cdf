"""Wake-ups: what a flagged commit becomes on a work queue.

The flag in the log is the truth, and the workers' relay queues a wake-up for every flag. The writer
also sends one ahead, unconfirmed, so that a run need not wait for a relay with a long log to read.
Both copies have one message id, and the server keeps the first.

A wake-up holds only digests, so erasing a run leaves nothing of it in a queue.
"""

import asyncio
import math
import re
from contextlib import suppress
from typing import NamedTuple, Self

from nats.errors import Error as NatsError

from backtrail.engine.log.protocol import Wake, digest
from backtrail.engine.nats.names import Names
from backtrail.engine.nats.requests import ANSWER_WITHIN, Requester, refusal

WAKE_HEADER = "Backtrail-Wake"
"""On a flagged commit: the digest of the agent's name, and then the time if it is for later."""

_DIGEST = re.compile("[0-9a-f]{32}")


def flag(wake: Wake) -> str:
    """Return the value of the header that flags a commit for a wake-up."""
    return f"{digest(wake.agent)} {wake.at or ''}".strip()


class WakeUp(NamedTuple):
    """A request that a worker look at a run, now or at the time `at`."""

    agent: str
    run: str
    """Digests, of the agent's name and the run's id."""
    seq: int
    """The sequence of the flagged commit."""
    at: float | None

    @classmethod
    def parse(cls, subject: str, seq: int, flag: str) -> Self:
        agent, _, time = flag.partition(" ")
        run, at = subject.rpartition(".")[2], float(time) if time else None
        if not (_DIGEST.fullmatch(agent) and _DIGEST.fullmatch(run) and math.isfinite(at or 0)):
            raise ValueError(f"expected a digest and a time, found {flag!r:.80}")
        return cls(agent, run, seq, at)

    @classmethod
    def from_queue(cls, subject: str, body: bytes) -> Self:
        seq, _, flag = body.decode().partition(" ")
        return cls.parse(subject, int(seq), flag)

    async def send_ahead(self, requester: Requester) -> None:
        with suppress(NatsError):
            await requester.client.publish(
                self._subject(requester.names), self._body, headers=self._id
            )

    async def send(self, requester: Requester) -> None:
        """Queue the wake-up, and return once the server has confirmed it."""
        try:
            async with asyncio.timeout(ANSWER_WITHIN):
                reply = await requester.request(
                    self._subject(requester.names), self._body, self._id
                )
        except TimeoutError:
            # A cluster that lost the first copy in an election may ignore its id for minutes.
            reply = await requester.request(self._subject(requester.names), self._body)
        if "error" in reply:
            raise refusal(reply, "a wake-up")

    def _subject(self, names: Names) -> str:
        return (names.timers if self.at else names.ready).subject(self.agent, self.run)

    @property
    def _body(self) -> bytes:
        return f"{self.seq} {self.agent} {self.at or ''}".strip().encode()

    @property
    def _id(self) -> dict[str, str]:
        return {"Nats-Msg-Id": f"{self.run}.{self.seq}"}
