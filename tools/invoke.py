"""One attempt at a tool. Whatever the tool does, the result is an `Outcome`."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from types import CoroutineType
from typing import Any

from backtrail.events import Error, Exchange, Json, Layer
from backtrail.events.base import STOPPED_TO_ASK
from backtrail.events.errors import explain, make_error
from backtrail.events.values import storable
from backtrail.events.writes import write_outcome
from backtrail.tools.classify import classify
from backtrail.tools.classify.known_errors import CLASSES, meaning_of_status
from backtrail.tools.classify.tracebacks import log_if_bug
from backtrail.tools.context import ToolContext
from backtrail.tools.errors import ToolError
from backtrail.tools.execution.awaitable import ThreadCall
from backtrail.tools.execution.cancel_scopes import CancelScope
from backtrail.tools.execution.durations import seconds
from backtrail.tools.tool import Arguments, Tool
from backtrail.tools.waits import Ask, Sleep

_SAFE_METHODS = "GET", "HEAD", "OPTIONS"


@dataclass(slots=True)
class Outcome:
    """How one attempt ended: with an output, an error, or a request to wait."""

    output: Json = None
    error: Error | None = None
    happened: bool | None = None
    declined: bool = False
    """A write that fails is in doubt, unless this or `happened` says more."""
    retry_after: float | None = None
    wait: Ask | Sleep | None = None
    unfinished: Future[Any] | None = None
    """The thread of a sync tool that timed out, and may still give a result."""

    @property
    def in_doubt(self) -> bool:
        return self.error is not None and self.happened is None and not self.declined


async def invoke(tool: Tool, ctx: ToolContext, args: Arguments) -> Outcome:
    """Run the tool once, within its timeout, and return the outcome."""
    call: Awaitable[object] | None = None
    scope = CancelScope(seconds(tool.timeout))
    try:
        with scope:
            call = tool.run(ctx, args)
            return returned(tool, ctx, await call)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if scope.is_cancellation(error):
            raise
        if not scope.was_cut:
            return raised(tool, ctx, error)
    message = f"{tool.name} gave no result within {seconds(tool.timeout):g} s"
    late = make_error("tool", "timeout", "Timeout", message)
    if not isinstance(call, ThreadCall):
        return Outcome(error=late)
    if call.future.cancel():
        return Outcome(error=late, happened=False)  # it was still queued for a thread
    return Outcome(error=late, unfinished=call.future)


async def attempt_hook(call: Callable[[], Awaitable[object]], timeout: float) -> Outcome:
    """Call a user's hook or model. The outcome's output is whatever it returned."""
    scope = CancelScope(timeout)
    try:
        with scope:
            return Outcome(await call())
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if scope.is_cancellation(error):
            raise
        if not scope.was_cut:
            kind, name, message, status, retry_after, _ = classify(error)
            log_if_bug(error, kind)
            failure = make_error("flow", kind, name, message, status)
            return Outcome(error=failure, retry_after=retry_after)
    return Outcome(
        error=make_error("flow", "timeout", "Timeout", f"no answer within {timeout:g} s")
    )


async def guarded(call: Callable[[], Awaitable[object]], timeout: float) -> object:
    """Call a user's hook, and return its result or the Error that it met."""
    outcome = await attempt_hook(call, timeout)
    return outcome.error or outcome.output


def returned(tool: Tool, ctx: ToolContext, result: object) -> Outcome:
    """Return the outcome of a tool that gave `result`, once that is validated and checked."""
    if isinstance(result, (Ask, Sleep)):
        return Outcome(wait=result)
    if isinstance(result, CoroutineType):
        result.close()
        message = f"{tool.name} returned {result.__qualname__}() without `await`, so it never ran."
        return Outcome(error=make_error("tool", "internal", "NotAwaited", message))
    try:
        if tool.validate_result:
            result = tool.validate_result(result)
        output = storable(result)
    except Exception as error:
        message = f"{tool.name} ran, but its result is invalid: {explain(error, skip=1)}"
        invalid = make_error("observation", "bad_output", "InvalidResult", message)
        return Outcome(error=invalid, happened=True)
    if not tool.check:
        return Outcome(output)
    # A failed check keeps the output beside the error, as evidence.
    try:
        verdict = tool.check(result)
    except ToolError as error:
        outcome = raised(tool, ctx, error, "observation")
        outcome.output = output
        return outcome
    except Exception as error:
        message = f"{tool.name} ran, but checking its result raised {error!r}"
        return Outcome(
            output, make_error("observation", "bad_output", "InvalidResult", message), True
        )
    if verdict is None or verdict is True or _is_numpy_true(verdict):
        return Outcome(output)
    reason = verdict if verdict and isinstance(verdict, str) else "the result failed its check"
    return Outcome(output, make_error("observation", "check_failed", "ResultCheck", reason), True)


def _is_numpy_true(verdict: object) -> bool:
    kind = getattr(getattr(verdict, "dtype", None), "kind", None)
    return kind == "b" and getattr(verdict, "shape", None) == () and bool(verdict)


def raised(tool: Tool, ctx: ToolContext, error: BaseException, layer: Layer = "tool") -> Outcome:
    """Return the outcome of a tool that raised `error`, with whether its write happened."""
    kind, name, message, status, retry_after, end = classify(error)
    log_if_bug(error, kind)
    if layer == "observation" and end != "nothing_done":  # the tool gave a result, so it ran
        end = "result" if end in ("result", "tool_error") else "other"
    if name == STOPPED_TO_ASK:  # the call waits for a person, and its tool has not failed
        layer = "flow"
    atomic = tool.atomic or tool.effect == "read"
    write = write_outcome(end, atomic=atomic, accepted=any(map(_was_accepted, ctx.exchanges)))
    happened, declined = {"made": True, "not_made": False}.get(write), write == "declined"
    return Outcome(
        None, make_error(layer, kind, name, message, status), happened, declined, retry_after
    )


def _was_accepted(sent: Exchange) -> bool:
    """Whether a request could change something, and was not turned away."""
    if sent.method in _SAFE_METHODS:
        return False
    if sent.status is None:
        return "refused" not in CLASSES.get(f"httpx.{sent.error}", ())
    return not 300 <= sent.status < 600 or meaning_of_status(sent.status)[1] == "unanswered"
