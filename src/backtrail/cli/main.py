"""The entry point. Command modules import heavy libraries inside their functions."""

import gc
import os
import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from backtrail.cli import (
    decisions,
    demo,
    doctor,
    evals,
    feed,
    judge,
    mcp,
    modes,
    replay,
    report,
    retention,
    run,
    serve,
    setup,
    tables,
    telemetry,
    tokens,
    transfer,
    worker,
)
from backtrail.cli.output import print_error
from backtrail.errors import BacktrailError, RunNotFound

app = typer.Typer(
    help="Run agents on an event log, and learn from their failures.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (
    demo,
    run,
    decisions,
    worker,
    doctor,
    report,
    modes,
    judge,
    replay,
    mcp,
    evals,
    tables,
    serve,
    tokens,
    setup,
    transfer,
    retention,
    telemetry,
    feed,
):
    app.add_typer(commands.app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"backtrail {version('backtrail')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    # Here typer still handles a reader that has gone, as `head` does. At exit it would not.
    context.call_on_close(sys.stdout.flush)


def _log_in_use() -> str:
    namespace = os.environ.get("BACKTRAIL_NAMESPACE")
    log = f"The log of the namespace {namespace!r}" if namespace else "The log"
    if os.environ.get("BACKTRAIL_NATS_URL"):
        return f"{log} is the one at BACKTRAIL_NATS_URL."
    from backtrail.engine.server.home import default_home

    return f"{log} is the one in {default_home().resolve()}; BACKTRAIL_HOME chooses another."


def main() -> None:
    """Run the command line, and print Backtrail's own errors without a traceback."""
    gc.set_threshold(50_000)  # at the default of 700, collecting is a sixth of a command's time
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except BacktrailError as error:
        where = _log_in_use() if isinstance(error, RunNotFound) else ""
        print_error(" ".join(filter(None, (str(error), error.command_advice, where))))
        sys.exit(1)
