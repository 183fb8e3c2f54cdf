"""What a model is shown: a provider-neutral view of a run.

Every call is followed by its result, whatever the log holds, so the prompt is always valid.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from backtrail.events import (
    Action,
    Compacted,
    Definition,
    Json,
    Message,
    Notice,
    Summary,
    ToolSchema,
)
from backtrail.events.attachments import Attachment, Document, text_and_attachments
from backtrail.events.values import Image, as_text
from backtrail.projections.prompt.incremental import Carried
from backtrail.projections.prompt.inputs import input_messages
from backtrail.projections.prompt.results import READ_RESULT, shorten, shown_result
from backtrail.projections.prompt.working_data import data_notice, whole_data
from backtrail.projections.run.state import Remark, RunState, Step

_BYTES_PER_TOKEN = 3  # on the safe side for prose, and about right for JSON and Chinese
_MESSAGE_TOKENS, _IMAGE_TOKENS, _PDF_TOKENS = 4, 1600, 3000


@dataclass(frozen=True)
class PromptMessage:
    """One message of a prompt, in no provider's format."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str
    calls: tuple[Action, ...] = ()
    """An assistant's calls, or the one that a tool message answers."""
    is_error: bool = False
    provider: Json = None
    images: tuple[Image, ...] = ()
    shortened: bool = False
    documents: tuple[Document, ...] = ()

    def attach(self, attachments: Sequence[Attachment]) -> "PromptMessage":
        """Return the message with these pictures and documents."""
        if not attachments:
            return self
        images = tuple(each for each in attachments if isinstance(each, Image))
        documents = tuple(each for each in attachments if isinstance(each, Document))
        return replace(self, images=images, documents=documents)

    @property
    def tokens(self) -> int:
        calls = self.calls if self.role == "assistant" else ()
        texts = self.text, *(call.tool + as_text(call.args) for call in calls)
        attached = _IMAGE_TOKENS * len(self.images)
        for each in self.documents:
            attached += tokens(each.base64) * 3 // 4 if each.is_text else _PDF_TOKENS
        return sum(tokens(text) + _MESSAGE_TOKENS for text in texts) + attached


@dataclass(frozen=True)
class Prompt:
    """Everything that a model is sent for one turn."""

    instructions: str
    tools: tuple[ToolSchema, ...]
    messages: tuple[PromptMessage, ...]
    withheld: tuple[ToolSchema, ...] = ()
    """Tools that other turns of the run may offer, but this one does not."""

    @property
    def tokens(self) -> int:
        """An estimate, the same for every provider."""
        schemas = sum(tokens(tool.model_dump_json()) for tool in self.tools)
        return (
            tokens(self.instructions) + schemas + sum(message.tokens for message in self.messages)
        )


@dataclass(frozen=True)
class Block:
    """A part of the history that compaction keeps or summarises as a whole."""

    run: int
    """The run's place in its conversation."""
    steps: int
    """How many of that run's steps come before the block."""
    definition: Definition
    input: Json = None
    remarks: tuple[Remark, ...] = ()
    step: Step | None = None
    data: str = ""
    """What is told of the working data before the step."""

    @property
    def tokens(self) -> int:
        return sum(message.tokens for message in self.messages)

    @cached_property
    def messages(self) -> list[PromptMessage]:
        messages = _input(self.input, self.definition) + _told(self.data)
        for remark in self.remarks:
            messages += _remark(remark, _message_chars(self.definition))
        if not (step := self.step):
            return messages
        messages.append(
            PromptMessage("assistant", step.thought, step.actions, provider=step.reply.provider)
        )
        limit = result_chars(self.definition, len(step.actions))
        results = {seen.call_id: seen for seen in step.observations}
        for action in step.actions:
            result = results.get(action.call_id)
            text, found, cut = shown_result(action, result, limit, f"{self.run}:{action.call_id}")
            failed = result is None or result.error is not None
            message = PromptMessage("tool", text, (action,), failed, shortened=cut)
            messages.append(message.attach(found))
        return messages


