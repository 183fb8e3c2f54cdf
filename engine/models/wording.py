"""All that a model is told, worked out from a prompt. Pure: requests and `show --at` both use it.

In the result no message is blank, and the user speaks first, last and between any two replies.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from backtrail.engine.models.json_mode import JsonMode, result_as_text
from backtrail.events import Json
from backtrail.events.values import as_text
from backtrail.projections.prompt.inputs import told_call
from backtrail.projections.prompt.messages import Prompt, PromptMessage
from backtrail.projections.prompt.results import READ_RESULT

Style: TypeAlias = Literal["native", "fixed_tools", "json"]
"""`fixed_tools` and `json` list every tool of the run at every turn, since a change to the list
would void the provider's cache and the model's thinking. `native` lists those now on offer."""

_CONTINUE = PromptMessage("user", "Continue.")
_CONTRACT = "Your final answer must be JSON that fits this JSON Schema, with no other text:"


class Wording:
    """The instructions and tools that are sent in one style, and its way to word messages."""

    def __init__(self, prompt: Prompt, output_schema: Json, style: str) -> None:
        self.instructions, self.tools = prompt.instructions, prompt.tools
        if style != "native" and (prompt.tools or len(prompt.withheld) > 1):
            every = *prompt.tools, *prompt.withheld
            self.tools = tuple(sorted(every, key=lambda t: (t.name == READ_RESULT.name, t.name)))
        withheld = {tool.name for tool in prompt.withheld}
        self.json = JsonMode(self.tools, output_schema, withheld) if style == "json" else None
        if self.json:
            self.instructions, self.tools = self.json.instructions(prompt.instructions), ()
        elif output_schema is not None:
            # Not as a response format, which keeps many models from calling tools.
            contract = f"{_CONTRACT}\n{as_text(output_schema)}"
            self.instructions = f"{prompt.instructions}\n\n{contract}".strip()

    def messages(
        self, messages: Sequence[PromptMessage], is_first: bool = True, is_last: bool = True
    ) -> list[PromptMessage]:
        """Word a stretch of the history, which must not part a call from its result."""
        worded: Iterable[PromptMessage] = messages
        if self.json:
            worded = self.json.messages(messages)
        elif not self.tools:  # some servers then refuse calls in the history
            worded = map(_narrated, messages)
        said: list[PromptMessage] = []
        for message in _plain(worded):
            if said and said[-1].role == message.role == "assistant":
                said.append(_CONTINUE)  # as the model was told before its second reply
            said.append(message)
        if is_first and (not said or said[0].role == "assistant"):
            said.insert(0, PromptMessage("user", "Begin."))
        if is_last and said and said[-1].role == "assistant":
            said.append(_CONTINUE)
        return said


def as_sent(prompt: Prompt, output_schema: Json, style: str) -> Prompt:
    """Return the prompt as a provider words it in this style."""
    wording = Wording(prompt, output_schema, style)
    return Prompt(wording.instructions, wording.tools, tuple(wording.messages(prompt.messages)))


def is_blank(message: PromptMessage) -> bool:
    """Return whether a message holds nothing, and so is left out."""
    return not (message.calls or message.text.strip() or message.images or message.documents)


def _plain(messages: Iterable[PromptMessage]) -> Iterator[PromptMessage]:
    for message in messages:
        if is_blank(message):
            continue
        if message.role == "system":
            yield replace(message, role="user", text=f"[System] {message.text}")
        elif message.role == "tool" and not message.text.strip():
            yield replace(message, text="(empty)")
        elif message.role == "assistant" and (message.images or message.documents):
            yield replace(message, images=(), documents=())  # only the user's turn can hold them
            yield replace(message, role="user", text="[Attached to your last message]")
        else:
            yield message


def _narrated(message: PromptMessage) -> PromptMessage:
    if message.role == "tool":
        return result_as_text(message)
    if not message.calls:
        return message
    calls = [told_call(call.tool, call.args) for call in message.calls]
    return PromptMessage("assistant", "\n".join([message.text, *calls]).strip())
