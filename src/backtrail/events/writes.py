"""The table of writes: what became of a write, given how its attempt ended.

An exception tells of the last thing that a tool did, and nothing of what it did before. The
engine cannot see databases, queues or child processes, so it never infers that nothing happened.
Only the tool's author can say that, with `happened=False` or `atomic=True`.
"""

from typing import Literal, TypeAlias

WriteOutcome: TypeAlias = Literal["made", "not_made", "declined", "in_doubt"]
"""
made      It is never repeated, and it can be undone.
not_made  Its policy may retry or fall back, its key is free, and a redrive runs it.
declined  The model is told, and an error branch goes on. A repeat by key or redrive needs approval.
in_doubt  `reconcile`, a late result or a person settles it.
"""

AttemptEnd: TypeAlias = Literal["result", "nothing_done", "refusal", "tool_error", "other"]
"""
result        A result, even an invalid one, or `ToolError(happened=True)`.
nothing_done  No start at all, or `ToolError(happened=False)`.
refusal       A refused connection, a rate limit, or a 4xx other than 408 and 409.
tool_error    A `ToolError` that is not of a transient kind.
other         Any other exception or exit code, a timeout or a crash.
"""


def write_outcome(end: AttemptEnd, *, atomic: bool, accepted: bool) -> WriteOutcome:
    """Say what became of a write. `accepted`: `ctx.http` sent a change that was not refused."""
    if end == "result":
        return "made"
    if end == "nothing_done":
        return "not_made"
    if end == "other" or accepted:
        return "in_doubt"
    if atomic:
        return "not_made"
    return "declined" if end == "tool_error" else "in_doubt"
