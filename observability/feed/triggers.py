"""Starting an agent for each message on a subject of the user's own.

The run's id follows from the message, so the log itself turns away a second start.
"""

import inspect
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING
from urllib.parse import quote

from pydantic_core import from_json

from backtrail.engine.agents.agent import Agent
from backtrail.engine.engine import Engine
from backtrail.engine.log.protocol import digest
from backtrail.engine.nats.names import Names, is_root
from backtrail.engine.runtime.loading import run_journal
from backtrail.engine.runtime.reused_ids import IdTaken
from backtrail.errors import InvalidInput, RunNotFound
from backtrail.events import Json
from backtrail.events.values import storable
from backtrail.observability.feed.failed_starts import checked_tenant, record_failed_start
from backtrail.observability.feed.messages import TENANT_HEADER, lowered, senders_trace

if TYPE_CHECKING:
    from nats.aio.msg import Msg

logger = logging.getLogger("backtrail.feed")

_TOKEN = re.compile(r"\*|[^\s\x00-\x1f*>{}]+")
_SUBJECT_CHARS = 500


@dataclass(frozen=True)
class Trigger:
    """Starts an agent for each message on a NATS subject.

    Each function is given the message's body: a JSON object or array, or else text.
    """

    subject: str
    agent: Agent
    _: KW_ONLY
    when: Callable[[Json], object] | None = None
    """Whether the message starts a run at all."""
    input: Callable[[Json], object] | None = None
    """The run's input, in place of the body."""
    id: Callable[[Json], str] | None = None
    """The run's id. One tenant's messages with the same one share a run."""
    tenant_header: str = ""
    """A header that must name each message's tenant, in place of the optional standard one."""
    backlog: bool = False
    """On first use, also take the messages that the user's stream already holds."""
    stream: str = ""
    """Needed only for a stream that does not list the subject, such as a mirror."""
    create_stream: bool = False
    """Make a stream if none holds the subject. It then answers every request on the subject."""

    def __post_init__(self) -> None:
        if not isinstance(self.agent, Agent):
            raise InvalidInput(f"Expected Trigger(subject, agent), but got {self.agent!r:.80}.")
        if not _is_subject(self.subject):
            raise InvalidInput(
                "A trigger needs a NATS subject such as 'orders.created' or 'orders.*', "
                f"not {self.subject!r:.80}."
            )
        if self.stream and not (_TOKEN.fullmatch(self.stream) and "." not in self.stream):
            raise InvalidInput(f"{self.stream!r:.80} is not the name of a stream.")
        for function in filter(None, (self.when, self.input, self.id)):
            if not callable(function) or inspect.iscoroutinefunction(function):
                raise InvalidInput(
                    f"A trigger's when, input and id are sync functions, not {function!r:.80}."
                )
        first = self.subject.partition(".")[0]
        if is_root(first) or first in ("_INBOX", "*") or first.startswith("$"):
            raise InvalidInput(
                f"The subject {self.subject!r} takes in messages of Backtrail or NATS itself. "
                "Begin it with a word of your own."
            )

    @property
    def needs(self) -> tuple[Agent, ...]:
        return (self.agent,)

    def consumer(self, names: Names) -> str:
        """Return the name of its durable consumer. Each namespace has its own."""
        return f"{names.root}_{digest(repr((self.subject, self.agent.name)))}"


def _is_subject(subject: object) -> bool:
    if not isinstance(subject, str) or len(subject) > _SUBJECT_CHARS:
        return False
    return all(map(_TOKEN.fullmatch, subject.removesuffix(".>").split(".")))


async def start_run(engine: Engine, trigger: Trigger, message: "Msg") -> None:
    """Start the run for a message, or record why not. Raises only if the log cannot be written."""
    agent, stored = trigger.agent, message.metadata
    # With the time, since a stream that is made again counts from 1 again.
    place = stored.stream, stored.sequence.stream, stored.timestamp.timestamp()
    run_id = f"{agent.name}-{digest(repr(place))[:20]}"
    source = {"subject": message.subject, "stream": stored.stream, "sequence": place[1]}
    tenant = None

    async def fail(cause: Exception) -> None:
        await record_failed_start(
            engine,
            agent,
            run_id,
            cause,
            what=f"A message on {trigger.subject}",
            error_type="BadMessage",
            input=storable(message.data.decode(errors="backslashreplace")),
            metadata={"trigger": source},
            tenant=tenant,
        )

    try:
        tenant = _tenant(trigger, message)
        body = _body(message)
        if trigger.when and not trigger.when(body):
            return
        chosen_id = run_journal(trigger.id(body)).name if trigger.id else run_id
        if trigger.id and tenant is not None:
            chosen_id = f"{quote(tenant, safe='')}:{chosen_id}"
        task = trigger.input(body) if trigger.input else body
    except Exception as error:  # the user's functions may raise anything
        await fail(error)
        return
    try:
        with senders_trace(message.headers):
            await engine.submit(
                agent, task, id=chosen_id, tenant=tenant, metadata={"trigger": source}
            )
    except RunNotFound:
        pass  # the message had its run, which has since been forgotten
    except InvalidInput as error:
        is_repeat = isinstance(error, IdTaken) and error.agent == agent.name
        if is_repeat and (await engine.load(chosen_id)).tenant == tenant:  # `id=` asks for this
            logger.warning(
                "A message on %s starts nothing: run %r exists, with another input.",
                trigger.subject,
                chosen_id,
            )
        else:
            await fail(error)


def _tenant(trigger: Trigger, message: "Msg") -> str | None:
    tenant = lowered(message.headers).get((trigger.tenant_header or TENANT_HEADER).lower())
    if tenant is None and trigger.tenant_header:
        raise InvalidInput(f"It lacks the header {trigger.tenant_header}, which names its tenant.")
    return checked_tenant(tenant)


def _body(message: "Msg") -> Json:
    text = message.data.decode("utf-8-sig")
    if "json" in lowered(message.headers).get("content-type", "") or text.lstrip()[:1] == "{":
        return from_json(text)
    with suppress(ValueError):  # such as "[urgent] Call me"
        return from_json(text) if text.lstrip()[:1] == "[" else text
    return text
