"""`Engine`, which starts runs, reads them and records people's decisions."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypedDict, TypeVar, Unpack, cast
from uuid import uuid4

from pydantic import ValidationError

from backtrail.engine.agents.agent import Agent, OutputT
from backtrail.engine.log.encode import encode
from backtrail.engine.log.protocol import Conflict, Log, Wake
from backtrail.engine.models.resolve import close_model_connections
from backtrail.engine.resilience.kv_cache import CHANGED
from backtrail.engine.runtime import interventions, working_data
from backtrail.engine.runtime.backend import Backend, open_nats
from backtrail.engine.runtime.commands import DECISIONS, Approve, Command, Decision, Resolve, Submit
from backtrail.engine.runtime.following import Followed, Until, follow
from backtrail.engine.runtime.given_results import with_fitting_output
from backtrail.engine.runtime.loading import load, run_journal
from backtrail.engine.runtime.mode_names import with_known_mode
from backtrail.engine.runtime.reused_ids import refuse_if_different
from backtrail.engine.runtime.run_start import started
from backtrail.engine.runtime.services import Services, telemetry_is_configured
from backtrail.engine.runtime.streaming import REPEAT, repeat_replies
from backtrail.errors import InvalidInput, RunNotFound, ServerError
from backtrail.events import START, DataEdited, Resolved, RunEvent, RunStarted
from backtrail.events.errors import explain
from backtrail.events.findings import Finding, FindingFields
from backtrail.events.values import storable
from backtrail.per_process import this_process
from backtrail.projections.run.evolve import evolve
from backtrail.projections.run.state import RunState
from backtrail.tools.context import close_http
from backtrail.tools.execution.durations import Seconds, moment
from backtrail.tools.secrets import masking

if TYPE_CHECKING:
    from backtrail.engine.runtime.claims import Claims

Run: TypeAlias = str | RunState
_C = TypeVar("_C", bound=Command)

_TELEMETRY = "backtrail.observability.telemetry.attach:attach"

PATIENCE = 60.0
"""The longest backoff, in seconds, that `run` waits for itself, as there may be no worker."""


class Start(TypedDict, total=False):
    """What a new run can be given besides its input."""

    continues: Run | None
    """An ended run, whose history comes before this one's."""
    deadline: Seconds | datetime | None
    data: object
    """The first value of the agent's working data."""
    metadata: Mapping[str, object] | None
    tenant: str | None
    """Whose run it is. Keys, caches and memory are never shared between tenants."""
    task: str | None
    """Names what the run tries to do, so that the report can compare runs of one task."""
    expected: Sequence[Mapping[str, object]] | None
    """The calls that a right run makes, each with its `name` and `arguments`."""
    at: Seconds | datetime | None
    """When to begin. Until then the run waits on a timer."""


