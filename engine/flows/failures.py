"""Turns errors into what the log holds, and back into exceptions that a flow can catch."""

import builtins
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NoReturn

from backtrail.engine.flows.record import Note
from backtrail.engine.models.protocol import BadReply
from backtrail.engine.models.reply import Reply
from backtrail.events import Error, Json, Layer, Observation
from backtrail.events.errors import make_error
from backtrail.events.values import storable
from backtrail.tools.classify import ClassifiedError, Failure, classify
from backtrail.tools.classify.tracebacks import log_if_bug
from backtrail.tools.errors import ToolError

_NODE = "_backtrail_node"


class CallFailed(ToolError):
    """Raised in a flow by a call that has failed for good, after its tool's retries.

    It is also an instance of the class that the tool raised, so `except KeyError` works.
    """

    error: Error
    """As the log holds it. `error.type` is `Rejected` if a person refused the call."""

    def __str__(self) -> str:
        return self.error.message

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"The log does not keep the `{name}` of a {type(self).__name__}. "
            "Use its `kind`, `status` or text, or let the tool return what the flow needs."
        )


class ModelFailed(Exception):
    """Raised by work, from a model's error, so that the engine may ask again."""


class Unusable(ClassifiedError):
    """Raised by work for a model's reply that cannot be used, and was paid for all the same."""

    def __init__(self, reply: BadReply) -> None:
        error = reply.error
        failure = error.kind, error.type, error.message, error.status, reply.retry_after
        super().__init__(Failure(*failure))
        self.reply = reply

    @property
    def paid(self) -> Reply:
        """What the request cost."""
        return Reply(model=self.reply.model, usage=self.reply.usage, cost=self.reply.cost)


def call_failed(seen: Observation) -> CallFailed:
    """Return the exception for a call's final error."""
    assert seen.error
    from_tool = seen.source != "engine"
    return _rebuilt(seen.error, seen.error.type if from_tool else "", {"happened": seen.happened})


def error_note(error: Exception, layer: Layer) -> Note:
    """Return what a note keeps of an exception: its Error, and its plain attributes."""
    plain = str | int | float | bool | None
    kept = {k: v for k, v in vars(error).items() if isinstance(v, plain) and k[0] != "_"}
    return {"error": as_error(error, layer).model_dump(), "attributes": storable(kept)}


def noted_error(note: Note) -> CallFailed:
    """Return the exception of work that failed before the run was resumed."""
    error = Error(**note["error"])
    return _rebuilt(error, error.type, note["attributes"])


def as_error(error: BaseException, layer: Layer = "flow") -> Error:
    """Return the Error that an exception ends a run with. A failed call's stays its own."""
    for link in causes(error):
        if isinstance(link, CallFailed):
            return link.error
    kind, name, message, status, _, _ = classify(error)
    if node := vars(error).get(_NODE):
        message = f"in the node {node}: {message}"
    return make_error(layer, kind, name, message, status)


def raised_in(node: str, error: Exception) -> None:
    """Mark an exception, so that its Error names the graph's node that it came from."""
    vars(error).setdefault(_NODE, node)


def crashed(error: BaseException) -> Error:
    """Return the Error of a flow that raised, and log the traceback of what looks like a bug."""
    if not any(isinstance(link, CallFailed) for link in causes(error)):
        log_if_bug(error, classify(error).kind)
    return as_error(error)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an exception and those that it was raised from or that it groups."""
    pending, seen = [error], set()
    for link in pending:
        if link is not None and id(link) not in seen:
            seen.add(id(link))
            yield link
            pending += [link.__cause__, *getattr(link, "exceptions", ())]


def _rebuilt(error: Error, class_name: str, attributes: Mapping[str, Json]) -> CallFailed:
    """No `__init__` runs, since the log does not hold its arguments."""
    originals: Any = tuple(_classes_named(class_name))
    kind = _class_for(class_name, originals)
    failed = kind.__new__(kind)
    failed.args = (error.message,)
    common = {"kind": error.kind, "status": error.status, "retry_after": None, "happened": None}
    vars(failed).update({**common, "message": error.message, **attributes, "error": error})
    return failed


def _classes_named(name: str) -> Iterator[type[Exception]]:
    """Only classes that are loaded already: the log never decides what is imported."""
    if name in ("", "ToolError", "Exception", "StopIteration", "StopAsyncIteration"):
        return
    known = getattr(builtins, name, None)
    if isinstance(known, type) and issubclass(known, Exception):
        yield known
        return
    classes: list[type[Exception]] = [Exception]
    for each in classes:
        classes += [sub for sub in each.__subclasses__() if sub is not CallFailed]
    yield from (c for c in dict.fromkeys(classes) if c.__name__ == name and _is_original(c))


def _is_original(kind: type) -> bool:
    return not issubclass(kind, CallFailed)


@lru_cache(maxsize=256)
def _class_for(name: str, originals: tuple[Any, ...]) -> type[CallFailed]:
    with suppress(TypeError):  # some classes are final, or cannot be made without arguments
        if originals:
            kind: type[CallFailed] = type(name, (CallFailed, *originals), {})
            kind.__new__(kind)
            return kind
    return CallFailed
