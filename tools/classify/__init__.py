"""Maps an exception, with its causes, to an error kind and to how the attempt ended.

The kind comes from the outermost exception in the chain that has a known meaning. The attempt
counts as refused only if every one is a refusal. `events.writes` says what follows for a write.
"""

import errno
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from subprocess import CalledProcessError
from typing import NamedTuple, TypeAlias, TypeVar

from backtrail.events import TRANSIENT_KINDS, Kind
from backtrail.events.writes import AttemptEnd
from backtrail.tools.classify import known_errors as known
from backtrail.tools.classify.http_replies import reply_of
from backtrail.tools.classify.known_errors import Request
from backtrail.tools.classify.messages import message_of, text_of
from backtrail.tools.errors import ToolError

_MAX_WRAPPING = 20
_BY_CAUTION: tuple[Request, ...] = ("refused", "failed", "unanswered")
_UNREACHABLE = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH)


class Failure(NamedTuple):
    """A classified exception: its kind, its message, and how the attempt ended."""

    kind: Kind
    type: str
    message: str
    status: int | None = None
    """The HTTP status or exit code."""
    retry_after: float | None = None
    end: AttemptEnd = "other"


class _Meaning(NamedTuple):
    """What one exception in a chain means by itself."""

    kind: Kind
    request: Request
    status: int | None = None
    retry_after: float | None = None


