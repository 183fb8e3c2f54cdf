"""`@tool`: a Python function, described by its type hints and docstring."""

import inspect
import re
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from types import GenericAlias, NoneType, SimpleNamespace, UnionType
from typing import (
    Annotated,
    Any,
    Generic,
    NotRequired,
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
from backtrail.events.reshaping import classes_in
from backtrail.events.round_trip import Readers
from backtrail.events.values import map_leaves, restored
from backtrail.tools.callbacks import by_position, is_positional
from backtrail.tools.context import ToolContext
from backtrail.tools.docstrings import split_docstring
from backtrail.tools.execution.awaitable import awaitable
from backtrail.tools.tool import Arguments, Tool, ToolOptions

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T", bound=Tool)

# NaN passes no comparison, so it would slip under an approval threshold.
_ARGUMENTS = ConfigDict(allow_inf_nan=False)
_RESULTS = ConfigDict(arbitrary_types_allowed=True)
_CONTEXT_TEXT = re.compile(r"""['"]?(None *\| *|[\w.]*Optional\[)?(\w+\.)*ToolContext\b""")

in_flow: ContextVar[Callable[..., object] | None] = ContextVar("in_flow", default=None)
"""Set in a flow's own code, where a tool that ran unrecorded would run again at each resume."""


@dataclass(frozen=True, kw_only=True, eq=False)
class FunctionTool(Tool, Generic[P, R]):
    """A tool that `@tool` made from a Python function. It can still be called directly."""

    function: Callable[P, R] = field(repr=False)
    hints: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The types of its arguments, and of `return`."""

    @cached_property
    def model_parameters(self) -> dict[str, TypeAdapter[Any]]:
        """The types of those arguments that hold a model or a dataclass."""
        named = self.hints.keys() & self.parameters.get("properties", ())
        types = {key: TypeAdapter(self.hints[key]) for key in named}
        return {key: each for key, each in types.items() if any(classes_in(each.core_schema))}

    @cached_property
    def undo_result_type(self) -> TypeAdapter[Any] | None:
        """The type of the result, if the `undo` function asks for its `result` as that type."""
        wanted = self.undo and inspect.signature(self.undo).parameters.get("result")
        if not wanted or (hint := self.hints.get("return", Any)) in (Any, object):
            return None
        if wanted.annotation not in (hint, inspect.signature(self.function).return_annotation):
            return None
        try:
            return TypeAdapter(hint)
        except PydanticUserError:  # it holds a class that pydantic does not know
            return None

    @property
    def __wrapped__(self) -> Callable[P, R]:
        return self.function

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the plain function, as a unit test would. In a flow, await it as a call."""
        if as_action := in_flow.get():
            return cast(R, as_action(self, *args, **kwargs))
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
    source = _source(function)
    name = name or getattr(source, "__name__", type(source).__name__)
    signature = _signature(name, function)
    description, notes = split_docstring(inspect.getdoc(source) or "", signature.parameters)
    try:
        hints = _hints(source, signature, sys._getframe(1).f_locals)
        context = _context_parameter(signature, hints)
        arguments = _arguments_adapter(name, signature, hints, notes, context)
        parameters = arguments.json_schema()
        validate_result = _result_validator(hints.get("return", Any))
    except (NameError, PydanticUserError) as error:
        raise InvalidInput(f"The type hints of tool {name} give no schema: {error}") from error
    del parameters["title"]
    if process and context:
        raise InvalidInput(f"Tool {name} runs in another process, so it cannot take a ToolContext.")
    call = awaitable(function, pool=name)
    has_positional = any(map(is_positional, signature.parameters.values()))

    def run(ctx: ToolContext, args: Arguments) -> Awaitable[object]:
        named = args | {context: ctx} if context else args
        placed, named = by_position(signature, named) if has_positional else ([], named)
        if process:
            from backtrail.tools.processes.pool import run_in_process

            return run_in_process(partial(function, *placed) if placed else function, named)
        return call(*placed, **named)

    made = FunctionTool(
        name=name,
        description=description,
        parameters=parameters,
        parse=partial(restored, arguments),
        run=run,
        validate_result=validate_result,
        takes_context=bool(context),
        function=function,
        hints={key: hint for key, hint in hints.items() if key != context},
        **options,
    )
    returned = made.undo_result_type
    return read_by(made, Readers.of([returned]).also([returned])) if returned else made


def read_by(tool: T, readers: Readers) -> T:
    """Return the tool, refusing a result that would not reach these readers whole."""
    if not (readers.classes and isinstance(tool, FunctionTool)):
        return tool
    validate = tool.validate_result

    def validate_result(result: object) -> object:
        return readers.checked(validate(result) if validate else result)

    fallback = [
        read_by(each, readers) if isinstance(each, Tool) else each for each in tool.fallback
    ]
    return replace(tool, validate_result=validate_result, fallback=fallback)


def _source(function: Any) -> Any:
    """Return the callable that has the name and the docstring."""
    while isinstance(function, partial) and not hasattr(function, "__name__"):
        function = function.func
    is_described = hasattr(function, "__name__") or function.__doc__
    return function if is_described else _Named(function)


class _Named:
    """A callable object whose class has no docstring, so that its `__call__` describes it."""

    def __init__(self, instance: Any) -> None:
        self.__wrapped__, self.__name__ = instance.__call__, type(instance).__name__
        self.__doc__ = instance.__call__.__doc__ or ""


def _signature(name: str, function: Callable[..., object]) -> inspect.Signature:
    """Return the parameters that are left to fill."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        raise InvalidInput(
            f"Python cannot tell the parameters of tool {name}. Wrap it in a function of your own."
        ) from None
    fixed = function.keywords if isinstance(function, partial) else ()
    left = [each for key, each in signature.parameters.items() if key not in fixed]
    return signature.replace(parameters=left)


def _hints(
    source: Any, signature: inspect.Signature, local_names: Mapping[str, object]
) -> dict[str, Any]:
    written = {key: each.annotation for key, each in signature.parameters.items()}
    written["return"] = source if inspect.isclass(source) else signature.return_annotation
    holder = SimpleNamespace(__annotations__={})
    for key, hint in written.items():
        if hint is not signature.empty:
            # By its text, since it may name what was imported only for type checking.
            is_context = isinstance(hint, str) and _CONTEXT_TEXT.match(hint)
            holder.__annotations__[key] = ToolContext if is_context else hint
    source = inspect.unwrap(source)
    module = sys.modules.get(getattr(source, "__module__", ""))
    names = getattr(source, "__globals__", None) or getattr(module, "__dict__", {})
    try:
        return get_type_hints(holder, names, include_extras=True)
    except NameError:  # a postponed hint names a type that is defined inside a function
        return get_type_hints(holder, names, local_names, include_extras=True)


def _context_parameter(signature: inspect.Signature, hints: dict[str, Any]) -> str | None:
    for name in signature.parameters:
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


def _arguments_adapter(
    name: str,
    signature: inspect.Signature,
    hints: dict[str, Any],
    notes: dict[str, str],
    context: str | None,
) -> TypeAdapter[Arguments]:
    # A TypedDict, since a model would reserve names such as `schema`, `json` and `_id`.
    fields: dict[str, Any] = {}
    others: dict[str, Any] = {}
    for key, parameter in signature.parameters.items():
        hint, default = hints.get(key, Any), parameter.default
        if key == context:
            continue
        if parameter.kind is parameter.VAR_KEYWORD:
            if get_origin(hint) is Unpack:
                fields |= _keys_of(get_args(hint)[0])
            else:
                others = {"extra_items": hint}
            continue
        if parameter.kind is parameter.VAR_POSITIONAL:
            hint, default = GenericAlias(list, hint), Field(default_factory=list)
        if key == "self" and key not in hints:
            raise InvalidInput(
                f"Tool {name} is a method. Leave @tool off it, and use tool(instance.{name})."
            )
        fields[key] = hint
        if key in notes:
            fields[key] = Annotated[fields[key], Field(description=notes[key])]
        if default is not parameter.empty:
            info = default if isinstance(default, FieldInfo) else Field(default=default)
            fields[key] = Annotated[fields[key], info]
    shape = cast(Any, TypedDict)(name, fields, **others)
    shape.__pydantic_config__ = _ARGUMENTS | {"extra": "allow" if others else "forbid"}
    return TypeAdapter(shape)


def _keys_of(typed_dict: Any) -> dict[str, Any]:
    hints = get_type_hints(typed_dict, include_extras=True)
    optional = typed_dict.__optional_keys__
    return {key: NotRequired[hint] if key in optional else hint for key, hint in hints.items()}


def _result_validator(hint: Any) -> Callable[[object], object] | None:
    if hint in (Any, object):
        return None
    # Inside a tuple, a model or dataclass accepts the configuration too.
    adapter: TypeAdapter[tuple[object]] = TypeAdapter(tuple[hint], config=_RESULTS)

    def validate(result: object) -> object:
        exact = map_leaves(result, _exact) if "numpy" in sys.modules else result
        return adapter.validate_python((exact,))[0]

    return validate


def _exact(value: Any) -> Any:
    """Return NumPy's large integers as Python's. Pydantic would round them through a float."""
    is_integer = getattr(getattr(value, "dtype", None), "kind", None) in ("i", "u")
    is_numpy = is_integer and type(value).__module__ == "numpy"
    return value.tolist() if is_numpy and (abs(value) > 2**53).any() else value


def returns_nothing(tool: Tool) -> bool:
    """Return whether a tool is declared `-> None`."""
    return isinstance(tool, FunctionTool) and tool.hints.get("return", Any) in (None, type(None))
