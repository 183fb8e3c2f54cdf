"""What a model is shown: a provider-neutral view of a run.

Every call is followed by its result, whatever the log holds, so the prompt is always valid.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from backtrail.events import (
    TRANSIENT_KINDS,
    Action,
    Definition,
    Json,
    Message,
    Notice,
    Observation,
    ToolSchema,
)
from backtrail.events.values import as_text
from backtrail.projections.state import Remark, RunState


@dataclass(frozen=True)
class PromptMessage:
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    calls: tuple[Action, ...] = ()
    """An assistant's calls, or the one that a tool message answers."""
    is_error: bool = False
    provider: Json = None


@dataclass(frozen=True)
class Prompt:
    instructions: str
    tools: tuple[ToolSchema, ...]
    messages: tuple[PromptMessage, ...]


def prompt(state: RunState, definition: Definition) -> Prompt:
    messages = (m for run in (*state.earlier, state) for m in _messages(run, definition))
    tools = tuple(tool for tool in definition.tools if tool.name not in state.withdrawn)
    return Prompt(definition.instructions, tools, tuple(messages))


def _messages(run: RunState, definition: Definition) -> Iterator[PromptMessage]:
    if run.input is not None:
        yield PromptMessage("user", as_text(run.input))
    for step in run.steps:
        yield from _remarks(step.before)
        yield PromptMessage("assistant", step.thought, step.actions, provider=step.reply.provider)
        results = {seen.call_id: seen for seen in step.observations}
        for action in step.actions:
            if result := results.get(action.call_id):
                text = result_text(action, result, definition.result_chars)
                yield PromptMessage("tool", text, (action,), is_error=result.error is not None)
            else:
                yield PromptMessage("tool", "No result was recorded.", (action,), is_error=True)
    yield from _remarks((*run.said, *run.unread))


def _remarks(remarks: tuple[Remark, ...]) -> Iterator[PromptMessage]:
    for remark in remarks:
        if isinstance(remark, Message):
            yield PromptMessage(remark.role, remark.text)
        elif isinstance(remark, Notice):
            yield PromptMessage("user", f"[System notice] {remark.text}")
        elif remark.answer is not None or not remark.error:
            text = remark.text if remark.answer is None else as_text(remark.answer)
            yield PromptMessage("assistant", text, provider=remark.provider)


def result_text(action: Action, result: Observation, limit: int) -> str:
    if (error := result.error) is None:
        text = shorten(as_text(result.output), limit)
        if result.source == "fallback":
            return f"[{action.tool} failed. This is from its fallback, {result.tool}.]\n{text}"
        if result.source == "last_good":
            return (
                f"[{action.tool} failed. This is its last good result, and may be stale.]\n{text}"
            )
        if result.source == "key":
            return f"[This was done before, and was not repeated. Its result was:]\n{text}"
        return text
    if action.effect is None and error.layer == "tool":
        return shorten(error.message, limit)  # imported: the words that the model saw then
    if result.happened and action.effect != "read":
        advice = "The action did take effect. Do not repeat it."
    elif error.kind in TRANSIENT_KINDS:
        advice = "Trying again later may help."
    else:
        advice = "Trying the same call again will not help."
    return f"Error ({error.kind}): {shorten(error.message, limit)}\n{advice}"


def shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    head, tail = limit * 3 // 4, limit // 4
    notice = f"[Shortened: {len(text) - head - tail:,} of {len(text):,} characters left out here.]"
    return f"{text[:head]}\n{notice}\n{text[len(text) - tail :]}"
