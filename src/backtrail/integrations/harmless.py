"""Reads a user's function, to tell whether running it again can change anything outside.

The answer is yes only for code that is known throughout: it computes, prints, logs or asks a
model. Anything else, such as a method of a client or code with no source, counts as a write.
"""

import ast
import asyncio
import builtins
import dis
import inspect
import json
import linecache
import os
import pprint
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from enum import Enum
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

from pydantic import BaseModel

Parts: TypeAlias = Callable[[Any], Iterable[object] | None]
"""Gives what a framework's object would run, or None for an object that it does not know."""
_Definition: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_PURE_MODULES = frozenset(
    """abc base64 binascii collections copy dataclasses datetime decimal enum fractions hashlib
    itertools json logging math pprint pydantic pydantic_core random re statistics string textwrap
    time typing typing_extensions uuid zoneinfo""".split()  # noqa: SIM905
)
_PURE_FUNCTIONS = asyncio.gather, asyncio.sleep, os.getenv
_ACT_ON_ARGUMENTS = filter, json.dump, map, pprint.pprint
_UNKNOWN_BUILTINS = "eval", "exec", "globals", "input", "setattr", "super", "vars", "__import__"
_CONTAINERS = list, dict, set, deque, bytearray
_DATA = str, bytes, int, float, complex, type(None), type(...), Enum

_AMBIGUOUS = frozenset(
    """add append clear copy discard end extend index insert join pop remove replace reverse
    setdefault sort start update abatch ainvoke astream batch invoke stream""".split()  # noqa: SIM905
)
"""Harmless on a function's own list or on a model, but a database client has such methods too."""
_READS = {
    *(name for kind in (str, datetime, timedelta, re.Match) for name in dir(kind)),
    *"""asearch bind bind_tools decode dict final format_messages get items json keys model_copy
    model_dump model_dump_json model_validate model_validate_json pretty_print pretty_repr result
    search text to_messages values with_config with_retry with_structured_output""".split(),  # noqa: SIM905
} - _AMBIGUOUS
_OF_MODELS = "bind_tools", "with_structured_output"
_GIVEN = "context", "deps", "store", "configurable"
"""Where frameworks hand a function the user's own objects."""
_LITERALS = (
    *(ast.Constant, ast.JoinedStr, ast.List, ast.Dict, ast.Set),
    *(ast.ListComp, ast.DictComp, ast.SetComp),
)
_UNRESOLVED = object()


class _Unknown(Exception):
    pass


def is_harmless(
    code: object,
    library: tuple[str, ...] = (),
    parts: Parts = lambda _: None,
    without: Collection[str] = (),
) -> bool:
    """Return whether code is known to change nothing outside the run.

    `library` names the framework's modules whose functions and classes are trusted, and `without`
    those of the standard library that are not, such as `random`.
    """
    reader = _Reader(library, parts, _PURE_MODULES.difference(without))
    try:
        reader.value(code)
    except (_Unknown, RecursionError):
        return False
    return not (reader.has_handle and reader.is_ambiguous)


