"""Takes one agent's wake-ups from one queue, no faster than the worker has room for them.

FastStream asks for the next message only when the handler returns. So the handler starts the run
in a task, and returns once it has reserved a slot for the next one. A queue that turns out to be
empty gives that slot back, and listens without one.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from faststream import AckPolicy
from faststream.nats import JStream, NatsBroker, PullSub
from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from backtrail.engine.nats.names import Queue
from backtrail.engine.nats.wakeups import WakeUp
from backtrail.engine.workers.slots import Slots

logger = logging.getLogger("backtrail.worker")

ACK_WAIT = 3.0
"""A wake-up goes to another worker this long after its worker last reported progress."""
_RESERVED_SECONDS = 0.1
_LONGEST_DELAY = 86_400.0


async def put_off(message: Msg, seconds: float = 0) -> None:
    """Return a message to its queue, to be delivered again after `seconds`."""
    with suppress(NatsError):  # it then comes back after ACK_WAIT
        await message.nak(min(seconds, _LONGEST_DELAY))


async def finish(message: Msg) -> None:
    """Acknowledge a message, so that it leaves its queue."""
    with suppress(NatsError):  # it then comes back, and finds nothing to do
        await message.ack()


class QueueConsumer:
    """Receives wake-ups through FastStream, and starts each one that is due and has a slot."""

    def __init__(
        self,
        queue: Queue,
        agent: str,
        slots: Slots,
        clock: Callable[[], float],
        start: Callable[[WakeUp, Msg], None],
    ) -> None:
        """`agent` is a digest. `start` is handed one slot with each wake-up."""
        self._queue, self._agent = queue, agent
        self._slots, self._clock, self._start = slots, clock, start
        self._reservation: asyncio.TimerHandle | None = None

    def subscribe(self, broker: NatsBroker) -> None:
        async def raw(message: Any) -> Any:
            return message.raw_message

        broker.subscriber(
            self._queue.subject(self._agent),
            durable=self._agent,
            stream=JStream(self._queue.stream, declare=False),
            # A server forgets requests when its leader changes, so they are renewed often.
            pull_sub=PullSub(batch_size=1, timeout=1),
            ack_policy=AckPolicy.MANUAL,
            decoder=raw,
            no_reply=True,
        )(self._receive)

    async def _receive(self, message: Msg) -> None:
        try:
            wake_up = WakeUp.from_queue(message.subject, message.data)
        except ValueError as error:
            logger.error("Dropped a wake-up on %s: %s.", message.subject, error)
            await finish(message)
            return
        if wake_up.at and (early := wake_up.at - self._clock()) > 0:
            await put_off(message, early)
            return
        if self._reservation:
            self._reservation.cancel()
            self._reservation = None
            self._start(wake_up, message)
        elif self._slots.take_now():
            self._start(wake_up, message)
        else:
            await put_off(message)
        await self._slots.take()
        self._reservation = asyncio.get_running_loop().call_later(_RESERVED_SECONDS, self._release)

    def _release(self) -> None:
        self._reservation = None
        self._slots.give()
