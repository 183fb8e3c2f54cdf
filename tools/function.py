"""`@tool`: a Python function, described by its type hints and docstring."""

import inspect
import sys
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Generic,
    ParamSpec,
    TypeVar,
    Union,
    Unpack,
    cast,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from backtrail.errors import InvalidInput
from backtrail.events.values import restored
from backtrail.tools.context import ToolContext
from backtrail.tools.execution.awaitable import awaitable
from backtrail.tools.tool import Arguments, Tool, ToolOptions

P = ParamSpec("P")
R = TypeVar("R")

# NaN passes no comparison, so it would slip under an approval threshold.
_ARGUMENTS = ConfigDict(extra="forbid", allow_inf_nan=False)
_RESULTS = ConfigDict(arbitrary_types_allowed=True)


@dataclass(frozen=True, kw_only=True, eq=False)
class FunctionTool(Tool, Generic[P, R]):
    """A tool that `@tool` made from a Python function. It can still be called directly."""

    function: Callable[P, R] = field(repr=False)

    @property
    def __wrapped__(self) -> Callable[P, R]:
        return self.function

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the plain function, as a unit test would."""
        return self.function(*args, **kwargs)


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str = "",
    process: bool = False,
    **options: Unpack[ToolOptions],
) -> FunctionTool[P, R]: ...
@overload
def tool(
    *, name: str = "", process: bool = False, **options: Unpack[ToolOptions]
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(
    function: Callable[P, R] | None = None,
    /,
    *,
    name: str = "",
    process: bool = False,
    **options: Unpack[ToolOptions],
) -> object:
    """Make a function a tool. A sync one runs in a thread, or with `process` in a process pool."""
    if function is None:
        return partial(tool, name=name, process=process, **options)
    if not callable(function):
        raise InvalidInput(f'@tool takes a function, not {function!r}. To name it, use name="...".')
    name = name or getattr(function, "__name__", "")
    description, notes = _documentation(function)
    try:
        hints = _hints(function, sys._getframe(1).f_locals)
        context = _context_parameter(function, hints)
        arguments = _arguments_adapter(name, function, hints, notes, context)
        parameters = arguments.json_schema()
        validate_result = _result_validator(hints.get("return", Any))
    except (NameError, PydanticUserError) as error:
        raise InvalidInput(f"The type hints of tool {name} give no schema: {error}") from error
    del parameters["title"]
    if process and context:
        raise InvalidInput(f"Tool {name} runs in another process, so it cannot take a ToolContext.")
    call = awaitable(function, pool=name)

    def run(ctx: ToolContext, args: Arguments) -> Awaitable[object]:
        if process:
            from backtrail.tools.processes.pool import run_in_process

            return run_in_process(function, args)
        return call(**args, **{context: ctx}) if context else call(**args)

    return FunctionTool(
        name=name,
        description=description,
        parameters=parameters,
        parse=partial(restored, arguments),
        run=run,
        validate_result=validate_result,
        takes_context=bool(context),
        function=function,
        **options,
    )


def _hints(function: Callable[..., object], local_names: Mapping[str, object]) -> dict[str, Any]:
    while isinstance(function, partial):
        function = function.func
    routine = function if inspect.isroutine(function) else type(function).__call__
    try:
        return get_type_hints(routine, include_extras=True)
    except NameError:  # a postponed hint names a type that is defined inside a function
        return get_type_hints(routine, localns=local_names, include_extras=True)


def _context_parameter(function: Callable[..., object], hints: dict[str, Any]) -> str | None:
    for name in inspect.signature(function).parameters:
        if _is_context(hints.get(name, ToolContext if name == "ctx" else None)):
            return name
    return None


def _is_context(hint: object) -> bool:
    origin = get_origin(hint)
    if origin is Annotated:
        return _is_context(get_args(hint)[0])
    if origin in (Union, UnionType):
        return all(each is NoneType or _is_context(each) for each in get_args(hint))
    return (origin or hint) is ToolContext


def _documentation(function: Callable[..., object]) -> tuple[str, dict[str, str]]:
    """Return the docstring's description, and that of each parameter in it."""
    text = inspect.getdoc(getattr(function, "func", function)) or ""
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    parts = [(parsed.description or "").strip()]
    if parsed.returns and parsed.returns.description:
        parts.append(f"Returns: {parsed.returns.description}")
    return "\n\n".join(parts), {p.arg_name: p.description for p in parsed.params if p.description}


def _arguments_adapter(
    name: str,
    function: Callable[..., object],
    hints: dict[str, Any],
    notes: dict[str, str],
    context: str | None,
) -> TypeAdapter[Arguments]:
    # A TypedDict, since a model would reserve names such as `schema`, `json` and `_id`.
    fields: dict[str, Any] = {}
    for key, parameter in inspect.signature(function).parameters.items():
        if key == context or (isinstance(function, partial) and key in function.keywords):
            continue
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise InvalidInput(
                f"Tool {name} cannot take `{parameter}`: a model passes arguments by name."
            )
        if key == "self" and key not in hints:
            raise InvalidInput(
                f"Tool {name} is a method. Leave @tool off it, and use tool(instance.{name})."
            )
        fields[key] = hints.get(key, Any)
        if key in notes:
            fields[key] = Annotated[fields[key], Field(description=notes[key])]
        if (default := parameter.default) is not parameter.empty:
            info = default if isinstance(default, FieldInfo) else Field(default=default)
            fields[key] = Annotated[fields[key], info]
    shape = cast(Any, TypedDict)(name, fields)
    shape.__pydantic_config__ = _ARGUMENTS
    return TypeAdapter(shape)


def _result_validator(hint: Any) -> Callable[[object], object] | None:
    if hint in (Any, object):
        return None
    # Inside a tuple, a model or dataclass accepts the configuration too.
    adapter: TypeAdapter[tuple[object]] = TypeAdapter(tuple[hint], config=_RESULTS)
    return lambda result: adapter.validate_python((result,))[0]