class _Reader:
    """Follows all that some code names. Raises `_Unknown` at the first thing that may write."""

    def __init__(self, library: tuple[str, ...], parts: Parts, pure: Collection[str]) -> None:
        self._library, self._parts, self._pure = library, parts, pure
        self._seen: dict[int, object] = {}
        self._methods: set[tuple[object, int]] = set()
        self.has_handle = False
        """Whether the code can reach an object that outlives it, and that it could change."""
        self.is_ambiguous = False
        """Whether it does something that would be a write if done to such an object."""

    def value(self, value: Any) -> None:
        self.has_handle |= isinstance(value, _CONTAINERS)
        if isinstance(value, _DATA) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if (parts := self._parts(value)) is not None:
            self._values(parts)
        elif isinstance(value, (*_CONTAINERS, tuple, frozenset)):
            self._values(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, partial):
            self._values([value.func, *value.args, *value.keywords.values()])
        elif isinstance(value, MethodType):
            self._function(value.__func__, value.__self__)
        elif self.is_pure(value):
            self.is_ambiguous |= any(value is each for each in _ACT_ON_ARGUMENTS)
        elif isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, type):
            self._class(value)
        elif hasattr(type(value), "cache_info"):  # from `functools.cache`
            self.value(value.__wrapped__)
        elif callable(value):
            self._function(type(value).__call__, value)
        else:
            self.has_handle = True

    def is_pure(self, value: Any) -> bool:
        """Whether it comes from a part of the standard library that only computes."""
        if isinstance(value, _CONTAINERS):
            return False
        if any(value is each for each in _PURE_FUNCTIONS):
            return True
        if inspect.isbuiltin(value) and not isinstance(value.__self__, ModuleType | None):
            return self.is_pure(value.__self__)
        named = value if isinstance(value, type) or inspect.isroutine(value) else type(value)
        module = value.__name__ if inspect.ismodule(value) else getattr(named, "__module__", None)
        if module == "builtins":
            return named is value and value.__name__ not in _UNKNOWN_BUILTINS
        return str(module).partition(".")[0].lstrip("_") in self._pure

    def is_known(self, value: Any) -> bool:
        """Whether it is text, a model or the like, whose `invoke` or `replace` writes nothing."""
        if isinstance(value, type):
            return self.is_pure(value) or self._is_trusted(value) or self._parts(value) is not None
        is_value = isinstance(value, _DATA) or self._parts(value) is not None
        return value is not None and (is_value or (self.is_pure(value) and not callable(value)))

    def _values(self, values: Iterable[object]) -> None:
        for each in values:
            self.value(each)

    def _is_trusted(self, code: object) -> bool:
        module = code.__globals__.get("__name__") if isinstance(code, FunctionType) else None
        return str(module or code.__module__).startswith(self._library)

    def _class(self, kind: type) -> None:
        """Making an instance may run any of the class's own methods, such as a validator."""
        for base in kind.__mro__:
            if self.is_pure(base) or self._is_trusted(base):
                continue
            for name, member in vars(base).items():
                function = getattr(member, "__func__", member)
                if not inspect.isroutine(function) or name.startswith("__annotate"):
                    continue
                written = getattr(function, "__qualname__", "").startswith(f"{base.__qualname__}.")
                if not isinstance(function, FunctionType):
                    if not issubclass(base, Enum | BaseModel | tuple):
                        raise _Unknown
                elif written and not inspect.unwrap(function).__code__.co_filename.startswith("<s"):
                    self._function(function)  # the others are generated, as for a dataclass

    def _function(self, function: object, owner: object = _UNRESOLVED) -> None:
        if not isinstance(function, FunctionType):
            raise _Unknown
        if (function, id(owner)) in self._methods or self.is_pure(function):
            return
        self._methods.add((function, id(owner)))
        if self._is_trusted(function):  # it may hold the user's, as a decorator does
            held = (each for each in closure(function).values() if isinstance(each, FunctionType))
            self._values(each for each in held if not self._is_trusted(each))
            return
        self._values([*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()])
        for definition in _definitions(function):
            _Body(self, function, owner, definition).read()


