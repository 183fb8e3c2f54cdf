"""Plans how a failed task is finished for real, without its completed writes. Pure."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Literal

from backtrail.engine.agents.agent import Agent
from backtrail.engine.replay.recording import Recording
from backtrail.engine.replay.results import Result
from backtrail.engine.replay.writes import Writes, own_writes, writes_of
from backtrail.events import Action, Fork, RecordedWrite
from backtrail.projections.run.blame import failed
from backtrail.projections.run.call_keys import call_key
from backtrail.projections.run.state import RunState


class Redrive(Result):
    """The plan for finishing one failed run's task, and how far that has come."""

    run: str
    id: str
    """Of the new run. If that failed and was redriven in turn, of the latest."""
    plan: Literal["start", "exists", "blocked"]
    reason: str = ""
    step: int | None = None
    """The first step that is taken again."""
    writes: tuple[RecordedWrite, ...] = ()
    """Completed, and never repeated."""
    asks_before: tuple[str, ...] = ()
    """Tools whose other calls wait for approval."""
    unproven: tuple[str, ...] = ()
    """Those of them that only declined, perhaps before they wrote anything."""
    allowed: tuple[str, ...] = ()
    """Tools that, the user says, declined before they wrote anything."""
    status: str | None = None
    """Of the new run, once there is one."""
    held: tuple[Action, ...] = ()
    """Its calls that wait for approval."""

    def as_it_stands(self, run: RunState) -> "Redrive":
        calls = (
            call for call in run.calls.values() if call.phase == "approval" and not call.answer
        )
        status = "failed" if failed(run) else run.status
        return self.model_copy(update={"status": status, "held": tuple(c.action for c in calls)})

    def fork(self) -> Fork:
        assert self.step
        # A write without arguments answers no call, but still makes its tool wait for approval.
        completed = {write.tool for write in self.writes}
        to_approve = (
            RecordedWrite(tool=tool) for tool in self.asks_before if tool not in completed
        )
        return Fork(
            parent=self.run, step=self.step, redrive=True, writes=(*self.writes, *to_approve)
        )


def plan(
    recording: Recording, agent: Agent, forks: Sequence[Recording], allow: Collection[str]
) -> Redrive:
    """Plan a redrive. `forks` are the same task's, where a write may have been let through."""
    run, writes = recording.state, writes_of(recording.state, agent)
    # The id follows from the run's own, so the log itself refuses a second redrive.
    about = partial(Redrive, run=run.id, id=f"{run.id}.redrive", allowed=tuple(allow))
    fault = recording.fault
    if (reason := _obstacle(recording, agent, writes)) or not fault:
        return about(plan="blocked", reason=reason or "it did not fail")
    # Only a tool's failure says where things went wrong. What was undone has to be done again.
    step = min([fault.step if fault.origin == "tool" else 1, *(a.step for a in writes.undone)])
    completed = [write for _, write in writes.standing]
    to_approve = set[str]()
    met = {*map(call_key, writes.undone), *map(call_key, completed)}
    for write in run.fork.writes if run.fork else ():  # made by the run that this one redrove
        if write.args is None:
            to_approve.add(write.tool)
        elif call_key(write) not in met:
            completed.append(write)
    for fork in forks:
        own = own_writes(fork, agent)
        if own.in_doubt:
            return about(plan="blocked", reason=f"in its fork {fork.id!r}, {_doubt_reason(own)}")
        completed += [write for _, write in own.standing if write not in completed]
        to_approve |= {action.tool for action in own.declined}
        if fork.start.fork and not fork.state.ended:
            to_approve |= set(fork.start.fork.allow)
    to_approve |= {write.tool for write in completed}
    to_approve = _with_new_names(to_approve, recording, agent)
    raised = {action.tool for action in writes.declined}.difference(allow)
    unproven = _with_new_names(raised, recording, agent).difference(to_approve, allow)
    return about(
        plan="start",
        step=step,
        writes=tuple(completed),
        asks_before=tuple(sorted(to_approve | unproven)),
        unproven=tuple(sorted(unproven)),
    )


def _with_new_names(tools: set[str], recording: Recording, agent: Agent) -> set[str]:
    """Add the new write tools if one of `tools` is gone, as it may have been renamed."""
    if tools <= agent.by_name.keys():
        return tools
    known = {tool.name for each in recording.definitions.values() for tool in each.tools}
    return tools | ({tool.name for tool in agent.tools if tool.effect != "read"} - known)


def resuming(plan: Redrive, found: RunState) -> Redrive:
    """Return the plan for a redrive whose id is already taken by the run `found`."""
    blocked = partial(Redrive, run=plan.run, id=plan.id, plan="blocked")
    if not (found.fork and found.fork.redrive and found.fork.parent == plan.run):
        return blocked(reason=f"another run has the id {plan.id!r}")
    # An unproven tool that is not held was allowed when the redrive began.
    unheld = [t for t in plan.asks_before if not (found.fork.holds(t) or t in plan.unproven)]
    if unheld and not found.ended:
        return blocked(
            reason=f"{unheld[0]} was let through in a fork after {plan.id!r} began. "
            "Compare them, then cancel the redrive, or resume it with `backtrail run`"
        )
    return plan.as_it_stands(found).model_copy(update={"plan": "exists"})


def _doubt_reason(writes: Writes) -> str:
    action = writes.in_doubt[0]
    return f"the call {action.call_id} to {action.tool} is in doubt"


def _obstacle(recording: Recording, agent: Agent, writes: Writes) -> str:
    run = recording.state
    if run.imported:
        return "it was imported, so what it wrote is not known for certain"
    if run.agent != agent.name:
        return f"it belongs to the agent {run.agent!r}"
    if run.fork and not run.fork.redrive:
        return f"it is a fork. Redrive the run that it came from, {run.fork.parent!r}"
    if run.parent:
        return f"it is a sub-agent's. Redrive the run that called it, {run.parent.run_id!r}"
    if writes.in_doubt:
        return _doubt_reason(writes)
    return "" if run.ended else f"it is still {run.status}"
