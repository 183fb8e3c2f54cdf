"""Writes reference.md from the source of the public names. Run it after changing a docstring."""

import ast
import inspect
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import backtrail

PAGE = Path(__file__).with_name("reference.md")
HEAD = """# Python reference

Every name that `from backtrail import ...` gives. `python docs/make_reference.py` writes this page.
"""
Function = ast.FunctionDef | ast.AsyncFunctionDef


def page() -> str:
    """Return the whole page."""
    stub = Path(backtrail.__file__).with_suffix(".pyi")
    imports = [node for node in _body(stub) if isinstance(node, ast.ImportFrom)]
    homes = {alias.name: node.module or "" for node in imports for alias in node.names}
    parts = [HEAD]
    for name in sorted(homes, key=str.lower):
        value = getattr(backtrail, name)
        is_defined = inspect.isclass(value) or inspect.isfunction(value)
        module = import_module(value.__module__ if is_defined else f"backtrail.{homes[name]}")
        source = Path(inspect.getfile(module))
        parts += [f"## {name}\n", *_described(_body(source), name)]
    return "\n".join(parts)


def _body(path: Path) -> list[ast.stmt]:
    return ast.parse(path.read_text("utf-8")).body


def _described(body: list[ast.stmt], name: str) -> Iterator[str]:
    line, text, node = [each for each in _members(body) if _name(each[2]) == name][-1]
    yield f"`{line}`\n"
    if text:
        yield f"{text}\n"
    if isinstance(node, ast.ClassDef):
        listed = {
            _name(member): f"- `{line}` {' '.join(text.split())}".rstrip()
            for line, text, member in _members(node.body)
            if not _name(member).startswith("_") or _name(member) == "__init__"
        }
        if listed:
            yield "\n".join(listed.values()) + "\n"


def _members(body: list[ast.stmt]) -> Iterator[tuple[str, str, ast.stmt]]:
    """Yield each definition's first line and docstring."""
    for node, after in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.ClassDef):
            bases = ", ".join(map(ast.unparse, node.bases))
            yield f"class {node.name}{bases and f'({bases})'}", ast.get_docstring(node) or "", node
        elif isinstance(node, Function):
            yield _signature(node), ast.get_docstring(node) or "", node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            said = after.value if isinstance(after, ast.Expr) else None
            text = str(said.value) if isinstance(said, ast.Constant) else ""
            yield ast.unparse(node), text, node


def _signature(node: Function) -> str:
    returns = ast.unparse(node.returns) if node.returns else "None"
    if any("property" in ast.unparse(each) for each in node.decorator_list):
        return f"{node.name}: {returns}"
    first, _, rest = (arguments := ast.unparse(node.args)).partition(", ")
    arguments = rest if first in ("self", "cls") else arguments
    prefix = "async " if isinstance(node, ast.AsyncFunctionDef) else ""
    return f"{prefix}{node.name}({arguments}) -> {returns}"


def _name(node: ast.stmt) -> str:
    match node:
        case ast.AnnAssign(target=target) | ast.Assign(targets=[target, *_]):
            return ast.unparse(target)
    return str(getattr(node, "name", ""))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