class _Body(ast.NodeVisitor):
    """Reads one function's statements."""

    def __init__(
        self, reader: _Reader, function: FunctionType, owner: object, definition: _Definition
    ) -> None:
        self._reader, self._definition, code = reader, definition, function.__code__
        scope = {**vars(builtins), **function.__globals__}
        self._outer = {name: scope.get(name, _UNRESOLVED) for name in _globals_in(code)}
        self._outer |= dict.fromkeys(code.co_freevars, _UNRESOLVED) | closure(function)
        if owner is not _UNRESOLVED and code.co_argcount:
            self._outer[code.co_varnames[0]] = owner
        self._own: Collection[str] = ()  # which `_made_here` reads
        self._own = self._made_here()

    def read(self) -> None:
        body = self._definition.body
        for statement in body if isinstance(body, list) else [body]:
            self.visit(statement)

    def visit(self, node: ast.AST) -> None:
        reader = self._reader
        match node:
            case ast.Global() | ast.Nonlocal() | ast.ClassDef() | ast.Import() | ast.ImportFrom():
                raise _Unknown
            case ast.With() | ast.AsyncWith() | ast.keyword(arg="file"):
                reader.is_ambiguous = True
            case ast.Name(id=word) | ast.Attribute(attr=word) | ast.Constant(value=str(word)):
                reader.has_handle |= word in _GIVEN
            case ast.Call():
                self._call(node.func)
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            self._store(node)
        if (value := self._resolved(node)) is not _UNRESOLVED:
            reader.has_handle |= value is None  # it may be set to a client later
            reader.value(value)
        elif isinstance(node, ast.Name) and node.id in self._outer:
            raise _Unknown  # it is not defined yet
        elif isinstance(node, ast.AnnAssign):
            for part in filter(None, (node.target, node.value)):
                self.visit(part)
        else:
            self.generic_visit(node)

    def _call(self, called: ast.expr) -> None:
        if (value := self._resolved(called)) is not _UNRESOLVED and callable(value):
            return
        if not isinstance(called, ast.Attribute):
            self._reader.is_ambiguous = True
        elif called.attr in _AMBIGUOUS:
            self._reader.is_ambiguous |= not self._is_safe(called.value)
        elif called.attr not in _READS:
            owner = self._resolved(called.value)
            is_logger_or_like = self._reader.is_known(owner) and self._reader.is_pure(owner)
            if owner is _UNRESOLVED or not is_logger_or_like:
                raise _Unknown

    def _store(self, target: ast.Attribute | ast.Subscript) -> None:
        """Setting a field of an argument, or a key of the context, changes only memory."""
        *_, root = _chain(target)
        if isinstance(root, ast.Name) and root.id in self._outer:
            raise _Unknown
        is_context = isinstance(target.value, ast.Attribute) and target.value.attr in _GIVEN
        if isinstance(target, ast.Subscript) and not (is_context or self._is_safe(target.value)):
            self._reader.is_ambiguous = True

    def _is_safe(self, node: ast.expr) -> bool:
        """Whether an expression gives a model, or a value that the function has made itself."""
        for link in _chain(node):
            if isinstance(link, ast.Subscript):  # as in `models[name]`
                held = self._resolved(link.value)
                values = list(held.values()) if isinstance(held, dict) else []
                return bool(values) and all(map(self._reader.is_known, values))
            if isinstance(link, ast.Attribute) and link.attr in _OF_MODELS:
                return True
            if (value := self._resolved(link)) is not _UNRESOLVED:
                return self._reader.is_known(value)
        return isinstance(link, _LITERALS) or (isinstance(link, ast.Name) and link.id in self._own)

    def _made_here(self) -> set[str]:
        nodes = list(ast.walk(self._definition))
        assigned = (n for n in nodes if isinstance(n, ast.Assign) and self._is_safe(n.value))
        safe = {target for each in assigned for target in each.targets}
        names = [n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
        given = {each.arg for each in nodes if isinstance(each, ast.arg)}
        return {n.id for n in names} - {n.id for n in names if n not in safe} - given

    def _resolved(self, node: ast.AST) -> Any:
        """Return the object that a name such as `mail.client.send` stands for. No code runs."""
        if isinstance(node, ast.Name):
            return self._outer.get(node.id, _UNRESOLVED)
        if not isinstance(node, ast.Attribute):
            return _UNRESOLVED
        owner = self._resolved(node.value)
        if inspect.ismodule(owner):
            return vars(owner).get(node.attr, _UNRESOLVED)
        if owner is _UNRESOLVED or isinstance(owner, _CONTAINERS) or self._reader.is_known(owner):
            return _UNRESOLVED
        found = inspect.getattr_static(owner, node.attr, _UNRESOLVED)
        if isinstance(found, staticmethod):
            return found.__func__
        if isinstance(found, classmethod | FunctionType):
            is_bound = node.attr not in getattr(owner, "__dict__", ())
            function = found.__func__ if isinstance(found, classmethod) else found
            return MethodType(function, owner) if is_bound else found
        return _UNRESOLVED if inspect.isdatadescriptor(found) else found


def _chain(node: ast.expr) -> Iterator[ast.expr]:
    """Yield `a.b(c).d`, then `a.b(c)`, `a.b` and `a`."""
    yield node
    match node:
        case ast.Attribute(inner) | ast.Subscript(inner) | ast.Call(inner) | ast.BinOp(inner):
            yield from _chain(inner)


def closure(function: FunctionType) -> dict[str, object]:
    """Return the variables of enclosing functions that a function uses, by name."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that is assigned later
            found[name] = cell.cell_contents
    return found


def _globals_in(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_in(constant)


def _definitions(function: FunctionType) -> list[_Definition]:
    """Return the function's source. Several lambdas can begin on its line, and all are read."""
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    if found := _by_place(source).get((code.co_name, code.co_firstlineno)):
        return found
    raise _Unknown


@lru_cache(maxsize=8)
def _by_place(source: str) -> dict[tuple[str, int], list[_Definition]]:
    found: dict[tuple[str, int], list[_Definition]] = {}
    try:
        tree = ast.parse(source)
    except SyntaxError:  # the file has changed since it was imported
        return found
    for node in ast.walk(tree):
        if isinstance(node, _Definition):
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            found.setdefault((getattr(node, "name", "<lambda>"), first), []).append(node)
    return found
