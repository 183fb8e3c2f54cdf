"""Commands over NATS. Each gets one reply: the run as it now stands, or why it was refused."""

import logging
from collections.abc import Sequence

from faststream.nats import NatsBroker, NatsResponse
from nats.aio.msg import Msg
from nats.errors import Error as NatsError
from nats.errors import NoRespondersError
from pydantic import ValidationError
from pydantic_core import to_json

from backtrail.engine.agents.agent import Agent
from backtrail.engine.engine import Engine
from backtrail.engine.log.protocol import digest
from backtrail.engine.nats.requests import Requester
from backtrail.errors import BacktrailError, InvalidInput, RunNotFound, ServerError
from backtrail.events.errors import explain
from backtrail.observability.feed import contract
from backtrail.observability.feed.contract import Code, Piece, Refused, RunSummary
from backtrail.observability.feed.messages import fitted, senders_trace, undecoded
from backtrail.observability.feed.subjects import COMMANDS, run_subject
from backtrail.projections.run.state import RunState
from backtrail.tools.secrets.masking import mask

logger = logging.getLogger("backtrail.feed")

_AT_ONCE = 64
_REFERRAL_SECONDS = 10.0
_MESSAGE_CHARS = 2000
_EVENTS_KEPT = 4


class Commands:
    def __init__(self, engine: Engine, requester: Requester, agents: Sequence[Agent]) -> None:
        self._engine, self._requester = engine, requester
        self._agents = {agent.name: agent for agent in agents}
        self._being_read: dict[tuple[str, str, int], str] = {}
        """Large events, between their pieces. Else each piece would load the whole run."""

    def subscribe(self, broker: NatsBroker) -> None:
        async def handle(message: Msg) -> NatsResponse:
            reply = await self._answer(message)
            return NatsResponse(reply, headers={"content-type": "application/json"})

        for subject in (f"{COMMANDS}.>", *map(_starter, self._agents)):
            broker.subscriber(subject, "backtrail", max_workers=_AT_ONCE, decoder=undecoded)(handle)

    async def _answer(self, message: Msg) -> bytes:
        name = message.subject.split(".", 2)[2] if message.subject.startswith(COMMANDS) else "start"
        if not (kind := contract.BY_NAME.get(name)):
            known = ", ".join(contract.BY_NAME)
            return _refusal(message, "invalid", f"There is no command {name!r}. Use: {known}.")
        try:
            command = kind.model_validate_json(message.data)
        except ValidationError as error:
            return _refusal(message, "invalid", f"Not a valid {name} command: {explain(error)}.")
        try:
            return await self._perform(name, command, message)
        except Exception as error:
            if not isinstance(error, BacktrailError | NatsError):
                logger.exception("The command %s failed.", name)
            return _refusal(message, _code(error), str(error) or type(error).__name__)

    async def _perform(self, name: str, command: contract.Command, message: Msg) -> bytes:
        match command:
            case contract.Start() if command.agent not in self._agents:
                return await self._refer(command.agent, message)
            case contract.Start():
                with senders_trace(message.headers):
                    run = await self._start(command)
            case contract.Read():
                return to_json(await self._read(command))
            case contract.Show():
                run = await self._engine.load(command.run_id)
            case _:  # the engine has a method of the same name and fields
                fields = command.model_dump(exclude={"run_id"})
                run = await getattr(self._engine, name)(command.run_id, **fields)
        return fitted(self._requester, {"ok": True, "run": _summary(run)}, "run")

    async def _start(self, command: contract.Start) -> RunState:
        return await self._engine.submit(
            self._agents[command.agent],
            command.input,
            id=command.run_id,
            continues=command.continues,
            deadline=command.deadline,
            data=command.data,
            metadata=command.metadata,
        )

    async def _refer(self, agent: str, message: Msg) -> bytes:
        """Any process may get a command, but only one with the agent's code can start it."""
        try:
            reply = await self._requester.client.request(
                _starter(agent), message.data, _REFERRAL_SECONDS, headers=message.headers
            )
        except NoRespondersError:
            return _refusal(
                message,
                "not_found",
                f"No process takes commands for the agent {agent!r:.220}. Check the name, or run "
                f"`backtrail feed APP`. This one has: {', '.join(self._agents) or 'none'}.",
            )
        return reply.data

    async def _read(self, command: contract.Read) -> Piece:
        # The edition changes when a run is forgotten, so nothing erased is served from here.
        key = await self._engine.log.edition(), command.run_id, command.position
        text = self._being_read.pop(key, None) or await self._event_text(command)
        # As JSON inside JSON, a character takes at most four bytes.
        end = command.offset + self._requester.client.max_payload // 5
        if end >= len(text):
            return Piece(text=text[command.offset :], next_offset=None)
        self._being_read[key] = text
        if len(self._being_read) > _EVENTS_KEPT:
            del self._being_read[next(iter(self._being_read))]
        return Piece(text=text[command.offset : end], next_offset=end)

    async def _event_text(self, command: contract.Read) -> str:
        events = await self._engine.events(command.run_id)
        if command.position > len(events):
            raise InvalidInput(
                f"Run {command.run_id!r} has events at positions 1 to {len(events)}, "
                f"and none at {command.position}."
            )
        return events[command.position - 1].model_dump_json()


def _starter(agent: str) -> str:
    return f"backtrail.starter.{digest(agent)}"


def _summary(run: RunState) -> RunSummary:
    return RunSummary(
        id=run.id,
        agent=run.agent,
        status=run.status,
        output=run.output,
        error=run.error,
        waiting=run.waiting,
        subject=run_subject(run.agent, run.id),
    )


def _code(error: Exception) -> Code:
    match error:
        case RunNotFound():
            return "not_found"
        case InvalidInput():
            return "refused"
        case ServerError() | NatsError():
            return "unavailable"
    return "internal"


def _refusal(message: Msg, code: Code, reason: str) -> bytes:
    reason = mask(reason)[:_MESSAGE_CHARS]
    if not message.reply:
        logger.warning("Refused a command that asked for no reply: %s", reason)
    return to_json(Refused(code=code, message=reason))
