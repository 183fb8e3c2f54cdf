"""The entry point. Command modules import heavy libraries inside their functions."""

import sys
from typing import Annotated

import typer

from backtrail.cli import (
    decisions,
    demo,
    doctor,
    feed,
    modes,
    replay,
    report,
    retention,
    run,
    serve,
    setup,
    tables,
    telemetry,
    transfer,
    worker,
)
from backtrail.errors import BacktrailError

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
    replay,
    tables,
    serve,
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
def options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    # Here typer still handles a reader that has gone, as `head` does. At exit it would not.
    context.call_on_close(sys.stdout.flush)


def main() -> None:
    try:
        app()
    except BacktrailError as error:
        from backtrail.cli.output import print_error

        print_error(str(error))
        sys.exit(1)