@dataclass(frozen=True)
class _Prefix:
    """The start of a prompt. Until the next compaction it only grows."""

    tokens: int
    """With those of the instructions and tools."""
    messages: tuple[PromptMessage, ...] = ()
    shortened: bool = False

    def plus(self, messages: Iterable[PromptMessage]) -> "_Prefix":
        new = tuple(messages)
        return _Prefix(
            self.tokens + sum(message.tokens for message in new),
            self.messages + new,
            self.shortened or any(message.shortened for message in new),
        )


_after_steps, _after_runs = Carried[_Prefix](), Carried[_Prefix]()


def prompt(state: RunState, definition: Definition) -> Prompt:
    """Build the prompt for a run's next model call."""
    start = _prefix(state, definition)
    tools = [tool for tool in definition.tools if tool.name not in state.withdrawn]
    withheld = [tool for tool in definition.tools if tool.name in state.withdrawn]
    if all(tool.name != READ_RESULT.name for tool in definition.tools):
        (tools if start.shortened or latest_compaction(state) else withheld).append(READ_RESULT)
    messages = start.messages + _suffix(state, definition)
    instructions = state.instructions or definition.instructions
    return Prompt(instructions, tuple(tools), messages, tuple(withheld))


def most_tokens(state: RunState, definition: Definition) -> int:
    """Estimate the size of the prompt if every tool is on offer."""
    suffix = sum(message.tokens for message in _suffix(state, definition))
    return _prefix(state, definition).tokens + suffix + tokens(state.instructions)


def fixed_tokens(state: RunState, definition: Definition) -> int:
    """Estimate the size of the part of the prompt that no compaction can shrink."""
    messages = (*_input(state.input, definition), *_told(whole_data(state.data)))
    start = _empty_prefix(definition).plus(messages)
    return start.tokens + tokens(state.instructions) + _MESSAGE_TOKENS


def blocks(state: RunState, definition: Definition) -> Iterator[Block]:
    """Yield the history since the last compaction. The final block holds the latest remarks."""
    first_run, first_step = _compacted_up_to(latest_compaction(state))
    for index, run in enumerate((*state.earlier[first_run:], state), first_run):
        yield from _run_blocks(run, index, first_step if index == first_run else 0, definition)


def _run_blocks(run: RunState, index: int, skipped: int, definition: Definition) -> Iterator[Block]:
    opening = None if skipped else run.input
    for step in run.steps[skipped:]:
        yield _block(run, index, step, skipped, definition, opening)
        opening = None
    yield _block(run, index, None, skipped, definition, opening)


def _block(
    run: RunState,
    index: int,
    step: Step | None,
    skipped: int,
    definition: Definition,
    opening: Json = None,
) -> Block:
    """Return a step's block, or with no step the last one. `skipped` steps are summarised."""
    steps, remarks = (
        (step.number - 1, step.before) if step else (len(run.steps), _last_remarks(run))
    )
    data = data_notice(run, steps, whole=steps == skipped)
    return Block(index, steps, definition, opening, remarks, step, data)


def _own_skipped(state: RunState) -> int:
    compacted = state.compacted
    return compacted.steps if compacted and compacted.runs == len(state.earlier) else 0


def _prefix(state: RunState, definition: Definition) -> _Prefix:
    """The prompt up to the results of the run's last step."""
    own, compacted = len(state.earlier), latest_compaction(state)
    basis = definition, compacted, state.input, state.earlier, state.uncorrected
    if kept := _after_steps.take(state.steps, basis):
        done, start = kept
    else:
        task = _input(state.input, definition)
        if compacted and compacted.runs == own and compacted.steps:
            # The task at hand is never summarised.
            done, start = (
                compacted.steps,
                _empty_prefix(definition).plus([*task, *_summary(compacted)]),
            )
        else:
            done, start = 0, _conversation(state.earlier, compacted, definition).plus(task)
    new = (_block(state, own, s, _own_skipped(state), definition) for s in state.steps[done:])
    start = start.plus(message for block in new for message in block.messages)
    _after_steps.keep(state.steps, basis, start)
    return start


def _conversation(
    runs: Sequence[RunState], compacted: Compacted | None, definition: Definition
) -> _Prefix:
    basis, (first_run, first_step) = (definition, compacted), _compacted_up_to(compacted)
    kept = _after_runs.take(runs, basis)
    done, start = kept or (first_run, _empty_prefix(definition).plus(_summary(compacted)))
    start = start.plus(
        message
        for index, run in enumerate(runs[done:], done)
        for block in _run_blocks(run, index, first_step if index == first_run else 0, definition)
        for message in block.messages
    )
    _after_runs.keep(runs, basis, start)
    return start


