"""Replays one run, and judges whether a failed run's fault is fixed.

"Fixed" is said only when the current code has been followed to a good end. When the failing step
passes and the record ends there, the step is fixed and the outcome unverified.
"""

from collections.abc import Container

from backtrail.engine.replay.continuation import continue_past_divergence
from backtrail.engine.replay.current_code import CurrentCode, has_function_model, runnable
from backtrail.engine.replay.findings import avoids_mistake, repeats_mistake
from backtrail.engine.replay.flows import flow_session, hides_setup, reuses_replies
from backtrail.engine.replay.offline import offline
from backtrail.engine.replay.recording import Recording
from backtrail.engine.replay.rerun import Rerun
from backtrail.engine.replay.results import ONLY_AN_EVAL, TOOL_NOT_RUN, Finding, Replay
from backtrail.errors import InvalidInput
from backtrail.events import DEGRADED_SOURCES, Error, Observation
from backtrail.projections.run.blame import Fault, failed_attempts
from backtrail.projections.run.call_keys import call_key
from backtrail.projections.run.state import RunState, child_id

_BAD_REQUEST_KINDS = "not_found", "invalid_input", "business_rule"
"""Errors that are about the call, so that asking for another can cure them."""
_OFFLINE = (
    "A replay is offline, and only requests made through ctx.http are on record. "
    "To run the code for real, fork the run; if that goes well, pin the fork."
)


async def replay(recording: Recording, code: CurrentCode, calls: Container[str] = ()) -> Replay:
    """Replay a recording offline. `calls` are ids of calls to run, besides `code`'s tools."""
    if reason := why_not_replayable(recording, code.agent.name):
        raise InvalidInput(f"Run {recording.id!r} cannot be replayed: {reason}.")
    code = code.in_fork(recording.start.fork)
    with offline() as ban:  # checks, rules and validators are the user's code too
        async with flow_session(code.agent, recording):
            rerun = await Rerun(recording, code, calls).go()
            fault = recording.fault
            finding, reason = await _finding(rerun, fault) if fault else (None, "")
    last = [rerun.departure.divergence] if rerun.departure else []
    notes = [
        f"What version {version!r} of the agent did was taken from the record, not compared."
        for version in sorted({version for version, _ in rerun.other_versions})
    ]
    notes += [f"A check or rule was stopped, because it {what}." for what in ban.refusals[:1]]
    return Replay(
        run=recording.id,
        steps=len(rerun.state.steps),
        divergences=(*rerun.changes.values(), *last),
        fault=fault,
        finding=finding,
        reason=reason,
        notes=tuple(notes),
        setup_compared=not hides_setup(code.agent, recording),
    )


async def retest(recording: Recording, code: CurrentCode) -> Replay:
    """Replay a failed run, and run the code that may hold its fault, as far as that is harmless.

    That is the failing call if it is a read, the model if it is a plain function, and then the
    reads that used `ctx.http`, since one of them may have misled the run without any error.
    """
    run = recording.state
    if not (fault := recording.fault):
        return await replay(recording, code)
    reads = _reads(run, code)
    calls = _failed_alike(recording, fault) & reads
    result = await _with_model(recording, code, fault, calls)
    suspects = {seen.call_id for step in run.steps for seen in step.observations if seen.exchanges}
    if fault.origin == "model":  # a model function may crash on a result that is not there
        suspects |= {o.call_id for step in run.steps[-1:] for o in step.observations if o.error}
    upstream = (suspects & reads) - calls
    if result.cured or not upstream:
        return result
    wider = await _with_model(recording, code, fault, calls | upstream)
    return wider if wider.cured else result


