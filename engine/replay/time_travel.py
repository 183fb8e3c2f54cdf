"""Time travel: a run as it stood when the model was asked for one of its steps."""

from dataclasses import asdict, dataclass, replace

from backtrail.engine.models.signed import is_first_release
from backtrail.engine.models.wording import as_sent
from backtrail.engine.replay.recording import Recording
from backtrail.errors import InvalidInput
from backtrail.events import Event, Json, RunEnded, Stopping, Thought
from backtrail.projections.prompt.messages import Prompt, prompt
from backtrail.projections.run.evolve import fold
from backtrail.projections.run.state import RunState


@dataclass(frozen=True)
class Moment:
    """A run's state before one step, and the prompt for that step."""

    step: int
    state: RunState
    prompt: Prompt

    def to_json(self) -> Json:
        """Return the state's own JSON, with `at` and `prompt` added."""
        messages = [
            vars(message)
            | {
                "calls": [call.model_dump(mode="json") for call in message.calls],
                "images": list(map(asdict, message.images)),
                "documents": list(map(asdict, message.documents)),
            }
            for message in self.prompt.messages
        ]
        tools = [tool.model_dump(mode="json") for tool in self.prompt.tools]
        shown = {"instructions": self.prompt.instructions, "tools": tools, "messages": messages}
        return self.state.to_json() | {"at": self.step, "prompt": shown}


def moment(recording: Recording, step: int) -> Moment:
    """Return the run as it stood when the model was asked for this step."""
    state = fold(recording.blank, before(recording, step))
    definition = recording.definitions[state.definition]
    shown = prompt(state, definition)
    if style := _wording(recording, step):
        shown = as_sent(shown, definition.output_schema, style)
    return Moment(step, state, shown)


def _wording(recording: Recording, step: int) -> str:
    """Return the style in which this step's prompt was worded, or else the one before."""
    last = None
    for event in recording.events:
        if isinstance(event, Thought):
            last = event
            if event.step == step:
                break
    if last is None:
        return ""
    return last.wording or ("native" if is_first_release(last.provider) else "")


def before(recording: Recording, step: int) -> list[Event]:
    """Return the events that the model's prompt for this step was made from.

    The step after the last is the run's final turn, or the one that it has yet to take.
    """
    last = len(recording.state.steps) + 1
    if not 1 <= step <= last:
        raise InvalidInput(
            f"Run {recording.id!r} has no step {step}. Choose from 1 to {last}, "
            f"where {last} is the turn after its last call."
        )
    events, cut = recording.events, None
    for index, event in enumerate(events):
        if isinstance(event, Thought):
            cut = index if event.step in (step, None) else None
            if event.step == step:
                break
        elif isinstance(event, RunEnded | Stopping):
            return list(events[:index]) if cut is None else _heard(recording, cut)
    return list(events) if cut is None else _heard(recording, cut)


def _heard(recording: Recording, cut: int) -> list[Event]:
    """Leave out the messages that came while the model was at work."""
    events, thought = recording.events[:cut], recording.events[cut]
    assert isinstance(thought, Thought)
    state = fold(recording.blank, events)
    unheard = set(map(id, state.unread[len(as_seen(state, thought).unread) :]))
    return [event for event in events if id(event) not in unheard]


def as_seen(state: RunState, thought: Thought) -> RunState:
    """Return the state without the messages that came too late for this reply's prompt."""
    if thought.heard is None or thought.heard == len(state.unread):
        return state
    return replace(state, unread=state.unread[: thought.heard])
