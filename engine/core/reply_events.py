"""Turn a model's reply into events. Pure: nothing is run, and nothing is trusted."""

from functools import partial

from pydantic_core import from_json, to_json

from backtrail.engine.agents.agent import Agent, AgentTool
from backtrail.engine.agents.handoffs import Handoff
from backtrail.engine.core.arguments import (
    arguments,
    broken_rule,
    business_key,
    defaults,
    invalid_arguments,
    needs_approval,
    rule_context,
)
from backtrail.engine.core.model_retries import after_failure
from backtrail.engine.models.protocol import BadReply
from backtrail.engine.models.reply import Call, Reply
from backtrail.events import Action, Error, Event, Json, Observation, Thought, Usage
from backtrail.events.base import GAVE_UP
from backtrail.events.errors import explain, make_error
from backtrail.events.round_trip import stored_answer
from backtrail.events.values import as_text, map_text, storable
from backtrail.projections.run.state import RunState
from backtrail.tools.execution.durations import seconds
from backtrail.tools.secrets.masking import mask, may_hold_secret, refuse_in_name, reveal
from backtrail.tools.tool import Tool

MAX_CALLS = 256
_LARGEST_AMOUNT = 1e15


def reply_events(
    agent: Agent, seen: RunState, reply: object, began: float, now: float
) -> list[Event]:
    """Return a Thought, its Actions, and the Observations of those that are refused outright.

    `reply` is whatever the model gave when it was shown `seen`.
    """
    try:
        if isinstance(reply, Reply):
            return _events(agent, seen, reply, began, now)
        if not isinstance(reply, BadReply):
            raise ValueError(f"expected a Reply, but got {type(reply).__name__}")
        bad = reply
    except (ValueError, TypeError, OverflowError) as cause:
        bad = _invalid(reply, cause)
    thought = Thought(
        at=now,
        text=storable(bad.text),
        error=bad.error,
        then=after_failure(agent, seen, bad.error, bad.retry_after, now),
        heard=len(seen.unread),
        model=bad.model,
        usage=bad.usage,
        cost=bad.cost,
        provider=bad.provider if agent.program else None,
        seconds=round(now - began, 6),
    )
    return [thought]


def _invalid(reply: object, cause: Exception) -> BadReply:
    missed = isinstance(cause, _MissedContract)
    message = f"The {'answer' if missed else 'reply'} is invalid: {explain(cause)}"
    error = make_error(
        "thought", "bad_output", "InvalidAnswer" if missed else "InvalidReply", message
    )
    if not isinstance(reply, Reply):
        return BadReply(error)
    return BadReply(
        error,
        text=as_text(storable(reply.answer)) if missed else "",
        model=mask(str(reply.model)),
        usage=reply.usage if isinstance(reply.usage, Usage) and _adds_up(reply.usage) else None,
        cost=reply.cost if _is_amount(reply.cost) else None,
        provider=storable(reply.provider) if missed else None,
    )


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value < _LARGEST_AMOUNT


def _adds_up(usage: Usage) -> bool:
    return all(map(_is_amount, vars(usage).values()))


class _MissedContract(ValueError):
    pass


def _answer(agent: Agent, reply: Reply, ends_well: bool) -> Json:
    if not (agent.contract and ends_well):
        return storable(reply.answer)
    try:
        return stored_answer(agent.contract, reply.answer)
    except Exception as error:  # a validator may raise anything
        raise _MissedContract(explain(error)) from None


def _events(agent: Agent, seen: RunState, reply: Reply, began: float, now: float) -> list[Event]:
    if isinstance(reply.calls, Call):
        raise ValueError("`calls` takes a list, as in calls=[Call(...)]")
    refuse_in_name("model", str(reply.model))
    usage = Usage.model_validate(reply.usage, extra="forbid") if reply.usage else None
    cost = None if reply.cost is None else float(reply.cost)
    if (usage and not _adds_up(usage)) or (cost and not _is_amount(cost)):
        raise ValueError(f"its usage and cost must be from 0 to {_LARGEST_AMOUNT:g}")
    error = reply.error or _refusal(agent, seen, reply)
    step = len(seen.steps) + 1 if reply.calls and not error else None
    thought = Thought(
        at=now,
        step=step,
        text=storable(reply.thought or ""),
        answer=_answer(agent, reply, ends_well=not (reply.calls or error or reply.then)),
        error=error,
        then=reply.then if error is reply.error else None,
        goal=reply.goal,
        facts=tuple(reply.facts),
        next_intent=reply.next_intent,
        heard=len(seen.unread),
        model=reply.model,
        usage=usage,
        cost=cost,
        seconds=round(now - began, 6),
        provider=None if reply.provider is None else storable(reply.provider),
    )
    if step is None:
        return [thought]
    actions: list[Event] = []
    refusals: list[Event] = []
    for index, call in enumerate(reply.calls, 1):
        action, error = _action(agent, seen, call, step, f"c{step}-{index}", now)
        actions.append(action)
        if error:
            refusals.append(not_run(action, error, now))
    return [thought, *actions, *refusals]


