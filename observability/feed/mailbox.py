"""The stream and consumer that hold a trigger's messages until their runs have started."""

import logging

from faststream import AckPolicy
from faststream.nats import JStream, NatsBroker, PullSub
from nats.aio.msg import Msg

from backtrail.engine.engine import Engine
from backtrail.engine.log.protocol import digest
from backtrail.engine.nats.consumers import ensure_consumers, oldest_needed
from backtrail.engine.nats.erasing import erase, refuse_compressed
from backtrail.engine.nats.requests import Requester
from backtrail.engine.nats.stream_log import JetStreamLog
from backtrail.engine.nats.streams import ensure_stream
from backtrail.engine.workers.queue_consumer import finish, put_off
from backtrail.errors import BacktrailError, InvalidInput
from backtrail.observability.feed.messages import undecoded
from backtrail.observability.feed.subjects import covers
from backtrail.observability.feed.triggers import Trigger, start_run

logger = logging.getLogger("backtrail.feed")

ACK_WAIT = 10.0
_BATCH = 32
_LONGEST_RETRY = 60.0


class Mailbox:
    """Reads one trigger's messages, from the user's stream or from one made for it."""

    def __init__(self, engine: Engine, log: JetStreamLog, trigger: Trigger) -> None:
        self._engine, self._log, self._trigger = engine, log, trigger
        self.stream, self._held = trigger.stream, [trigger.subject]
        self._consumer = trigger.consumer(log.names)

    @property
    def is_ours(self) -> bool:
        return self.stream.startswith(self._log.names.trigger_streams)

    async def declare(self) -> None:
        requester, trigger = self._log.requester, self._trigger
        self.stream = self.stream or await self._find_stream()
        if self.is_ours and trigger.create_stream:
            config = {"name": self.stream, "subjects": self._held}
            await ensure_stream(requester, config, self._log.replicas)
        config = (await requester.api(f"STREAM.INFO.{self.stream}"))["config"]
        # All that a work queue holds is still to do. Any other stream may hold years of history.
        take_all = trigger.backlog or self.is_ours or config["retention"] == "workqueue"
        settings = {
            "filter_subject": trigger.subject,
            "deliver_policy": "all" if take_all else "new",
        }
        await ensure_consumers(requester, self.stream, ACK_WAIT, {self._consumer: settings})

    def subscribe(self, broker: NatsBroker) -> None:
        async def handle(message: Msg) -> None:
            await self._receive(message)

        broker.subscriber(
            self._trigger.subject,
            durable=self._consumer,
            stream=JStream(self.stream, declare=False),
            pull_sub=PullSub(batch_size=min(_BATCH, self._log.requester.batch_messages), timeout=1),
            ack_policy=AckPolicy.MANUAL,
            decoder=undecoded,
            no_reply=True,
        )(handle)

    async def _receive(self, message: Msg) -> None:
        try:
            await start_run(self._engine, self._trigger, message)
        except Exception as error:
            again = min(2.0 ** min(message.metadata.num_delivered, 10), _LONGEST_RETRY)
            logger.error(
                "A message on %s is tried again in %g s. %s",
                self._trigger.subject,
                again,
                error,
                exc_info=not isinstance(error, BacktrailError),
            )
            await put_off(message, again)
        else:
            await finish(message)

    async def _find_stream(self) -> str:
        subject = self._trigger.subject
        found = (await self._log.requester.api("STREAM.LIST", {"subject": subject}))["streams"]
        if not found and self._trigger.create_stream:
            return self._log.names.trigger_streams + digest(subject)
        if not found:
            raise InvalidInput(
                f"A trigger reads a stream, and none holds {subject}. Make one, or pass "
                "create_stream=True to the Trigger. A stream answers every request on its "
                "subject, so if a service replies there, give the trigger another subject."
            )
        name, held = found[0]["config"]["name"], found[0]["config"]["subjects"]
        if any(covers(each, subject) for each in held):
            self._held = held
            return str(name)
        names = " and ".join(stream["config"]["name"] for stream in found)
        raise InvalidInput(
            f"Only part of {subject} is kept, in {names}, and a trigger reads one stream. "
            f"Make a trigger for each part, or keep all of {subject} in one stream."
        )


async def sweep(requester: Requester, stream: str) -> None:
    """Erase the messages that every trigger has handled, since this stream masks no secrets."""
    info = await requester.api(f"STREAM.INFO.{stream}")
    if not info["state"]["messages"]:
        return
    end, consumer = await oldest_needed(requester, info)
    if not consumer:  # they wait for a trigger
        return
    await refuse_compressed(requester, [stream])
    for seq in range(info["state"]["first_seq"], end):
        await erase(requester, stream, seq)
