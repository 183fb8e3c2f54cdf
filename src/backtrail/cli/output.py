"""Printing. Recorded text is hostile: it never reaches the terminal as markup or control codes."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Return text with its control characters escaped."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def print_json(value: object) -> None:
    """Print a value as indented JSON."""
    from pydantic_core import to_json

    print(to_json(value, indent=2, ensure_ascii=True, inf_nan_mode="strings").decode())


def print_error(message: str) -> None:
    """Print an error message to standard error."""
    print(f"Error: {printable(message)}", file=sys.stderr)


@contextmanager
def progress(description: str) -> Iterator[Callable[[float, float], None]]:
    """Yield a function of (done, total) that draws a bar, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bars:
        bar = bars.add_task(escape(printable(description)), total=None)
        yield lambda done, total: bars.update(bar, completed=done, total=total)
