"""The commands that start or steer a run, defined once for Python, the CLI, HTTP and NATS.

HTTP routes and NATS subjects are made from `DECISIONS`. A new decision also needs an `Engine`
method and a CLI command, and tests/engine/runtime/test_command_models.py fails until it has them.
"""

from typing import Annotated, ClassVar

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, Strict

from backtrail import events
from backtrail.engine.log.protocol import digest
from backtrail.errors import InvalidInput
from backtrail.events import ExpectedCall, Json
from backtrail.events.attachments import message_fields
from backtrail.events.findings import Finding, FindingSource
from backtrail.events.values import storable
from backtrail.projections.run.state import RunState

_OF_A_FINDING = {"step", "call_id", "cause", "category", "quotation", "mode", "source"}


class Command(BaseModel):
    """A request about one run. Each interface has its own way to name the run."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class Submit(Command):
    """Start a run, and leave it to workers."""

    input: Json = None
    continues: str | None = None
    deadline: float | None = Field(default=None, description="Seconds from now.")
    data: Json = None
    metadata: dict[str, Json] | None = None
    tenant: str | None = Field(default=None, min_length=1, max_length=200)
    task: str | None = Field(default=None, min_length=1, max_length=1000)
    expected: list[ExpectedCall] | None = Field(default=None, strict=False)
    at: float | Annotated[AwareDatetime, Strict(False)] | None = Field(
        default=None, description="When to begin: a time, or seconds from now."
    )


class Decision(Command):
    """A command that appends one event to a run."""

    event_type: ClassVar[type[events.Decision]]
    by: str = ""

    def event(self, at: float) -> events.Decision:
        """Return the event that records this decision."""
        return self.event_type.model_validate({"at": at, **dict(self), **self._converted()})

    def _converted(self) -> dict[str, Json]:
        """Return the event's fields that are not plain copies of the command's."""
        return {}


class _Reasoned(Decision):
    reason: str = ""


class Approve(_Reasoned):
    """Let a call run with its recorded arguments."""

    event_type = events.Approved
    call_id: str
    decided: int | None = Field(
        default=None, ge=0, description="For a call that asks again: how many decisions it has had."
    )

    def refuse_if_asked_anew(self, run: RunState) -> None:
        """Refuse an approval that may be a repeat, meant for the call's earlier request."""
        call_id = self.call_id.rpartition("/")[2]
        call, taken = run.calls.get(call_id), [d for d in run.decisions if d.call_id == call_id]
        is_asking = call and call.phase == "approval" and not call.answer
        if call and is_asking and len(taken) > (self.decided or 0):
            why = call.observed[-1].then.detail if call.observed[-1].then else ""
            how = f' To approve that, add "decided": {len(taken)}.' * (self.decided is None)
            raise InvalidInput(
                "Yours was not recorded, since it had been decided. Approved by "
                f"{taken[-1].by or 'someone'}. The call now asks again. {why}{how}"
            ).advising(f"To approve that, add --decided {len(taken)}.")


class Reject(_Reasoned):
    """Refuse a call. The model is told the reason."""

    event_type = events.Rejected
    call_id: str


class Resolve(_Reasoned):
    """Settle a write in doubt. One that did not happen is tried again."""

    event_type = events.Resolved
    call_id: str
    happened: bool
    output: Json = None
    attempt: int | None = None

    def refuse_if_ambiguous(self, run: RunState) -> None:
        """Refuse a "did not happen" that may be a repeat, meant for an earlier attempt."""
        if self.happened or self.attempt is not None:
            return
        for wait in run.waiting:
            if wait.call_id == self.call_id and (wait.attempt or 0) > 1:
                raise InvalidInput(
                    f"Call {wait.call_id} of run {run.id!r} has been tried again. If attempt "
                    f'{wait.attempt} did not happen either, say so with "attempt": {wait.attempt}.'
                )

    def _converted(self) -> dict[str, Json]:
        if self.output is not None and not self.happened:
            raise InvalidInput("A write that did not happen has no output.")
        return {"output": storable(self.output)}


class Send(Decision):
    """Answer the run's question, or add a message to its next prompt."""

    event_type = events.Message
    text: str | list[Json] | dict[str, Json]
    call_id: str | None = None
    key: str = Field(default="", description="A second message with the same key is ignored.")

    def _converted(self) -> dict[str, Json]:
        key = self.key and digest(self.key)  # so that masking cannot change it
        return {"key": key, **message_fields(self.text)}


class Pause(_Reasoned):
    """Let the calls under way finish, and start no other."""

    event_type = events.Paused


class Resume(_Reasoned):
    """End a pause."""

    event_type = events.Resumed


class Cancel(_Reasoned):
    """End the run, once no write is under way or in doubt."""

    event_type = events.CancelRequested


class Correct(_Reasoned):
    """Replace a call's result in a paused run."""

    event_type = events.Corrected
    call_id: str
    output: Json

    def _converted(self) -> dict[str, Json]:
        return {"output": storable(self.output)}


class EditData(_Reasoned):
    """Set fields of the run's working data."""

    event_type = events.DataEdited
    changes: dict[str, Json]

    def _converted(self) -> dict[str, Json]:
        return {"data": storable(self.changes)}


class GiveVerdict(_Reasoned):
    """Say whether an ended run did its job, or passed the check called `name`.

    With a step, call, cause or mode it is also a finding, which says why the run failed.
    """

    event_type = events.Verdict
    passed: bool | None = Field(description="Null only from the judge, when it cannot tell.")
    name: str = ""
    step: int | None = Field(default=None, description="The first step that went wrong.")
    call_id: str | None = None
    cause: str = Field(default="", max_length=2000)
    category: str = Field(default="", max_length=100)
    quotation: str = Field(default="", max_length=2000)
    mode: str | None = Field(default=None, description="The existing mode that the run joins.")
    source: FindingSource = "person"

    def event(self, at: float) -> events.Decision:
        """Return a `Finding` if this says why the run failed or is the judge's, else a verdict."""
        said = self.model_dump(include=_OF_A_FINDING, exclude_defaults=True)
        if self.passed is None and self.source == "person":
            raise InvalidInput("Expected `passed` to be true or false; found none.")
        if not said:
            return super().event(at)
        if self.name or (self.passed and self.source == "person"):
            raise InvalidInput(
                f"Only a verdict that the whole run failed can have: {', '.join(said)}."
            )
        mode = {"signature": self.mode} if self.mode else None
        return Finding.model_validate({"at": at, **dict(self), "mode": mode})


DECISIONS: dict[str, type[Decision]] = {
    "approve": Approve,
    "reject": Reject,
    "resolve": Resolve,
    "send": Send,
    "pause": Pause,
    "resume": Resume,
    "cancel": Cancel,
    "correct": Correct,
    "edit_data": EditData,
    "verdict": GiveVerdict,
}
"""By the name of the `Engine` method, which is also the last part of the route and the subject."""