class ClassifiedError(Exception):
    """Stands for an exception that was classified in another process."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


Classifier: TypeAlias = Callable[[BaseException], ToolError | None]
_C = TypeVar("_C", bound=Classifier)
_classifiers: list[Classifier] = []


def register_classifier(classifier: _C) -> _C:
    """Add a function that returns the ToolError that an exception amounts to, or None.

    It sees each link of a chain, before earlier classifiers and the built-in rules do. It knows
    only the request that failed, so its `happened=False` counts as a refusal.
    """
    _classifiers.insert(0, classifier)
    return classifier


def classify(error: BaseException) -> Failure:
    """Return the Failure that an exception amounts to. This never raises."""
    if isinstance(error, ClassifiedError):
        return error.failure
    try:
        return _classify_chain(error)
    except Exception:  # an exception's attributes are foreign code
        return Failure("unknown", type(error).__name__, text_of(error))


def as_not_started(error: BaseException) -> ToolError:
    """Return the same error, with the assurance that the tool has changed nothing."""
    kind, _, message, status, retry_after, _ = classify(error)
    return ToolError(message, kind, status=status, retry_after=retry_after, happened=False)


def _classify_chain(error: BaseException) -> Failure:
    chain = list(_links(error))
    meanings = [(link, meaning) for link in chain if (meaning := _meaning_of(link))]
    kinds: list[tuple[BaseException, Kind]]
    kinds = [(link, meaning.kind) for link, meaning in meanings if meaning.kind != "unknown"]
    kinds += [(link, kind) for link in chain if (kind := _vague_kind(link))]
    first = next(link for link in chain if not isinstance(link, BaseExceptionGroup))
    source, kind = kinds[0] if kinds else (first, "unknown")
    request = _most_cautious(
        _request(link) for link in chain if link is error or not _stayed_in_transport(link)
    )
    return Failure(
        kind,
        type(error).__name__,
        message_of(error, source),
        next((found.status for _, found in meanings if found.status is not None), None),
        next((found.retry_after for _, found in meanings if found.retry_after is not None), None),
        _end(error, request),
    )


def _end(error: BaseException, request: Request) -> AttemptEnd:
    if isinstance(error.__cause__, ClassifiedError):
        return error.__cause__.failure.end  # the other process saw the whole chain
    tool_error = _as_tool_error(error)
    if tool_error and tool_error.happened:
        return "result"
    if isinstance(error, ToolError) and error.happened is False:
        return "nothing_done"
    if request == "unanswered":
        return "other"
    if tool_error:
        is_transient = _meaning_of_tool_error(tool_error).kind in TRANSIENT_KINDS
        return "refusal" if is_transient else "tool_error"
    return "refusal" if request == "refused" else "other"


def _links(error: BaseException) -> Iterator[BaseException]:
    """Yield the whole chain, even a context that `from None` hides: it still happened."""
    pending, seen = [error], set()
    while pending:
        link = pending.pop()
        if id(link) not in seen:
            seen.add(id(link))
            yield link
            if link.__context__ is not None:
                pending.append(link.__context__)
            pending += reversed(_wrapped(link))


def _wrapped(error: BaseException) -> list[BaseException]:
    """Return the exceptions that this one wraps, but not one that merely came before it."""
    if isinstance(error, BaseExceptionGroup):
        return list(error.exceptions)
    held = (error.__cause__, vars(error).get("reason"), *error.args)
    return list({id(item): item for item in held if isinstance(item, BaseException)}.values())


def _stayed_in_transport(error: BaseException) -> bool:
    """Whether an HTTP library caught this itself. Then only the error that it raised counts."""
    if error.__traceback__ is None:
        return isinstance(error, BaseExceptionGroup) and all(
            map(_stayed_in_transport, error.exceptions)
        )
    catcher = error.__traceback__.tb_frame.f_globals.get("__name__", "")
    return known.package(catcher) in known.TRANSPORT_PACKAGES


def _request(error: BaseException, depth: int = 0) -> Request:
    if meaning := _meaning_of(error):
        return meaning.request
    wrapped = _wrapped(error) if depth < _MAX_WRAPPING else []
    request = _most_cautious(_request(inner, depth + 1) for inner in wrapped)
    is_transient = request == "failed" and _vague_kind(error) in TRANSIENT_KINDS
    return "unanswered" if is_transient else request


def _most_cautious(requests: Iterable[Request]) -> Request:
    return max(requests, key=_BY_CAUTION.index, default="failed")


def _as_tool_error(error: BaseException) -> ToolError | None:
    for classifier in _classifiers:
        with suppress(Exception):  # a faulty classifier must not hide the error
            if translated := classifier(error):
                return translated
    return error if isinstance(error, ToolError) else None


def _meaning_of(error: BaseException) -> _Meaning | None:
    if tool_error := _as_tool_error(error):
        return _meaning_of_tool_error(tool_error)
    if isinstance(error, ClassifiedError):
        kind, _, _, status, retry_after, _ = error.failure
        return _Meaning(kind, "failed", status, retry_after)
    if isinstance(error, CalledProcessError):
        return _Meaning(*known.meaning_of_exit_code(error.returncode), error.returncode)
    if reply := reply_of(error):
        meaning = known.meaning_of_status(429 if reply.is_throttled else reply.status)
        return _Meaning(*meaning, reply.status, reply.retry_after)
    for name in known.class_names(error):
        if name == "mcp.MCPError" and (code := getattr(error, "code", 0)) in known.MCP_CODES:
            # The SDK also reports a refused connection as a closed one, with that as the cause.
            is_refusal = error.__cause__ and _request(error.__cause__) == "refused"
            return None if is_refusal else _Meaning(known.MCP_CODES[code], "unanswered")
        if name in known.CLASSES:
            return _Meaning(*known.CLASSES[name])
    if isinstance(error, OSError) and error.errno in _UNREACHABLE:
        return _Meaning("network", "unanswered")  # it can also strike an open connection
    return None


def _meaning_of_tool_error(error: ToolError) -> _Meaning:
    kind = error.kind
    request: Request = "failed"
    if kind == "unknown" and error.status and 300 <= error.status < 600:
        kind, request = known.meaning_of_status(error.status)
    elif kind == "rate_limit":
        request = "refused"
    elif kind in TRANSIENT_KINDS or kind == "in_doubt":
        request = "unanswered"
    if error.happened is not None:
        request = "unanswered" if error.happened else "refused"
    return _Meaning(kind, request, error.status, error.retry_after)


def _vague_kind(error: BaseException) -> Kind | None:
    return next(filter(None, map(known.VAGUE_CLASSES.get, known.class_names(error))), None)
