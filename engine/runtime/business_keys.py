"""Business keys: of all calls with one key, in any run, only the first is made.

A key's journal says which call owns it. That call's own run says how it went, so a crash can
never leave the two at odds.
"""

import asyncio
import json
from contextlib import suppress
from functools import partial

from backtrail.engine.agents.agent import Agent
from backtrail.engine.core.reply_events import not_run
from backtrail.engine.core.settle import ask_approval
from backtrail.engine.log.encode import encode
from backtrail.engine.log.protocol import Conflict, Log, WasForgotten, digest
from backtrail.engine.runtime.loading import load
from backtrail.engine.runtime.services import Services
from backtrail.errors import DamagedLog, RunNotFound
from backtrail.events import Action, Journal, KeyReserved, Observation, Then
from backtrail.events.errors import make_error
from backtrail.events.values import storable
from backtrail.projections.run.call_lifecycle import OpenCall
from backtrail.projections.run.state import RunState
from backtrail.tools.tool import Arguments

_WATCH_SECONDS = 30
_LONGEST_SLEEP = 300


async def reserve(
    services: Services, agent: Agent, run: RunState, call: OpenCall, args: Arguments
) -> Observation | None:
    """Take the call's key, and return None. If it is taken, return what the call gets instead."""
    try:
        return await _reserve(services, agent, run, call, args)
    except WasForgotten:
        name, why = "KeyForgotten", "belongs to a run that has been forgotten"
    except (DamagedLog, RunNotFound):
        await services.log.refuse_after_loss()
        name, why = "KeyLost", "has lost its record in the log"
    message = (
        f"The key {call.action.key!r} {why}. Its write may have been made, so it is not made again."
    )
    return not_run(
        call.action, make_error("tool", "business_rule", name, message), services.clock()
    )


async def _reserve(
    services: Services, agent: Agent, run: RunState, call: OpenCall, args: Arguments
) -> Observation | None:
    action, log, began, run_id = call.action, services.log, services.clock(), run.id
    journal, args_hash = _journal(run, action), _hash(args)
    about = partial(Observation, call_id=action.call_id, tool=action.tool, source="key")
    while True:
        (events, end), now = await log.read(journal), services.clock()
        if events:
            owner = events[-1]
            assert isinstance(owner, KeyReserved)
            if (owner.run_id, owner.call_id) == (run_id, action.call_id):
                return None
            other, _ = await load(log, owner.run_id)
            result, released = standing(other, owner.call_id)
            held = f"The key {action.key!r} belongs to call {owner.call_id} of run {owner.run_id!r}"
            if result and result.error and result.write_outcome == "declined":
                why = f"{held}, which was declined, but may have changed something first."
                if not (released := _may_take_over(run, call, other, why)):
                    return ask_approval(agent, call, why, now, "key")
        if not events or released:
            mine = KeyReserved(at=now, run_id=run_id, call_id=action.call_id, args_hash=args_hash)
            with suppress(Conflict):
                await log.append(journal, end, [encode(mine)[1]])
                return None
            continue
        assert isinstance(owner, KeyReserved)
        if owner.args_hash != args_hash:
            message = f"{held}, which had different arguments."
            return not_run(
                action, make_error("thought", "invalid_input", "KeyReused", message), now
            )
        if result:
            return about(at=now, output=result.output, error=result.error, happened=result.happened)
        if other.status != "running" or now - began > _WATCH_SECONDS:
            delay = min(2 ** min(len(call.observed), 10), _LONGEST_SLEEP)
            then = Then(do="queue", at=now + delay, detail=f"{held}, which has no result yet.")
            return about(at=now, attempt=0, final=False, then=then)
        await asyncio.sleep(min(0.01 + (now - began) / 4, 1))


async def holder(
    log: Log, run: RunState, action: Action
) -> tuple[KeyReserved, Observation | None] | None:
    """Return the other call that holds an action's key now, and its result if it is settled."""
    events = (await log.read(_journal(run, action))).events if action.key is not None else ()
    owner = events[-1] if events else None
    mine = run.id, action.call_id
    if not isinstance(owner, KeyReserved) or (owner.run_id, owner.call_id) == mine:
        return None
    result, released = standing((await load(log, owner.run_id))[0], owner.call_id)
    return None if released else (owner, result)


def _journal(run: RunState, action: Action) -> Journal:
    owner_of = "" if run.tenant is None else f"{digest(run.tenant)}/"  # no key space holds a slash
    return Journal(f"{owner_of}{action.key_space or action.tool}:{action.key}", "key")


def _may_take_over(run: RunState, call: OpenCall, owner: RunState, question: str) -> bool:
    """Whether a person has let this call repeat the declined one. A fork of it has asked them."""
    approved = any(seen.then and seen.then.detail == question for seen in call.observed)
    return approved or (run.fork is not None and run.fork.parent == owner.id)


def standing(owner: RunState, call_id: str) -> tuple[Observation | None, bool]:
    """Return the owner's result once it is settled, and whether the key is free again."""
    for undo in owner.undo.actions if owner.undo else ():
        if undo.undoes == call_id:
            return None, undo.call_id not in owner.calls
    if not (found := owner.find(call_id)):
        return None, False
    done = owner.true_result(found[0], call_id)
    return found[0].result(call_id), done is not None and done.write_outcome == "not_made"


def _hash(args: Arguments) -> str:
    """The same for 5 and 5.0, and for any order of keys."""

    def number(text: str) -> float:
        return int(value) if (value := float(text)).is_integer() else value

    plain = json.loads(json.dumps(storable(args)), parse_float=number)
    return digest(json.dumps(plain, sort_keys=True))
