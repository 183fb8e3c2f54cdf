"""`backtrail worker`."""

import os
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from backtrail.cli.output import printable

app = typer.Typer()


@app.command()
def worker(
    target: Annotated[
        str, typer.Argument(metavar="APP", help="file.py:name or module:name: an agent or a list.")
    ],
    concurrency: Annotated[int, typer.Option(min=1, help="The most runs to drive at once.")] = 64,
    feed: Annotated[
        bool,
        typer.Option(
            "--feed",
            envvar="BACKTRAIL_FEED",
            help="Also publish events and take commands over NATS.",
        ),
    ] = False,
) -> None:
    """Drive submitted runs. SIGTERM or Ctrl-C drains, and a second one exits at once."""
    import asyncio

    from backtrail.engine.app import load_agents
    from backtrail.engine.engine import Engine
    from backtrail.engine.workers.worker import Worker
    from backtrail.observability.attach import attach
    from backtrail.observability.feed.app import serve_app

    agents = load_agents(target)
    _log_to_stderr()

    async def serve() -> None:
        async with (
            Engine(telemetry=False) as engine,
            attach(engine, resident=True),
            serve_app(engine, target, feed=feed),
        ):
            serving = Worker(engine, agents, concurrency=concurrency)
            loop = asyncio.get_running_loop()
            _on_stop_signal(lambda: loop.call_soon_threadsafe(serving.drain))
            await serving.run()

    asyncio.run(serve())


def _on_stop_signal(drain: Callable[[], object]) -> None:
    """Not the event loop's handlers: those wait for a tool that blocks it."""
    stops = signal.SIGINT, signal.SIGTERM

    def first(*_: object) -> None:
        for stop in stops:
            signal.signal(stop, lambda number, _: os._exit(128 + number))
        drain()

    for stop in stops:
        signal.signal(stop, first)


def _log_to_stderr() -> None:
    """Unless the app has set up logging of its own."""
    import logging

    class Printable(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return printable(super().format(record))

    if not logging.getLogger().handlers:
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(Printable("%(asctime)s %(levelname)s %(message)s"))
        logging.getLogger().addHandler(handler)
        logging.getLogger("backtrail").setLevel(logging.INFO)
