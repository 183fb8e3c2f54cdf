"""Compares two runs step by step."""

from collections.abc import Container, Iterator
from difflib import SequenceMatcher
from itertools import zip_longest

from pydantic import computed_field

from backtrail.engine.replay.differences import changed, diff
from backtrail.engine.replay.recording import Recording
from backtrail.engine.replay.results import Aspect, Divergence, Result
from backtrail.events import Action, Effect, Intent, Json, Thought, Usage
from backtrail.events.values import as_text
from backtrail.projections.findings.effects import Declared, declared_effect, guessed_effect
from backtrail.projections.run.blame import failed
from backtrail.projections.run.call_keys import step_key
from backtrail.projections.run.state import RunState, Step


class Write(Result):
    """A call that may have changed something, and what became of it."""

    step: int
    tool: str
    args: Json
    outcome: str
    guessed: bool = False
    """Only its name, which is not a read's, says that it writes."""


class Side(Result):
    """The summary of one of two compared runs."""

    id: str
    agent: str
    version: str
    status: str
    outcome: str
    """`failed` also for a run that ended well and then failed a check."""
    output: Json
    error: str
    steps: int
    writes: list[Write]
    """Every call that is not a read, as declared or, in an imported run, by its name."""
    usage: Usage
    cost: float | None
    """None where it is unknown."""


class Row(Result):
    """One step of each run, aligned, and how the two differ."""

    a: int | None
    b: int | None
    """The step's number in each run that has it."""
    a_calls: str
    b_calls: str
    differs: Aspect | None
    diff: str


class Comparison(Result):
    """Two runs side by side."""

    a: Side
    b: Side
    rows: list[Row]
    divergence: Divergence | None
    """The first. In its diff, `-` is the first run and `+` the second."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def same(self) -> bool:
        return self.divergence is None


def compare(a: Recording, b: Recording, declared: Declared | None = None) -> Comparison:
    """Align the steps of two runs, and find their first difference.

    `declared` is what the user has said of which tools write, which imported runs do not record.
    """
    rows = [_row(*pair) for pair in _aligned(a.state, b.state)]
    left, right = (_side(run, declared or {}) for run in (a, b))
    first = next(_divergences(a, b, rows, (left, right)), None)
    return Comparison(a=left, b=right, rows=rows, divergence=first)


def _aligned(a: RunState, b: RunState) -> Iterator[tuple[Step | None, Step | None]]:
    left, right = (list(map(step_key, run.steps)) for run in (a, b))
    for _, a_from, a_to, b_from, b_to in SequenceMatcher(None, left, right).get_opcodes():
        yield from zip_longest(a.steps[a_from:a_to], b.steps[b_from:b_to])


def _row(a: Step | None, b: Step | None) -> Row:
    aspects: dict[Aspect, list[Json]] = {
        "prompt": [_heard(a), _heard(b)] if a and b else [None, None],
        "decision": [step and [action.tool for action in step.actions] for step in (a, b)],
        "arguments": [step and _calls(step) for step in (a, b)],
        "result": [step and _results(step) for step in (a, b)],
    }
    aspect = next((aspect for aspect, (was, now) in aspects.items() if was != now), None)
    a_calls, b_calls = (
        "; ".join(f"{each.tool} {as_text(each.args)}" for each in step.actions) if step else ""
        for step in (a, b)
    )
    shown = aspects["arguments" if aspect == "decision" else aspect] if aspect else None
    return Row(
        a=a.number if a else None,
        b=b.number if b else None,
        a_calls=a_calls,
        b_calls=b_calls,
        differs=aspect,
        diff=diff(*shown) if shown else "",
    )


def _divergences(
    a: Recording, b: Recording, rows: list[Row], sides: tuple[Side, Side]
) -> Iterator[Divergence]:
    runs = a.state, b.state
    yield from changed(1, "prompt", "the inputs differ", *(run.input for run in runs))
    for row in rows:
        if row.differs:
            what = {"prompt": "messages", "decision": "calls", "result": "results"}
            summary = f"the {what.get(row.differs, row.differs)} differ"
            step = row.a or row.b or 1
            yield Divergence(step=step, aspect=row.differs, summary=summary, diff=row.diff)
    endings = (side.model_dump(include={"outcome", "output", "error"}) for side in sides)
    yield from changed(len(a.state.steps) + 1, "decision", "the outcomes differ", *endings)


def _calls(step: Step) -> list[Json]:
    return [{"call": action.tool, "arguments": action.args} for action in step.actions]


def _heard(step: Step) -> list[str]:
    return [remark.text for remark in step.before if remark.type == "message"]


def _results(step: Step) -> list[Json]:
    return [
        {"result of": seen.tool}
        | ({"error": seen.error.message} if seen.error else {"output": seen.output})
        for seen in step.observations
    ]


def _side(recording: Recording, declared: Declared) -> Side:
    run = recording.state
    begun = {event.call_id for event in recording.events if type(event) is Intent}
    is_priced = any(type(e) is Thought and e.cost is not None for e in recording.events)
    return Side(
        id=run.id,
        agent=run.agent,
        version=run.version,
        status=run.status,
        outcome="failed" if failed(run) else run.status,
        output=run.output,
        error=f"{run.error.kind}: {run.error.message}" if run.error else "",
        steps=len(run.steps),
        writes=[
            Write(
                step=step.number,
                tool=action.tool,
                args=action.bound_args,
                outcome=what_became_of(action, run, begun),
                guessed=run.imported and not effect,
            )
            for step in run.steps
            for action in step.actions
            for effect in [action.effect or _imported_effect(run, action, declared)]
            if (effect or (run.imported and guessed_effect(action.tool))) != "read"
        ],
        usage=run.usage,
        cost=None if run.imported and not is_priced else run.cost,
    )


def _imported_effect(run: RunState, action: Action, declared: Declared) -> Effect | None:
    return declared_effect(declared, run.agent, action.tool) if run.imported else None


def what_became_of(action: Action, run: RunState, begun: Container[str]) -> str:
    """Say what became of a write in one of a run's steps. `begun` has the calls with an intent."""
    if (seen := run.true_result(run.step(action.step), action.call_id)) is None:
        phase = run.calls[action.call_id].phase
        return {"approval": "held", "in_doubt": "in doubt"}.get(phase, "no result")
    if seen.error and seen.error.layer == "flow" and seen.write_outcome == "not_made":
        return "not run"  # it was rejected, skipped or stopped
    if seen.write_outcome != "made":
        return "in doubt" if seen.write_outcome == "in_doubt" else "failed"
    if seen.source in ("stand_in", "acknowledgement"):
        return "not run"
    undos = [undo for undo in run.undo.actions if undo.undoes == action.call_id] if run.undo else []
    results = [run.step(undo.step).result(undo.call_id) for undo in undos]
    if any(result and result.write_outcome == "made" for result in results):
        return "undone"
    if run.fork and action.step == run.fork.step and action.call_id not in begun:
        return "edited" if seen.source == "person" else "from the record"
    kept = run.fork is not None and action.step < run.fork.step
    return "from the record" if kept or seen.source in ("record", "key") else "made"
