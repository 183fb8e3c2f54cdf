"""Records a person's decision about a run, and says so if someone had taken it before."""

from collections.abc import Sequence

from fastapi import HTTPException
from pydantic import ValidationError

from backtrail import events
from backtrail.engine.runtime.commands import Approve, Decision, GiveVerdict, Reject, Resolve, Send
from backtrail.engine.runtime.loading import load
from backtrail.errors import InvalidInput
from backtrail.events.values import storable
from backtrail.observability.console.callers import Caller
from backtrail.observability.console.errors import problems_in_words
from backtrail.observability.console.permissions import check_tenant
from backtrail.observability.console.requests import Premise
from backtrail.observability.console.responses import Decided
from backtrail.observability.console.services import ConsoleServices
from backtrail.observability.console.shared_review import EditConflict
from backtrail.projections.run.state import RunState, child_id

_VERBS = {
    "approved": "Approved",
    "rejected": "Rejected",
    "message": "Answered",
    "paused": "Paused",
    "cancel_requested": "Cancelled",
    "finding": "Explained",
}


async def decide(
    console: ConsoleServices,
    caller: Caller,
    run_id: str,
    decision: Decision,
    premise: Premise,
) -> Decided:
    """Apply a decision. The engine takes one that already stands without recording it again."""
    engine, kind = console.engine, type(decision.event(0))
    about = decision.call_id if isinstance(decision, Approve | Reject | Resolve) else ""
    path, _, call_id = about.rpartition("/")
    owner = child_id(run_id, path) if path else run_id
    await check_tenant(console, caller, owner)
    if caller.tenant and isinstance(decision, GiveVerdict) and decision.mode is not None:
        raise HTTPException(403, "The team's modes cover all tenants. Give a cause instead.")

    def alike(found: Sequence[events.Event]) -> list[events.Decision]:
        return [
            event
            for event in found
            if isinstance(event, kind) and (not call_id or vars(event)["call_id"] == call_id)
        ]

    position = 0

    async def guard(run: RunState) -> None:
        """Runs inside the log's compare-and-set, so no process can decide in between."""
        nonlocal position
        position = run.events
        if premise.seen is not None:
            _refuse_if_overtaken((await engine.events(run_id))[premise.seen :])
        if isinstance(decision, Send) and decision.call_id not in (None, *run.questions):
            _refuse_if_answered(await engine.events(run_id), decision)
        if isinstance(decision, Send) and run.questions and not premise.answers:
            raise EditConflict(
                "Not sent: the run has asked a question, and would take this as the answer. "
                "Answer that on its card first."
            )

    if isinstance(decision, Resolve):
        run, _ = await load(engine.log, owner)
        decision = _with_checked_output(console, run, call_id, decision)
    reply = Decided.of(await engine.apply(run_id, decision, remote=True, guard=guard))
    if isinstance(decision, Send):  # two messages are never one decision
        return reply
    stored = await engine.events(owner)
    if not any(event.by == decision.by for event in alike(stored[position:])):
        earlier = alike(stored[:position])
        reply.already = in_words(earlier[-1]) if earlier else "The run was already stopping"
    return reply


def _refuse_if_overtaken(unseen: Sequence[events.Event]) -> None:
    """Whatever the name on it, since people share tokens."""
    if others := [event for event in unseen if isinstance(event, events.Decision)]:
        raise EditConflict(
            f"Not saved, since you had not seen this. {in_words(others[-1])}. "
            "Send yours again to replace it."
        )


def _refuse_if_answered(stored: Sequence[events.Event], answer: Send) -> None:
    for event in stored if not answer.key else ():  # a repeat with a key is ignored, not refused
        if isinstance(event, events.Message) and event.call_id == answer.call_id:
            raise InvalidInput(
                f"Yours was not recorded, since it had been decided. {in_words(event)}"
            )


def in_words(decision: events.Decision) -> str:
    """Say what was decided, by whom and why."""
    if isinstance(decision, events.Resolved):
        verb = "Resolved as " + ("happened" if decision.happened else "not happened")
    elif isinstance(decision, events.Verdict):
        verb = "Judged as " + ("passed" if decision.passed else "failed")
    else:
        verb = _VERBS.get(decision.type, "Decided")
    why = vars(decision).get("text") or vars(decision).get("cause") or decision.reason
    return f"{verb} by {decision.by or 'someone'}" + (f": {why}" if why else "")


def _with_checked_output(
    console: ConsoleServices, run: RunState, call_id: str, decision: Resolve
) -> Resolve:
    """Run the return type's own validators on a person's result. The engine has only its schema."""
    tool = console.tool_for(run, call_id)
    if decision.output is None or not (decision.happened and tool and tool.validate_result):
        return decision
    try:
        output = storable(tool.validate_result(decision.output))
    except Exception as error:  # a user's validator may raise anything
        why = (
            problems_in_words(error.errors(), "It") if isinstance(error, ValidationError) else error
        )
        raise InvalidInput(
            f"The result does not fit what {tool.name} returns, so nothing was recorded. {why}"
        ) from None
    return decision.model_copy(update={"output": output})
