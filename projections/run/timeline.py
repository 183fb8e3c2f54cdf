"""A run's events as labelled lines that a person can read from top to bottom."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from backtrail.events import (
    Action,
    Claimed,
    Compacted,
    Corrected,
    DataEdited,
    Decision,
    Error,
    Event,
    Exchange,
    Json,
    LateResult,
    Message,
    Notice,
    Observation,
    Resolved,
    RunEnded,
    RunStarted,
    Stopping,
    Suspended,
    Then,
    Thought,
    Verdict,
)
from backtrail.events.attachments import text_and_attachments
from backtrail.events.findings import Finding
from backtrail.events.values import as_text

Tone = Literal["plain", "action", "error", "person"]

_NEXT = {
    "retry": "will be tried again",
    "wait": "will be tried again after a wait",
    "refresh": "will be tried again with new credentials",
    "settle": "in doubt",
    "pause": "the run pauses",
    "fail": "the run fails",
}


class Entry(NamedTuple):
    """One line of the timeline."""

    at: float
    label: str
    text: str
    tone: Tone = "plain"
    step: int | None = None
    """Set on the entry that opens a step."""


def timeline(events: Iterable[Event], all_exchanges: bool = False) -> Iterator[Entry]:
    """Yield a run's entries. HTTP exchanges are listed for failed attempts, or for all."""
    held, version = False, ""
    for event in events:
        if isinstance(event, Claimed):
            if held:
                yield Entry(
                    event.at, "Recovered", "the worker was lost; another took over", "error"
                )
            if event.version != version:
                yield Entry(event.at, "Version", f"now {event.version!r}")
        elif entry := _entry(event):
            if isinstance(event, Observation) and (event.error or all_exchanges):
                yield from (_exchange(event.at, exchange) for exchange in event.exchanges)
            yield entry
        if isinstance(event, RunStarted | Claimed):
            version = event.version
        if isinstance(event, Claimed | Suspended):
            held = isinstance(event, Claimed)


def _entry(event: Event) -> Entry | None:
    at = event.at
    match event:
        case RunStarted() if event.input is not None:
            return Entry(at, "Input", text_and_attachments(event.input)[0], "person")
        case Thought(error=Error() as error):
            return Entry(at, "Thought", describe(error), "error")
        case Thought(step=None, then=None):
            said = [event.text, "" if event.answer is None else as_text(event.answer)]
            return Entry(at, "Answer", "\n".join(dict.fromkeys(filter(None, said))))
        case Thought():
            return Entry(at, "Thought", event.text, step=event.step)
        case Action():
            marks = [
                event.effect if event.effect != "read" else "",
                "needs approval" * event.needs_approval,
            ]
            return Entry(
                at,
                "Action",
                _noted(f"{event.call_id} {event.tool} {as_text(event.bound_args)}", marks),
                "action",
            )
        case Observation():
            return _observation(event)
        case LateResult():
            return Entry(at, "Late result", f"{event.call_id} {_result(event.output, event.error)}")
        case Notice(topic="instructions"):
            return Entry(at, "Instructions", event.text)
        case Notice() if event.topic != "child":
            return Entry(at, "Notice", event.text, "error")
        case Compacted():
            return Entry(at, "Compacted", f"the prompt now summarises up to step {event.steps}")
        case Stopping():
            return Entry(at, "Stopping", f"{event.status}; taking its writes back", "error")
        case Suspended() if event.waits:
            waits = (" ".join(filter(None, (w.reason, w.call_id))) for w in event.waits)
            return Entry(at, "Waiting", ", ".join(waits), "person")
        case RunEnded(error=Error() as error):
            return Entry(at, "Ended", f"{event.status}: {describe(error)}", "error")
        case RunEnded():
            return Entry(
                at, "Ended", event.status, "error" if event.status == "failed" else "plain"
            )
        case Decision():
            return _decision(event)
    return None


def _observation(seen: Observation) -> Entry:
    then = seen.then or Then(do="tell")
    if not (seen.final or seen.error):
        return Entry(seen.at, "Observation", f"{seen.call_id} {then.do} {then.detail}".strip())
    marks = [
        f"attempt {seen.attempt}" if seen.attempt > 1 else "",
        "" if seen.source in ("tool", "engine") else f"from {seen.source}",
        f"falls back to {then.tool}" if then.do == "fallback" else _NEXT.get(then.do, ""),
    ]
    text = f"{_noted(seen.call_id, marks)} {_result(seen.output, seen.error)}"
    return Entry(seen.at, "Observation", text, "error" if seen.error else "plain")


def _exchange(at: float, sent: Exchange) -> Entry:
    body = "" if sent.response_body is None else as_text(sent.response_body)
    return Entry(
        at, "HTTP", f"{sent.method} {sent.url} -> {sent.status or sent.error} {body}".strip()
    )


def _decision(event: Decision) -> Entry:
    label, what = event.type.split("_")[0].capitalize(), getattr(event, "call_id", None) or ""
    match event:
        case Message():
            label, what = event.role.capitalize(), f"{what} {event.text}"
        case Resolved():
            what += " happened" if event.happened else " did not happen"
        case Corrected():
            what += f" {as_text(event.output)}"
        case DataEdited():
            what = as_text(event.data)
        case Finding():
            grade = {True: "passed", False: "", None: "cannot tell"}[event.passed]
            said = f"step {event.step}" * bool(event.step), what, grade, event.category, event.cause
            what = " ".join(filter(None, said)) + " [a model's opinion]" * (event.source == "judge")
        case Verdict():
            what = f"{event.name} {'passed' if event.passed else 'failed'}"
    text = _noted(what.strip(), [event.by and f"by {event.by}", event.reason])
    return Entry(
        event.at,
        label,
        text,
        "error" if isinstance(event, Verdict) and not event.passed else "person",
    )


def _result(output: Json, error: Error | None) -> str:
    return describe(error) if error else as_text(output)


def describe(error: Error) -> str:
    """Word an error on one line."""
    name = "gave up" if error.is_giving_up else error.type if error.kind == "unknown" else ""
    if error.kind == "internal" and error.lacks_its_class:
        name = f"internal: {error.type}"
    return f"{name or error.kind}: {error.message}"


def _noted(text: str, marks: Iterable[str | None]) -> str:
    note = ", ".join(filter(None, marks))
    return f"{text} ({note})".strip() if note else text
