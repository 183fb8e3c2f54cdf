"""`backtrail setup`."""

import os
import sys
from typing import TYPE_CHECKING

import typer

from backtrail.cli.output import JsonOption, print_json, printable
from backtrail.errors import ServerError

if TYPE_CHECKING:
    from backtrail.engine.server.binary import Binary

app = typer.Typer()


def ensure_server_binary() -> "Binary":
    """Find nats-server, or install it and say so on standard error."""
    if os.name != "posix":
        raise ServerError(
            "`setup` and `demo` are for the embedded server, which needs Linux, macOS or WSL. "
            "For other commands, set BACKTRAIL_NATS_URL to a nats-server of your own."
        )
    from backtrail.engine.server.install import ensure_binary

    return ensure_binary(lambda message: print(message, file=sys.stderr))


@app.command()
def setup(as_json: JsonOption = False) -> None:
    """Install nats-server in your cache, unless 2.10 or later is already there. Needs no root."""
    binary = ensure_server_binary()
    if as_json:
        print_json({"path": binary.path, "version": binary.version})
    else:
        print(f"nats-server {binary.version} is ready: {printable(str(binary.path))}")