def _suffix(state: RunState, definition: Definition) -> tuple[PromptMessage, ...]:
    if not (state.said or state.unread or state.data_history or state.undo):
        return ()
    return tuple(_block(state, len(state.earlier), None, _own_skipped(state), definition).messages)


def _empty_prefix(definition: Definition) -> _Prefix:
    return _Prefix(Prompt(definition.instructions, (*definition.tools, READ_RESULT), ()).tokens)


def _compacted_up_to(compacted: Compacted | None) -> tuple[int, int]:
    return (compacted.runs, compacted.steps) if compacted else (0, 0)


def _summary(compacted: Compacted | None) -> list[PromptMessage]:
    return [PromptMessage("user", summary_text(compacted.summary))] if compacted else []


def latest_compaction(state: RunState) -> Compacted | None:
    """Return the last compaction in a run or its conversation, if any."""
    return state.compacted or next(
        filter(None, (r.compacted for r in reversed(state.earlier))), None
    )


def tokens(text: str) -> int:
    """Estimate the tokens in a text from its length in UTF-8."""
    return -(-(len(text) if text.isascii() else len(text.encode())) // _BYTES_PER_TOKEN)


def result_chars(definition: Definition, calls: int = 1) -> int:
    """Return how many characters of each result are shown, in a step with this many calls."""
    return min(definition.result_chars, max(_message_chars(definition) // calls, 200))


def summary_text(summary: Summary) -> str:
    """Word a compaction's summary for the model."""
    counts = ", ".join(f"{tool} x{count}" for tool, count in summary.calls.items())
    parts = {
        "Task": summary.task,
        "Calls made": [counts],
        "Changes made, not to be repeated (the latest)": summary.writes,
        "Done (the latest)": summary.done,
        "To do": [summary.to_do],
        "Key values": [f"{k} = {v}" if v else k for k, v in summary.key_values.items()],
        "Anomalies": summary.anomalies,
    }
    sections = ("\n".join((f"{title}:", *lines)) for title, lines in parts.items() if any(lines))
    return "\n".join(("[System notice] Earlier steps are summarised here.", *sections))


def _message_chars(definition: Definition) -> int:
    """Characters for one message: a sixth of the budget in English, and half of it in Chinese."""
    return definition.prompt_tokens // 2 if definition.prompt_tokens else 2**62


def _input(value: Json, definition: Definition) -> list[PromptMessage]:
    return [
        PromptMessage(role, shorten(text, _message_chars(definition))).attach(attachments)
        for role, text, attachments in input_messages(value)
    ]


def _remark(remark: Remark, limit: int) -> Iterator[PromptMessage]:
    if isinstance(remark, Message):
        text, attachments = text_and_attachments(remark.content)
        yield PromptMessage(remark.role, shorten(text, limit)).attach(attachments)
    elif isinstance(remark, Notice):
        yield PromptMessage("user", f"[System notice] {remark.text}")
    else:
        text = shorten(remark.text if remark.answer is None else as_text(remark.answer), limit)
        if not remark.error:
            yield PromptMessage("assistant", text, provider=remark.provider)
        elif text:
            yield PromptMessage("assistant", text, is_error=True)
        if remark.error and remark.then and remark.error.kind == "bad_output":
            why = shorten(remark.error.message, min(limit, 2000))
            yield PromptMessage("user", f"[System notice] {why}\nReply again, and put that right.")


def _last_remarks(run: RunState) -> tuple[Remark, ...]:
    remarks = *run.said, *run.unread
    if not (run.undo and run.ended):
        return remarks
    calls = ", ".join(f"{a.tool} {shorten(as_text(a.args['args']), 200)}" for a in run.undo.actions)
    text = f"That run {run.status}, and took its changes back: {calls}"
    return *remarks, Notice(at=0, topic="undo", text=text)


def _told(notice: str) -> list[PromptMessage]:
    return [PromptMessage("user", notice)] if notice else []
