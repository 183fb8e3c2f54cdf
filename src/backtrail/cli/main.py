"""The entry point. Command modules import heavy libraries inside their functions."""

import sys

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


def main() -> None:
    try:
        app()
    except BacktrailError as error:
        from backtrail.cli.output import print_error

        print_error(str(error))
        sys.exit(1)
