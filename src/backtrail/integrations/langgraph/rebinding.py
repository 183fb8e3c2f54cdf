"""Copies a user's function so that it names other objects, and leaves the original as it is."""

from collections.abc import Callable
from copy import copy
from functools import partial, update_wrapper
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from backtrail.integrations.harmless import closure


def rebound(code: Any, swap: Callable[[Any], Any]) -> Any:
    """Return a copy of a callable in which `swap` has had each object that it names directly.

    Those are its globals, its closure, a partial's arguments, the attributes of `self`, and the
    values of a dict among these.
    """

    def swapped(value: Any) -> Any:
        if type(value) is not dict:
            return swap(value)
        new = {key: swap(each) for key, each in value.items()}
        return value if all(new[key] is value[key] for key in new) else new

    def changes(held: dict[str, Any], function: FunctionType) -> dict[str, Any]:
        named = (name for name in _names_in(function.__code__) if name in held)
        return {name: new for name in named if (new := swapped(held[name])) is not held[name]}

    match code:
        case partial():
            keywords = {key: swapped(value) for key, value in code.keywords.items()}
            return partial(rebound(code.func, swap), *map(swapped, code.args), **keywords)
        case MethodType(__func__=FunctionType() as function, __self__=owner):
            if not isinstance(owner, type) and (
                new := changes(getattr(owner, "__dict__", {}), function)
            ):
                vars(owner := copy(owner)).update(new)
            return MethodType(rebound(function, swap), owner)
        case FunctionType():
            names, new = changes(code.__globals__, code), changes(closure(code), code)
            pairs = zip(code.__code__.co_freevars, code.__closure__ or (), strict=True)
            cells = tuple(CellType(new[name]) if name in new else cell for name, cell in pairs)
            scope = code.__globals__ | names if names else code.__globals__
            twin = FunctionType(code.__code__, scope, None, code.__defaults__, cells)
            twin.__kwdefaults__ = code.__kwdefaults__
            return update_wrapper(twin, code)
    method = getattr(code, "__call__", None)  # noqa: B004
    return rebound(method, swap) if isinstance(method, MethodType) else code


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return {*code.co_names, *code.co_freevars}.union(*inner)