async def _with_model(
    recording: Recording, code: CurrentCode, fault: Fault, calls: set[str]
) -> Replay:
    """Replay with the recorded replies, and then with the model function if that says more."""
    first = await replay(recording, code, calls)
    if code.model or not has_function_model(code.agent):
        return first
    if fault.origin == "tool" and first.cured:
        return first
    second = await replay(recording, CurrentCode(code.agent, code.tools, model=True), calls)
    if second.divergences and second.divergences[-1].aspect == "offline":
        return first  # such as a function that calls a provider
    # A tool that still fails is not excused by a model that merely goes another way.
    return second if second.cured or fault.origin != "tool" else first


def why_not_replayable(recording: Recording, agent: str) -> str:
    """Return why the agent of this name cannot replay the run, or an empty string."""
    if recording.start.imported:
        return "it was imported, so no code here made it. It can be shown, compared and forked"
    if recording.start.agent != agent:
        return f"it belongs to the agent {recording.start.agent!r}, not {agent!r}"
    return ""


def _failed_alike(recording: Recording, fault: Fault) -> set[str]:
    """Return the ids of the fault's call, and of those in its step that failed the same way."""
    if not ((was := _failed_attempt(recording, fault)) and was.error):
        return set()
    way = was.tool, was.error.kind, was.error.type
    return {fault.call_id} | {
        seen.call_id
        for seen in recording.state.step(fault.step).observations
        if seen.error and (seen.tool, seen.error.kind, seen.error.type) == way
    }


def _reads(run: RunState, code: CurrentCode) -> set[str]:
    """Return the ids of the calls that can run, and are reads in both versions of the code."""
    tools = runnable(code.agent)
    names = {
        n for n, t in tools.items() if t.effect == "read" and t.fallbacks.keys() <= tools.keys()
    }
    actions = (action for step in run.steps for action in step.actions)
    return {a.call_id for a in actions if a.effect == "read" and a.tool in names}


async def _finding(rerun: Rerun, fault: Fault) -> tuple[Finding, str]:
    if not rerun.departure:
        return _unchanged(rerun, fault)
    divergence = rerun.departure.divergence
    if divergence.aspect == "offline":
        return "untested", _OFFLINE
    continued = await continue_past_divergence(rerun)
    state = continued.state
    if fault.is_finding and not continued.fault:
        return _of_finding(fault, rerun.recording.state, state)
    # A result that changed just before the model's failed turn has been put to that turn.
    leads_to_fault = fault.origin == "model" and divergence.aspect == "result"
    passes = divergence.step + leads_to_fault >= fault.step and _passes(rerun, fault, state)
    if again := continued.fault:
        beside = again.origin == fault.origin == "tool" and again.step == fault.step
        if passes and beside and again.tool != fault.tool:
            return "step_fixed", f"Another call of that step still fails the run: {again.message}"
        return _present_or_untested(
            rerun, fault, f"The run fails at step {again.step}: {again.message}"
        )
    judged = {verdict.name for verdict in state.verdicts}
    missing = [v for v in rerun.recording.state.verdicts if not (v.passed or v.name in judged)]
    if state.status == "completed" and not missing:
        return "fixed", "The run now completes on the recorded results."
    if passes:
        return "step_fixed", "The record ends there. To see the outcome, fork the run."
    if error := _still_failing(rerun, fault, state):
        return _present_or_untested(rerun, fault, f"{fault.tool} fails: {error.message:.500}")
    return "unverified", "The record does not say how this ends. To find out, fork the run."


def _of_finding(fault: Fault, recorded: RunState, state: RunState) -> tuple[Finding, str]:
    """Say what became of a finding. It names only the first mistake, so it is never `fixed`."""
    if avoids_mistake(fault, recorded, state):
        return "step_fixed", "That mistake is gone. To see the outcome, fork the run."
    if repeats_mistake(fault, recorded, state):
        return "present", ""
    return "unverified", "The record does not say how this ends. To find out, fork the run."


