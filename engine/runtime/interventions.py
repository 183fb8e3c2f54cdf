"""Appending to a run from outside, under the same compare-and-set as its worker."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeAlias

from backtrail.engine.core.admission import admit
from backtrail.engine.log.encode import encode
from backtrail.engine.log.protocol import Conflict, Wake
from backtrail.engine.runtime import vault
from backtrail.engine.runtime.loading import load, refresh
from backtrail.engine.runtime.services import Services
from backtrail.engine.runtime.subagent_updates import has_moved, news
from backtrail.errors import InvalidInput, RunNotFound
from backtrail.events import CancelRequested, Decision, Event, Journal, Message, Position, Verdict
from backtrail.projections.run.evolve import fold
from backtrail.projections.run.state import RunState, child_id
from backtrail.tools.secrets.masking import mask

NUDGE = "nudge"
"""The signal that tells a run's worker to read the log. Without it, its next commit finds out."""
Guard: TypeAlias = Callable[[RunState], Awaitable[None]]
"""Awaited before each try to append, with the state that the event would follow."""


def checking(check: Callable[[RunState], None], guard: Guard | None) -> Guard:
    """Return a guard that also makes this check."""

    async def both(state: RunState) -> None:
        check(state)
        if guard:
            await guard(state)

    return both


async def append(
    services: Services, run_id: str, event: Event, guard: Guard | None = None
) -> RunState:
    """Append an event to a run. A decision for a sub-agent, or a cancellation, is passed down."""
    state, end = await services.open_runs.load(run_id)
    is_typed = isinstance(event, Decision)
    async with vault.holding(services.log, state, search=is_typed):
        await vault.save(services.log, services.clock())  # a late result may refer to one
        if is_typed:
            await services.definitions.fingerprints.recognise([event], services.clock())
        if isinstance(event, Verdict) and (name := mask(event.name)) != event.name:
            raise InvalidInput(f"The check's name {name!r:.200} holds a secret. Choose another.")
        return await _append(services, state, end, event, guard)


async def _append(
    services: Services, state: RunState, end: Position, event: Event, guard: Guard | None
) -> RunState:
    if isinstance(event, Message) and event.key and await _has_had(services, state, event.key):
        return state
    call, nested, inner = (_call_meant(state, event) or "").partition("/")
    if nested and (found := state.find(call)) and found[1].child:
        passed = {"call_id": inner}
        if isinstance(event, Message) and event.key:
            passed["key"] = _key_in_child(event.key)
        await append(services, child_id(state.id, call), event.model_copy(update=passed), guard)
        return (await refresh(services.log, state, end))[0]

    after = await _commit(services, state, end, event, guard)
    if isinstance(event, CancelRequested):
        await stop_children(services, after)
    if after is not state and not state.ended:
        await tell_parent(services, after)
    return after


async def stop_children(services: Services, parent: RunState) -> None:
    """Cancel the runs of a parent's sub-agents."""
    stop = parent.cancel or CancelRequested(at=0, reason="Its parent is stopping.")
    for call_id in [call_id for call_id, each in parent.calls.items() if each.has_child]:
        with suppress(RunNotFound, InvalidInput):  # it has not started, or has ended
            now = stop.model_copy(update={"at": services.clock()})
            await append(services, child_id(parent.id, call_id), now)


async def tell_parent(services: Services, child: RunState) -> None:
    """Wake a sub-agent's parent if what the sub-agent waits for has changed."""
    if not child.parent or child.worker:
        return
    with suppress(RunNotFound):  # it has been erased
        parent, end = await services.open_runs.load(child.parent.run_id)
        if (call := parent.calls.get(child.parent.call_id)) and has_moved(call, child):
            told = await _commit(services, parent, end, news(call, services.clock()))
            await tell_parent(services, told)


async def _has_had(services: Services, state: RunState, message_key: str) -> bool:
    """The first message with this key may have answered a sub-agent's question."""
    if message_key in state.message_keys:
        return True
    for call_id in [a.call_id for step in state.steps for a in step.actions if a.child]:
        with suppress(RunNotFound):
            child, _ = await load(services.log, child_id(state.id, call_id))
            if await _has_had(services, child, _key_in_child(message_key)):
                return True
    return False


def _key_in_child(message_key: str) -> str:
    """Apart from the keys of messages that were sent to the sub-agent itself."""
    return f"../{message_key}"


def _call_meant(state: RunState, event: Event) -> str | None:
    if isinstance(event, Message) and event.call_id is None:
        return state.questions[0] if len(state.questions) == 1 else None
    return getattr(event, "call_id", None)


async def _commit(
    services: Services, state: RunState, end: Position, event: Event, guard: Guard | None = None
) -> RunState:
    log = services.log
    while True:
        if guard:
            await guard(state)
        if not (encoded := [encode(each) for each in admit(state, event)]):
            return state
        after = fold(state, (each for each, _ in encoded))
        wake = None if after.ended else Wake(state.agent)
        try:
            with services.open_runs.appending(state.id):
                end = await log.append(Journal(state.id), end, [data for _, data in encoded], wake)
        except Conflict:
            state, end = await refresh(log, state, end)
            continue
        services.open_runs.keep(after, end)
        if state.worker:
            services.signals.send(NUDGE, state.id.encode())
            # Sent after the signal, this round trip keeps the caller from getting ahead of it.
            await asyncio.sleep(0)
            after, _ = await refresh(log, after, end)
        return after
