"""What a replay finds."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

from pydantic import computed_field

from backtrail.events import Json
from backtrail.events.base import Record
from backtrail.projections.run.blame import Fault

Aspect: TypeAlias = Literal[
    "prompt", "model", "schema", "decision", "arguments", "result", "check", "offline"
]
"""`offline`: the current code needed something that the record does not hold."""
Finding: TypeAlias = Literal["present", "untested", "unverified", "step_fixed", "fixed"]

INSTRUCTIONS_CHANGED = "the instructions changed"
USE_EVAL = "Only a live model can tell what that does: try it with `backtrail eval`."
# These hold on every interface. A replay's text for the terminal adds the commands.
ONLY_AN_EVAL = (
    "The model's replies came from the record, so no fix to the prompt or the model can pass "
    "here. Only an eval can prove one."
)
MODEL_NOT_RUN = "The model function's replies came from the record. You can choose to run it too."
TOOL_NOT_RUN = "To test its current code, choose it as a tool to run."
_FOR_THE_MODEL = "prompt", "model", "schema"

FINDINGS: dict[Finding, str] = {
    "present": "the fault is still there",
    "untested": "the failing code was not run",
    "unverified": "behaviour changed, fix unverified",
    "step_fixed": "step fixed, outcome unverified",
    "fixed": "fixed",
}


class Result(Record):
    """The base of all that the debugger returns."""

    def to_json(self) -> Json:
        """Return the result as `--json` prints it."""
        return self.model_dump(mode="json")


class Divergence(Result):
    """One difference between a record and the current code, or between two runs."""

    step: int
    """The turn after the last step counts as one more."""
    aspect: Aspect
    summary: str
    """Free of the run's own values, so that runs can be grouped by it."""
    diff: str = ""
    """A unified diff: `-` is what was recorded, `+` is what happens now."""

    def __str__(self) -> str:
        return f"Step {self.step}, {self.aspect}: {self.summary}\n{self.diff}".rstrip()


class Replay(Result):
    """The result of replaying one run."""

    run: str
    steps: int
    """How many steps were replayed."""
    divergences: tuple[Divergence, ...] = ()
    """In order. A replay goes on past a changed prompt or schema, and stops at any other."""
    fault: Fault | None = None
    finding: Finding | None = None
    """What became of the fault."""
    reason: str = ""
    notes: tuple[str, ...] = ()
    setup_compared: bool = True
    """False if the agent's code chooses instructions or models, so that a change goes unseen."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> Literal["same", "diverged", "step_fixed", "fixed"]:
        if self.finding == "fixed" or self.finding == "step_fixed":
            return self.finding
        return "diverged" if self.divergences else "same"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        if self.status == "same" and not self.setup_compared:
            return "same steps, but instructions and models set in code were not compared"
        return FINDINGS[self.finding] if self.finding and self.cured else self.status

    @computed_field  # type: ignore[prop-decorator]
    @property
    def divergence(self) -> Divergence | None:
        """The first divergence, if there is one."""
        return self.divergences[0] if self.divergences else None

    @property
    def cured(self) -> bool:
        """Whether the step that failed now passes."""
        return self.finding in ("step_fixed", "fixed")

    @property
    def holds(self) -> bool:
        """Whether nothing has changed, other than a fault being cured."""
        if self.cured:
            return not any(each.aspect in _FOR_THE_MODEL for each in self.divergences)
        return not self.divergences

    def __str__(self) -> str:
        lines = [f"Run {self.run}: {self.summary}", *map(str, self.divergences)]
        if self.fault and self.finding:
            lines.append(f"It had failed at step {self.fault.step}: {self.fault.message}")
            lines.append(f"Now: {FINDINGS[self.finding]}. {self.reason}".rstrip())
        return "\n".join([*lines, *self.notes, *self._command_advice()])

    def _command_advice(self) -> Iterator[str]:
        if any(each.aspect in _FOR_THE_MODEL for each in self.divergences):
            yield USE_EVAL
        elif ONLY_AN_EVAL in self.reason:
            yield "To run an eval, use `backtrail eval`."
        if TOOL_NOT_RUN in self.reason:
            yield "To run a tool, add --tool NAME (`tools` in Python)."
        if MODEL_NOT_RUN in self.notes:
            yield "To run the model, add --run-model (`model` in Python)."