class Engine:
    """Runs agents, and takes people's decisions about them. Use it with `async with`."""

    def __init__(
        self,
        home: str | Path | None = None,
        url: str | None = None,
        *,
        namespace: str | None = None,
        clock: Callable[[], float] | None = None,
        backend: Backend | None = None,
        telemetry: bool = True,
        create: bool = True,
    ) -> None:
        """Choose the log to open: the one in `home`, or the one on the NATS server at `url`.

        A `namespace` is a log of its own on that server. It beats `BACKTRAIL_NAMESPACE`.
        With `telemetry`, the exporters and alerts that the environment sets up run here.
        Without `create`, a home that has no log yet is refused instead of made.
        """
        self._create, self._namespace = create, namespace
        self._telemetry = telemetry and backend is None
        self._home, self._url, self._given, self._clock = home, url, backend, clock
        self._open: tuple[Backend, Services, AsyncExitStack] | None = None
        self._claims: Claims | None = None

    async def __aenter__(self) -> Self:
        masking.refresh()
        self._process = this_process()
        async with AsyncExitStack() as stack:
            backend = self._given or await stack.enter_async_context(
                open_nats(self._home, self._url, self._create, self._namespace)
            )
            backend = replace(backend, clock=self._clock or backend.clock)
            services, self._claims = Services(backend, self), None
            stack.push_async_callback(close_http)
            stack.push_async_callback(close_model_connections)
            stack.push_async_callback(services.close)
            for topic, receive in (
                (interventions.NUDGE, self._on_nudge),
                (CHANGED, services.kv_cache.on_signal),
                (REPEAT, partial(repeat_replies, services)),
            ):
                await stack.enter_async_context(backend.signals.listen(topic, receive))
            self._open = backend, services, stack
            stack.callback(setattr, self, "_open", None)
            if self._telemetry and telemetry_is_configured():
                # By name, like a plug-in: observability is built on the engine, not the reverse.
                await stack.enter_async_context(resolve_name(_TELEMETRY)(self))
            stack.push_async_callback(services.shields.close)  # first out: writes need all the rest
            self._open = backend, services, stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._process == this_process():  # a forked child leaves it open for its parent
            await self._parts[2].aclose()

    @property
    def _parts(self) -> tuple[Backend, Services, AsyncExitStack]:
        if self._open is None:
            raise ServerError("This engine is not open. Use `async with Engine() as engine:`.")
        if self._process != this_process():
            raise ServerError("This engine was opened before fork(). Open a new one in the child.")
        return self._open

    @property
    def backend(self) -> Backend:
        """The log, stores and clock that the engine runs on."""
        return self._parts[0]

    @property
    def services(self) -> Services:
        """What the runs of this engine share, such as breakers and caches."""
        return self._parts[1]

    @property
    def claims(self) -> "Claims":
        """The runs that this process drives. Imported late, since many programs drive none."""
        services = self.services
        if self._claims is None:
            from backtrail.engine.runtime.claims import Claims

            self._claims = Claims(services)
        return self._claims

    @property
    def log(self) -> Log:
        """The event log."""
        return self.backend.log

    @property
    def home(self) -> Path:
        """The folder that holds this log's tables and archives: the home, or a namespace's part."""
        if server := self.backend.server:
            return server.folder
        if self._home is None:
            raise InvalidInput("An engine in memory has no folder for tables. Give it a `home`.")
        return Path(self._home)

    async def run(
        self,
        agent: Agent[Any, OutputT],
        input: object = None,
        *,
        id: str | None = None,
        **options: Unpack[Start],
    ) -> RunState[OutputT]:
        """Drive a run until it ends or waits. An existing id is resumed, followed or returned.

        If the caller is cancelled, a write under way finishes and is recorded, and nothing starts.
        """
        run_id, asked = _id_for(agent, id), None
        if input is not None or id is None:
            start = await self._start(agent, run_id, input, options)
            asked = start.input
            with suppress(Conflict):
                state, end = await self.claims.drive(
                    agent, RunState(run_id), START, PATIENCE, [start]
                )
                if state.status != "running":
                    return state
        state, end = await self.services.open_runs.load(run_id)
        refuse_if_different(state, agent.name, asked, _continued(options), options.get("tenant"))
        state = await self.claims.drive_until_idle(agent, state, end, PATIENCE)
        return agent.typed(await self.services.conversations.joined(state))

    async def submit(
        self,
        agent: Agent[Any, OutputT],
        input: object = None,
        *,
        id: str | None = None,
        **options: Unpack[Start],
    ) -> RunState[OutputT]:
        """Start a run for workers to drive. A repeat starts nothing, and returns the run."""
        run_id = _id_for(agent, id)
        start, data = encode(await self._start(agent, run_id, input, options))
        try:
            await self.log.append(run_journal(run_id), START, [data], Wake(start.agent))
        except Conflict:
            run = await self.load(run_id)
            refuse_if_different(run, start.agent, start.input, start.continues, start.tenant)
            return agent.typed(run)
        return await self.services.conversations.joined(evolve(RunState(run_id), start))

    async def load(self, run: Run, agent: Agent[Any, OutputT] | None = None) -> RunState[OutputT]:
        """Return the run's current state. With its `agent`, the `result` has that one's type."""
        state, _ = await load(self.log, id_of(run))
        state = await self.services.conversations.joined(state)
        return agent.typed(state) if agent else state

    async def events(self, run: Run) -> list[RunEvent]:
        """Return the run's events so far."""
        if events := (await self.log.read(run_journal(id_of(run)))).events:
            return cast(list[RunEvent], events)
        raise RunNotFound(id_of(run))

    def follow(
        self, run: Run, *, until: Until = "ended", after: int = 0
    ) -> AsyncIterator[Followed]:
        """Yield every event of the run, past and to come, until it ends.

        With `until="waiting"`, it also stops at a wait. `after` skips that many stored events.
        """
        return follow(self.services, id_of(run), until, after)

    async def approve(
        self, run: Run, call_id: str, *, decided: int | None = None, by: str = "", reason: str = ""
    ) -> RunState:
        """Let a call run with its recorded arguments.

        Given how many times it had been `decided`, this is refused if it has asked again since.
        """
        said = {"call_id": call_id, "decided": decided, "by": by, "reason": reason}
        return await self._decide(run, "approve", **said)

    async def reject(self, run: Run, call_id: str, *, by: str = "", reason: str = "") -> RunState:
        """Refuse a call. The model is told the reason."""
        return await self._decide(run, "reject", call_id=call_id, by=by, reason=reason)

    async def resolve(
        self,
        run: Run,
        call_id: str,
        *,
        happened: bool,
        output: object = None,
        attempt: int | None = None,
        by: str = "",
        reason: str = "",
    ) -> RunState:
        """Settle a write in doubt. One that did not happen is tried again.

        With the `attempt` of the wait, it is refused if a later one is in doubt by now.
        """
        return await self._decide(
            run,
            "resolve",
            call_id=call_id,
            happened=happened,
            output=output,
            attempt=attempt,
            by=by,
            reason=reason,
        )

    async def send(
        self, run: Run, text: object, *, call_id: str | None = None, by: str = "", key: str = ""
    ) -> RunState:
        """Answer the run's question if it has one. Otherwise the text joins the next prompt.

        A second message with the same `key` is ignored.
        """
        return await self._decide(
            run, "send", text=storable(text), call_id=call_id, by=by, key=storable(key)
        )

    async def pause(self, run: Run, *, by: str = "", reason: str = "") -> RunState:
        """Pause the run: calls under way finish, and no other starts."""
        return await self._decide(run, "pause", by=by, reason=reason)

    async def resume(self, run: Run, *, by: str = "", reason: str = "") -> RunState:
        """End a pause, and call a worker to the run."""
        return await self._decide(run, "resume", by=by, reason=reason)

    async def cancel(self, run: Run, *, by: str = "", reason: str = "") -> RunState:
        """End the run. A write under way finishes first, and one in doubt must be resolved."""
        return await self._decide(run, "cancel", by=by, reason=reason)

    async def correct(
        self, run: Run, call_id: str, output: object, *, by: str = "", reason: str = ""
    ) -> RunState:
        """Replace a call's result in a paused run."""
        return await self._decide(
            run, "correct", call_id=call_id, output=output, by=by, reason=reason
        )

    async def edit_data(
        self, run: Run, changes: Mapping[str, object], *, by: str = "", reason: str = ""
    ) -> RunState:
        """Set fields of the run's working data."""
        return await self._decide(run, "edit_data", changes=storable(changes), by=by, reason=reason)

    async def verdict(
        self,
        run: Run,
        passed: bool | None,
        *,
        name: str = "",
        by: str = "",
        reason: str = "",
        **finding: Unpack[FindingFields],
    ) -> RunState:
        """Say whether an ended run did its job, or passed the check called `name`.

        A step, call, cause or mode says why it failed. See `backtrail.events.findings.Finding`.
        """
        said = {"passed": passed, "name": name, "by": by, "reason": reason}
        return await self._decide(run, "verdict", **said, **finding)

    async def apply(
        self,
        run: Run,
        decision: Decision,
        *,
        remote: bool = False,
        guard: interventions.Guard | None = None,
    ) -> RunState:
        """Record a decision, given as its command model, and return the run after it.

        A `remote` client may send it again after a timeout, which must not retry a write twice.
        `guard` is awaited with the very state that the decision would follow, and may raise.
        """
        event = decision.event(self.services.clock())
        if isinstance(event, DataEdited):
            state = await self.load(run)
            definition = await self.services.definitions.load(state.definition)
            working_data.check_edit(definition.data_schema, state.data, event.data)
        elif isinstance(event, Finding) and event.mode:
            event = await with_known_mode(self.log, self.home, event)
        elif remote and isinstance(decision, Resolve):
            decision.refuse_if_ambiguous(await self.load(run))
        elif isinstance(decision, Approve) and (remote or decision.decided is not None):
            guard = interventions.checking(decision.refuse_if_asked_anew, guard)
        if isinstance(event, Resolved):
            event = await with_fitting_output(self.services, id_of(run), event)
        state = await interventions.append(self.services, id_of(run), event, guard)
        return await self.services.conversations.joined(state)

    def _on_nudge(self, run_id: bytes) -> None:
        if self._claims:
            self._claims.on_nudge(run_id)

    async def _decide(self, run: Run, name: str, /, **fields: object) -> RunState:
        return await self.apply(run, _validated(DECISIONS[name], id_of(run), **fields))

    async def _start(self, agent: Agent, run_id: str, input: object, options: Start) -> RunStarted:
        if unknown := options.keys() - Start.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        if isinstance(input, RunState):
            raise InvalidInput("A run is no input. Resume it with id=, or go on with continues=.")
        masking.refuse_in_name("run id", run_journal(run_id).name)
        given = {**options, "input": input, "continues": _continued(options)}
        if checked_input := getattr(agent.model, "checked_input", None):  # a workflow's
            given["input"] = checked_input(input)
        given |= {name: storable(given.get(name)) for name in ("metadata", "expected")}
        spans = {"deadline": options.get("deadline"), "not_before": options.get("at")}
        fields = dict(_validated(Submit, run_id, **given | {"deadline": None, "at": None}))
        del fields["at"]
        for name, span in spans.items():
            fields[name] = None if span is None else moment(span, self.services.clock())
        return await started(self.services, agent, **fields)


def _validated(model: type[_C], run_id: str, /, **fields: object) -> _C:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InvalidInput(f"Run {run_id!r} cannot take that: {explain(error)}.") from None


def _id_for(agent: Agent, id: str | None) -> str:
    if not isinstance(agent, Agent):
        raise InvalidInput(f"The Agent comes first, then the input; found {agent!r:.80}.")
    return uuid4().hex if id is None else id


def _continued(options: Start) -> str | None:
    earlier = options.get("continues")
    return None if earlier is None else id_of(earlier)


def id_of(run: Run) -> str:
    """Return the id of a run that is given as an id or a state."""
    return run.id if isinstance(run, RunState) else run