def _unchanged(rerun: Rerun, fault: Fault) -> tuple[Finding, str]:
    seen = _failed_attempt(rerun.recording, fault)
    by_the_tool = seen is not None and seen.seconds is not None
    agent, error = rerun.code.agent, rerun.recording.state.error
    is_bug = fault.origin == "model" and error is not None and error.kind == "internal"
    in_flow = reuses_replies(agent, rerun.recording) and not is_bug
    if by_the_tool or (rerun.code.model and not in_flow):
        return _present_or_untested(rerun, fault, "")
    # A flow's code has run with today's schemas, so a change to those leaves nothing open.
    if any(each.aspect != "schema" or not in_flow for each in rerun.changes.values()):
        return "unverified", "The recorded replies are those of the old prompt and model."
    is_live = in_flow or not has_function_model(agent)
    return _present_or_untested(rerun, fault, ONLY_AN_EVAL if is_live else "")


def _present_or_untested(rerun: Rerun, fault: Fault, reason: str) -> tuple[Finding, str]:
    """Report the fault as present, unless its failure was only read from the record."""
    seen = _failed_attempt(rerun.recording, fault)
    if seen and seen.spent:
        child = child_id(rerun.recording.id, fault.call_id)
        return "untested", f"The fault is in the sub-agent's run. Replay or pin that: {child}"
    if not seen or seen.seconds is None or rerun.runs(seen):
        return "present", reason
    if seen.tool not in runnable(rerun.code.agent):
        return "untested", f"{seen.tool} is no @tool function, so only a fork can run it."
    return "untested", f"{seen.tool} was answered from the record. {TOOL_NOT_RUN}"


def _passes(rerun: Rerun, fault: Fault, state: RunState) -> bool:
    """Return whether the step that failed went well, in a run that has left the record."""
    assert rerun.departure
    recorded = rerun.recording.state
    if fault.origin == "tool":
        was, found = _failed_attempt(rerun.recording, fault), state.find(fault.call_id)
        assert was
        assert was.error
        if found and (now := found[0].result(fault.call_id)):
            same_tool = found[1].tool == fault.tool and now.source not in DEGRADED_SOURCES
            return same_tool and not _still_failing(rerun, fault, state)
        if was.error.layer == "thought":  # it had been refused
            return fault.call_id in state.calls and not state.calls[fault.call_id].observed
        return was.error.kind in _BAD_REQUEST_KINDS and _asks_for_new_call(rerun, state)
    if state.ended or fault.origin == "verdict" or fault.is_finding:
        return False  # whoever judged the old answer has not seen the new one
    at_the_end = rerun.departure.divergence.step > len(recorded.steps)
    limit_lifted = at_the_end and recorded.error is not None and recorded.error.kind == "limit"
    return limit_lifted or _asks_for_new_call(rerun, state)


def _still_failing(rerun: Rerun, fault: Fault, state: RunState) -> Error | None:
    """Return the current error of the fault's call, or of one like it that was run too."""
    recorded = rerun.recording.state
    for call_id in sorted(_failed_alike(rerun.recording, fault)):
        was = recorded.step(fault.step).result(call_id)
        found = state.find(call_id)
        now = found and found[0].result(call_id)
        if (call := state.calls.get(call_id)) and call.phase == "in_doubt":
            now = call.observed[-1]
        if was and now and now.error and (call_id == fault.call_id or rerun.runs(was)):
            return now.error
    return None


def _asks_for_new_call(rerun: Rerun, state: RunState) -> bool:
    """Return whether the model function now asks for a call that the run never made."""
    made = {call_key(action) for step in rerun.recording.state.steps for action in step.actions}
    return rerun.code.model and any(call_key(c.action) not in made for c in state.calls.values())


def _failed_attempt(recording: Recording, fault: Fault) -> Observation | None:
    """Return the last failed attempt of the fault's call, which a fallback may have followed."""
    if fault.is_finding:
        return None  # what is wrong is that the call was made, however it went
    attempts = {seen.call_id: seen for _, seen, _ in failed_attempts(recording.events)}
    return attempts.get(fault.call_id)
