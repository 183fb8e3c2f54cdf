"""Compensation: which writes a run takes back before it fails or is cancelled. Pure.

An undo is a write like any other, with an Intent. One that fails waits for a person.
"""

from backtrail.events import UNDO_STEP, Action, Observation
from backtrail.projections.run.state import RunState
from backtrail.tools.tool import undo_name


def undo_actions(state: RunState, now: float) -> list[Action]:
    """Return the calls that undo the run's writes, newest first. A fork undoes only its own."""
    made = [
        (action, result)
        for step in state.steps[state.fork.step - 1 if state.fork else 0 :]
        for action in step.actions
        if action.undoable
        and (result := state.true_result(step, action.call_id))
        and _was_made_here(result)
    ]
    return [
        Action(
            at=now,
            call_id=f"undo-{action.call_id}",
            step=UNDO_STEP,
            tool=undo_name(result.tool),
            args={"args": action.bound_args, "result": result.output},
            effect="write",
            undoes=action.call_id,
        )
        for action, result in reversed(made)
    ]


def _was_made_here(result: Observation) -> bool:
    return result.write_outcome == "made" and result.source not in ("key", "record")
