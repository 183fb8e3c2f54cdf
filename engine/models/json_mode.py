"""Tool calls for models that have none: each reply is one JSON object that names an action."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from pydantic_core import from_json

from backtrail.engine.models import lenient
from backtrail.engine.models.reply import Call, Reply
from backtrail.events import Json, ToolSchema
from backtrail.events.values import as_text
from backtrail.projections.prompt.inputs import told_result
from backtrail.projections.prompt.messages import PromptMessage

_INSTRUCTIONS = """\
Reply with one JSON object and nothing else:
{"thought": "why you take this action", "tool_name": "...", "tool_params": {...}}
The tool's result comes in the next message. The tools, each with the JSON Schema of its params:"""


class JsonMode:
    """Turns a prompt into a request for a JSON action, and reads the reply."""

    def __init__(
        self, tools: Sequence[ToolSchema], output_schema: Json, withheld: Container[str]
    ) -> None:
        """`withheld` tools are described like the others, but left out of the schema."""
        self._withheld = withheld
        self._final = "final_answer"
        while any(tool.name == self._final for tool in tools):
            self._final += "_"
        answer, definitions = _hoisted(output_schema or {"type": "string"}, "answer.")
        final = ToolSchema(
            name=self._final,
            description="Give the user your answer, once you have it. This ends your work.",
            parameters=_object(answer=answer) | ({"$defs": definitions} if definitions else {}),
            effect="read",
        )
        self._actions = (*tools, final)

    def instructions(self, own: str) -> str:
        """Return the agent's instructions, followed by the protocol and the tools."""
        tools = [f"- {t.name}: {t.description} {as_text(t.parameters)}" for t in self._actions]
        return "\n".join([f"{own}\n", _INSTRUCTIONS, *tools]).strip()

    @cached_property
    def schema(self) -> Json:
        """A schema that ties each tool's name to its params, for servers that enforce it."""
        choices = []
        definitions: dict[str, Json] = {}
        for index, tool in enumerate(t for t in self._actions if t.name not in self._withheld):
            params, used = _hoisted(tool.parameters, f"tool{index}.")
            definitions |= used
            name = {"type": "string", "enum": [tool.name]}
            choices.append(_object(thought={"type": "string"}, tool_name=name, tool_params=params))
        return {"anyOf": choices} | ({"$defs": definitions} if definitions else {})

    def read(self, text: str) -> Reply:
        """Parse the model's action, or raise a ValueError whose message is meant for the model."""
        action = lenient.parse(text)
        if not (isinstance(action, dict) and isinstance(action.get("tool_name"), str)):
            raise ValueError("expected one object with thought, tool_name and tool_params")
        thought, params = as_text(action.get("thought") or ""), action.get("tool_params")
        if "tool_params" not in action and (stray := action.keys() - {"thought", "tool_name"}):
            raise ValueError(f"expected tool_params, but found {', '.join(sorted(stray))}")
        if action["tool_name"] != self._final:
            return Reply(thought, [Call(action["tool_name"], lenient.arguments(params))])
        given = lenient.arguments(params)
        answer = given.get("answer") if isinstance(given, dict) else None
        if answer in (None, ""):
            raise ValueError(f'the tool_params of {self._final} must be {{"answer": ...}}')
        return Reply(thought, answer=answer)

    def answer_stream(self, on_text: Callable[[str], None]) -> "_AnswerStream":
        return _AnswerStream(self._final, on_text)

    def messages(self, history: Iterable[PromptMessage]) -> Iterator[PromptMessage]:
        """Yield the history as JSON actions, one call at a time, as this mode would make them."""
        thought = ""
        for message in history:
            if message.role == "tool":
                yield _action(thought, message.calls[0].tool, message.calls[0].args)
                yield result_as_text(message)
                thought = ""
            elif message.calls:
                thought = message.text
            elif message.role == "assistant" and message.text and not message.is_error:
                answer = _action("", self._final, {"answer": message.text})
                yield answer.attach((*message.images, *message.documents))
            else:
                yield message


class _AnswerStream:
    """Passes on the text of a final answer as it grows inside the JSON."""

    def __init__(self, final: str, on_text: Callable[[str], None]) -> None:
        self._final, self._on_text = final, on_text
        self._text, self._parsed, self._sent = "", 0, ""

    def add(self, text: str) -> None:
        self._text += text
        if len(self._text) > self._parsed * 1.01:  # keeps the work linear in the reply's length
            self.flush(is_last=False)

    def flush(self, is_last: bool = True) -> None:
        self._parsed, answer = len(self._text), None
        with suppress(ValueError, LookupError, TypeError):
            start = self._text.index("{")
            action = from_json(self._text[start:], allow_partial="trailing-strings")
            answer = action["tool_params"]["answer"] if action["tool_name"] == self._final else None
        if isinstance(answer, dict | list):  # as JSON text, left open where it may yet grow
            answer = as_text(answer) if is_last else as_text(answer).rstrip('"]}')
        if isinstance(answer, str) and answer != self._sent and answer.startswith(self._sent):
            self._on_text(answer[len(self._sent) :])
            self._sent = answer


def result_as_text(result: PromptMessage) -> PromptMessage:
    """Return a tool's result as a user message, for a request that offers no tools."""
    text = f"{told_result(result.calls[0].tool)}\n{result.text}"
    return replace(result, role="user", text=text, calls=())


def _action(thought: str, tool: str, params: Json) -> PromptMessage:
    action = {"thought": thought, "tool_name": tool, "tool_params": params}
    return PromptMessage("assistant", as_text(action))


def _object(**properties: Json) -> dict[str, Json]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _hoisted(schema: dict[str, Json], prefix: str) -> tuple[Json, dict[str, Json]]:
    """A schema that can be nested in another, and the definitions that the outer one must hold."""
    itself = f"#/$defs/{prefix}self"
    targets = {"#": itself}
    definitions = schema.get("$defs", {}) | schema.get("definitions", {})
    for name in definitions:
        for section in ("$defs", "definitions"):
            targets[f"#/{section}/{name}"] = f"#/$defs/{prefix}{name}"

    def moved(value: Json) -> Json:
        if isinstance(value, list):
            return [moved(item) for item in value]
        if not isinstance(value, dict):
            return value
        return {
            key: targets.get(item, item) if key == "$ref" and isinstance(item, str) else moved(item)
            for key, item in value.items()
        }

    body = moved({k: v for k, v in schema.items() if k not in ("$defs", "definitions", "$schema")})
    hoisted = {prefix + name: moved(value) for name, value in definitions.items()}
    if itself in as_text([body, hoisted]):
        hoisted[f"{prefix}self"] = body
    return body, hoisted
