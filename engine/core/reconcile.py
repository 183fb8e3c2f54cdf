"""What the answer of a `reconcile` function means for a write in doubt. Pure."""

from functools import partial
from itertools import takewhile

from backtrail.engine.core.settle import SETTLE
from backtrail.events import Json, Kind, Observation, Then
from backtrail.events.errors import make_error
from backtrail.events.values import storable
from backtrail.projections.run.call_lifecycle import OpenCall
from backtrail.tools.invoke import Outcome
from backtrail.tools.policy import Retry
from backtrail.tools.reconcile import CannotHappen, Happened, NotFound
from backtrail.tools.tool import Tool


def reconciled(
    tool: Tool, call: OpenCall, asked: Outcome, now: float, **measured: Json
) -> Observation:
    """Return the Observation for what `reconcile` answered, or for the error that it met."""
    answer, then = asked.output, SETTLE
    if isinstance(answer, bool):
        answer = Happened() if answer else NotFound()
    about = partial(
        Observation,
        at=now,
        call_id=call.action.call_id,
        tool=call.tool,
        attempt=call.attempt,
        source="reconcile",
        **measured,
    )
    if isinstance(answer, Happened):
        try:
            output = storable(answer.output)
        except ValueError as error:
            invalid = make_error("observation", "bad_output", "InvalidResult", str(error))
            return about(error=invalid, happened=True)
        if not (lacking := call.action.output_lacking(output)):
            return about(output="It took effect." if output is None else output)
        found = f"`reconcile` says that it took effect, but the code needs {lacking}."
    elif isinstance(answer, CannotHappen):
        voided = make_error(
            "tool", "unavailable", "CannotHappen", f"{call.tool} did not take effect."
        )
        cause = next(
            (o.error for o in reversed(call.observed) if o.source == "tool" and o.error), voided
        )
        earlier = sum(o.source == "reconcile" and o.happened is False for o in call.observed)
        if _retry(tool, cause.kind, Retry()).delay(earlier, None, "") is not None:
            return about(error=voided, happened=False, final=False, then=Then(do="retry"))
        if not call.action.undoes:
            return about(error=voided, happened=False)
        found = "It did not take effect, and its attempts are used up."
    elif asked.error:
        # A write is in doubt just when its service is flaky, so the question is retried too.
        found = f"`reconcile` failed: {asked.error.message}"
        in_a_row = takewhile(
            lambda o: o.then and o.then.do == "settle" and o.then.at, reversed(call.observed)
        )
        retry = _retry(tool, asked.error.kind, Retry(attempts=1))
        delay = retry.delay(len(list(in_a_row)), asked.retry_after, call.action.call_id)
        then = SETTLE if delay is None else Then(do="settle", at=now + delay)
    elif answer is None or isinstance(answer, NotFound):
        found = "`reconcile` found no trace of it, but it may still take effect."
    else:
        found = (
            f"`reconcile` returned a {type(answer).__name__}, "
            "not Happened(), NotFound() or CannotHappen()."
        )
    doubt = make_error("flow", "in_doubt", "Unsettled", f"{call.tool} is in doubt. {found}")
    return about(error=doubt, final=False, then=then)


def _retry(tool: Tool, kind: Kind, default: Retry) -> Retry:
    return next((r for r in tool.policies[kind].responses if isinstance(r, Retry)), default)
