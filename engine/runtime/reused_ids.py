"""Tells a repeated request for a run from a different request that reuses its id."""

from backtrail.engine.log.encode import encode
from backtrail.errors import InvalidInput
from backtrail.events import Json, RunStarted
from backtrail.projections.run.state import RunState


class IdTaken(InvalidInput):
    """The id names a run that was started for something else."""

    def __init__(self, run: RunState, difference: str) -> None:
        super().__init__(
            f"Run {run.id!r} already exists, and {difference}. "
            "Use another id for a new run, or resume this one by its id, with no input."
        )
        self.agent = run.agent


def refuse_if_different(
    run: RunState,
    agent: str,
    input: Json = None,
    continues: str | None = None,
    tenant: str | None = None,
) -> None:
    """Raise `IdTaken` unless this asks for `run`. With no input, only what is given must match."""
    is_named = tenant is not None or (input is not None and continues is None)
    if is_named and run.tenant != tenant:  # first, so that it tells nothing of another's run
        raise IdTaken(run, "is another tenant's")
    if run.agent != agent:
        raise IdTaken(run, f"belongs to the agent {run.agent!r}, not {agent!r}")
    if (input is not None or continues is not None) and run.continues != continues:
        raise IdTaken(run, f"has continues={run.continues!r}, not {continues!r}")
    if input is not None and not _same(_masked(run.input), _masked(input)):
        raise IdTaken(run, "has another input")


def _masked(input: Json) -> Json:
    """The input as it would be stored now. A secret may have been registered since it was."""
    return encode(RunStarted(at=0, agent="", input=input))[0].input


def _same(a: Json, b: Json) -> bool:
    """Equal as JSON, where true is not 1."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_same, a, b))
    return a == b and isinstance(a, bool) == isinstance(b, bool)
