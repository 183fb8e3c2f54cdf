"""What every wrapped agent is told and answers, in no framework's format."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from types import NoneType
from typing import Any, NoReturn, TypeAlias, Union, get_origin

from pydantic import PydanticUserError, TypeAdapter

from backtrail.engine.flows.coroutine import Coroutine
from backtrail.events import Definition, Json
from backtrail.events.values import Image, as_text
from backtrail.projections.prompt.messages import PromptMessage, prompt
from backtrail.projections.run.chain import Chain
from backtrail.projections.run.state import RunState

Parts: TypeAlias = Sequence[str | Image]

OWN_CODE = "code:"
"""Begins the id of a call that runs a node or a hook, which no model has asked for."""
_WHOLE = Definition.model_construct(result_chars=2**62)


async def converse(flow: Coroutine, respond: Callable[[Json], Awaitable[object]]) -> NoReturn:
    """Respond to the run's input, and then to whatever people have sent meanwhile."""
    answer = await respond(flow.run.input)
    while True:
        while not flow.messages:
            await flow.answer(answer)
        sent, flow.messages = flow.messages, []
        answer = await respond("\n\n".join(sent))


def parts_of(input: Json) -> Parts:
    """Return a run's input as the text and images of one message."""
    items = input if isinstance(input, list) else [input]
    if not any(map(Image.stored_as, items)):
        return [] if input is None else [as_text(input)]
    return [Image.stored_as(item) or as_text(item) for item in items]


def data_url(image: Image) -> str:
    """Return an image as a URL that holds it."""
    return f"data:{image.media_type};base64,{image.base64}"


def earlier_messages(run: RunState) -> Iterator[PromptMessage]:
    """Yield the conversation that a run continues, without the calls that no model asked for."""
    if not run.earlier:
        return
    # A framework's model is not told of working data, which may hold fields of the context.
    earlier = tuple(replace(each, data=None, data_history=Chain()) for each in run.earlier)
    for message in prompt(RunState(run.id, earlier=earlier), _WHOLE).messages:
        calls = tuple(call for call in message.calls if _is_the_models(call.provider_id))
        if calls or (message.text and message.role != "tool"):
            yield replace(message, calls=calls)


def _is_the_models(call_id: str) -> bool:
    return bool(call_id) and not call_id.startswith(OWN_CODE)


def output_type(types: Sequence[Any]) -> Any:
    """Return the type of an agent's answers, or None if some are made by functions or markers."""
    if not types or not all(isinstance(each, type) or get_origin(each) for each in types):
        return None
    either: Any = Union[tuple(types)]  # noqa: UP007
    with suppress(PydanticUserError):
        TypeAdapter(either).json_schema()
        return None if either in (str, NoneType) else either
    return None
