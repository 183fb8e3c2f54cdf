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
from backtrail.engine.nats.names import Names
from backtrail.engine.nats.requests import Requester
from backtrail.engine.runtime.commands import Decision, Submit
from backtrail.errors import BacktrailError, InvalidInput, RunNotFound, ServerError
from backtrail.events.errors import explain
from backtrail.observability.feed import contract
from backtrail.observability.feed.contract import Code, Piece, Refused, RunSummary
from backtrail.observability.feed.messages import fitted, senders_trace, undecoded
from backtrail.observability.feed.subjects import run_subject
from backtrail.projections.run.state import RunState
from backtrail.tools.secrets.masking import mask

logger = logging.getLogger("backtrail.feed")

_AT_ONCE = 64
_FORWARD_SECONDS = 10.0
_MESSAGE_CHARS = 2000
_EVENTS_KEPT = 4


class Commands:
    """Subscribes to the command subjects, and carries out each command on the engine."""

    def __init__(self, engine: Engine, requester: Requester, agents: Sequence[Agent]) -> None:
        self._engine, self._requester = engine, requester
        self._names = requester.names
        self._agents = {agent.name: agent for agent in agents}
        self._being_read: dict[tuple[str, str, int], str] = {}
        """Large events that are being read in pieces, so that no piece loads the run again."""

    def subscribe(self, broker: NatsBroker) -> None:
        async def handle(message: Msg) -> NatsResponse:
            reply = await self._answer(message)
            return NatsResponse(reply, headers={"content-type": "application/json"})

        starts = (_start_subject(self._names, agent) for agent in self._agents)
        for subject in (f"{self._names.commands}.>", *starts):
            broker.subscriber(subject, "backtrail", max_workers=_AT_ONCE, decoder=undecoded)(handle)

    async def _answer(self, message: Msg) -> bytes:
        is_command = message.subject.startswith(self._names.commands)
        name = message.subject.split(".", 2)[2] if is_command else "start"
        if not (kind := contract.BY_NAME.get(name)):
            known = ", ".join(contract.BY_NAME)
            return _refusal(message, "invalid", f"There is no command {name!r}. Use: {known}.")
        try:
            command = kind.model_validate_json(message.data)
        except ValidationError as error:
            return _refusal(message, "invalid", f"Not a valid {name} command: {explain(error)}.")
        try:
            return await self._perform(command, message)
        except Exception as error:
            if not isinstance(error, BacktrailError | NatsError):
                logger.exception("The command %s failed.", name)
            return _refusal(message, _code(error), str(error) or type(error).__name__)

    async def _perform(self, command: contract.RunCommand, message: Msg) -> bytes:
        match command:
            case contract.Start() if command.agent not in self._agents:
                return await self._forward(command.agent, message)
            case contract.Start():
                agent = self._agents[command.agent]
                fields = {name: getattr(command, name) for name in Submit.model_fields}
                with senders_trace(message.headers):
                    run = await self._engine.submit(agent, id=command.run_id, **fields)
            case contract.Read():
                return to_json(await self._read(command))
            case Decision():
                run = await self._engine.apply(command.run_id, command, remote=True)
            case _:
                run = await self._engine.load(command.run_id)
        reply = {"ok": True, "run": _summary(self._names, run)}
        return fitted(reply, "run", self._requester.largest_body)

    async def _forward(self, agent: str, message: Msg) -> bytes:
        """Forward a start to a process that has the agent's code, and return its reply."""
        try:
            reply = await self._requester.client.request(
                _start_subject(self._names, agent),
                message.data,
                _FORWARD_SECONDS,
                headers=message.headers,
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


def _start_subject(names: Names, agent: str) -> str:
    return f"{names.root}.starter.{digest(agent)}"


def _summary(names: Names, run: RunState) -> RunSummary:
    return RunSummary(
        id=run.id,
        agent=run.agent,
        status=run.status,
        output=run.output,
        error=run.error,
        waiting=run.waiting,
        subject=run_subject(names, run.agent, run.id),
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