def _refusal(agent: Agent, seen: RunState, reply: Reply) -> Error | None:
    if reply.gave_up:
        return make_error("thought", "unknown", GAVE_UP, reply.thought or "The model gave up.")
    if len(reply.calls) > MAX_CALLS:
        message = f"The model made {len(reply.calls)} calls in one turn; the limit is {MAX_CALLS}."
        return make_error("flow", "limit", "CallLimit", message)
    taken = len(seen.steps) if reply.calls else len(seen.said) if reply.then else 0
    if taken >= agent.limits.steps:
        message = f"The run reached its limit of {agent.limits.steps} steps without an answer."
        return make_error("flow", "limit", "StepLimit", message)
    return None


def _action(
    agent: Agent, seen: RunState, call: Call, step: int, call_id: str, now: float
) -> tuple[Action, Error | None]:
    if not isinstance(call, Call):
        raise ValueError(f"expected a Call, but got {type(call).__name__}")
    if not isinstance(call.tool, str):
        raise ValueError(f"a Call takes the tool's name, not a {type(call.tool).__name__}")
    refuse_in_name("call id", str(call.id))
    tool = None if call.tool in seen.withdrawn else agent.offered(call.tool)
    args, error, gated, key = None, None, False, None
    try:
        args = storable(call.args)
        if isinstance(args, str):
            args = storable(from_json(args.strip() or "{}"))
        parsed = arguments(tool, args) if tool else {}
    except Exception as cause:  # a validator may raise anything
        error = invalid_arguments(call.tool, cause)
    if tool is None:
        offered = ", ".join(name for name in agent.by_name if name not in seen.withdrawn)
        message = f"There is no tool {call.tool!r}. The tools are: {offered or 'none'}."
        error = make_error("thought", "not_found", "UnknownTool", message)
    elif error is None and tool.effect != "read" and _masking_changes(tool, args):
        message = (
            f"The arguments of {tool.name} hold a secret, which cannot be stored. Leave it out, or "
            "give it to register_secret(NAME, value) and declare secrets=[NAME] on the tool."
        )
        error = make_error("thought", "invalid_input", "SecretInArguments", message)
    elif error is None and (tool.approve or tool.key):
        try:
            ctx = partial(rule_context, agent, seen, call_id)
            gated, key = needs_approval(tool, parsed, ctx), business_key(tool, parsed, ctx)
        except Exception as cause:
            error = broken_rule(agent, tool, cause)
    gated |= call.approve and error is None and not (seen.fork and seen.fork.eval)
    matters = error is None and (gated or (tool and tool.effect != "read"))
    wait = agent.limits.wait
    action = Action(
        at=now,
        call_id=call_id,
        step=step,
        tool=tool.name if tool else mask(storable(call.tool)),
        args=args,
        defaults=defaults(tool, args, parsed) if tool and args is not None and matters else None,
        effect=tool.effect if tool else None,
        provider_id=call.id,
        needs_approval=gated,
        needs_output=call.needs_output if matters else None,
        approve_by=now + seconds(wait) if gated and wait else None,
        key=key,
        key_space=tool.key_space if tool else "",
        child=isinstance(tool, AgentTool),
        handoff=tool.target if isinstance(tool, Handoff) else "",
        undoable=tool is not None and tool.undoable,
    )
    return action, error


def _masking_changes(tool: Tool, args: Json) -> bool:
    if not may_hold_secret(to_json(args)):
        return False
    return bool(reveal(map_text(args, mask), tool.secrets) != reveal(args, tool.secrets))


def not_run(action: Action, error: Error, now: float, attempt: int = 1) -> Observation:
    """Return the final Observation of a call that the engine closes without the tool."""
    return Observation(
        at=now,
        call_id=action.call_id,
        tool=action.tool,
        attempt=attempt,
        error=error,
        source="engine",
        happened=False,
    )
