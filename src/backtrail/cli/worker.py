"""`backtrail worker`."""

from typing import Annotated

import typer

from backtrail.cli.resident import log_to_stderr, on_stop_signal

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

    from backtrail.engine.agents.loader import load_agents
    from backtrail.engine.engine import Engine
    from backtrail.engine.workers.worker import Worker
    from backtrail.observability.feed.app import serve_app
    from backtrail.observability.telemetry.attach import attach

    agents = load_agents(target)
    log_to_stderr()

    async def serve() -> None:
        async with (
            Engine(telemetry=False) as engine,
            attach(engine, resident=True),
            serve_app(engine, target, feed=feed),
        ):
            serving = Worker(engine, agents, concurrency=concurrency)
            loop = asyncio.get_running_loop()
            on_stop_signal(lambda: loop.call_soon_threadsafe(serving.drain))
            await serving.run()

    asyncio.run(serve())
