"""The event that says where a run went wrong, in the word of a person or of the judge."""

from collections.abc import Iterable
from typing import Literal, TypeAlias, TypedDict

from backtrail.events.base import Event, Json
from backtrail.events.people import Decision
from backtrail.events.review import Anchor

FindingSource: TypeAlias = Literal["person", "judge"]
JUDGE_AGENT = "backtrail-judge"
"""The name of the judge's agent. Its runs are in none of the report's figures."""


class FindingFields(TypedDict, total=False):
    """What `Engine.verdict` takes to record a finding. `mode` is any name of a mode."""

    step: int | None
    call_id: str | None
    cause: str
    category: str
    quotation: str
    mode: str | None
    source: FindingSource


class Finding(Decision):
    """Says where and why an ended run went wrong. The latest from each source stands.

    `Engine.verdict` records one. A person's comes with a verdict that the run failed. The judge's
    is a model's opinion, and never changes an outcome:

        await engine.verdict(run, False, source="judge", by=model, step=3, call_id="c3-1",
                             category="ignored a rule", cause=sentence, quotation=words, mode=None)
        await engine.verdict(run, True, source="judge", by=model)  # a grade: it did its job
        await engine.verdict(run, None, source="judge", by=model)  # it cannot tell

    On a run with no outcome, `passed` is the judge's grade, which the report counts apart. The
    judge checks its quotation and its category itself. It runs as `JUDGE_AGENT`, which keeps its
    own runs out of the report, and skips the runs where `standing` has a finding of its own.
    """

    type: Literal["finding"] = "finding"
    source: FindingSource | Literal["expected", "twin"] = "person"
    """The last two are computed, and never in the log. A pinned test's fixture may hold one."""
    passed: bool | None = False
    """None if the judge cannot tell."""
    step: int | None = None
    """The first step that went wrong. The one after the last stands for the run's answer."""
    call_id: str | None = None
    tool: str = ""
    """The tool of that call, which is filled in from the run."""
    cause: str = ""
    category: str = ""
    quotation: str = ""
    mode: Anchor | None = None
    """The existing mode that the run joins. Without one, a person's findings are grouped by cause,
    and the judge's by category and tool."""
    wanted: dict[str, Json] | None = None
    """In a computed finding, the arguments with which `tool` should have been called."""
    twin: str | None = None
    """In a computed finding, the successful run that it was compared with."""

    @property
    def explains(self) -> bool:
        """Whether it says what went wrong or where, and is more than a grade."""
        said = self.step is not None, self.cause.strip(" "), self.category, self.mode
        return self.passed is False and any(said)


def standing(events: Iterable[Event]) -> dict[str, Finding]:
    """Return the latest finding of each source among a run's events."""
    return {event.source: event for event in events if isinstance(event, Finding)}
