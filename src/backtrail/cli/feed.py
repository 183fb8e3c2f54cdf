"""`backtrail feed`, `connection`, `asyncapi` and `project`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from backtrail.cli.output import JsonOption, print_json, printable
from backtrail.cli.running import AppArgument, with_engine
from backtrail.errors import InvalidInput, ServerError

if TYPE_CHECKING:
    from backtrail.engine.engine import Engine

app = typer.Typer()


@app.command()
def feed(
    target: Annotated[
        str | None,
        typer.Argument(metavar="[APP]", help="Agents, triggers, schedules and projections."),
    ] = None,
    backlog: Annotated[
        bool, typer.Option(help="On first use, also publish what the log already holds.")
    ] = True,
    tenant: Annotated[str | None, typer.Option(help="Publish only this tenant's runs.")] = None,
    metadata: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Publish only runs with this. Repeatable."),
    ] = None,
) -> None:
    """Publish events on NATS, take commands, and run an app's triggers and schedules."""
    import asyncio
    import logging
    import threading

    from backtrail.cli.resident import log_to_stderr, on_stop_signal
    from backtrail.engine.nats.stream_log import JetStreamLog
    from backtrail.observability.feed.app import load_parts, serve_app

    if unpaired := [each for each in metadata or () if "=" not in each]:
        raise InvalidInput(f"--metadata takes KEY=VALUE, not {unpaired[0]!r}.")
    wanted = dict(each.split("=", 1) for each in metadata or ())
    if target:
        load_parts(target)  # the app may set up logging of its own
    log_to_stderr()

    async def serve(engine: "Engine") -> None:
        assert isinstance(engine.log, JetStreamLog)
        client, stopped = engine.log.requester.client, threading.Event()
        on_stop_signal(stopped.set)
        async with serve_app(
            engine, target, feed=True, backlog=backlog, tenant=tenant, metadata=wanted
        ):
            subjects = engine.log.names.events, engine.log.names.commands
            logging.getLogger("backtrail.feed").info("Serving %s.> and %s.>", *subjects)
            while not stopped.is_set():
                if client.is_closed:  # it outlasts an outage, but not a server that turns it away
                    raise ServerError(f"NATS closed the feed's connection: {client.last_error}.")
                await asyncio.sleep(0.2)

    with_engine(serve, create=True)


@app.command()
def connection(as_json: JsonOption = False) -> None:
    """Print the address of NATS for a client of your own, and the embedded server's token."""
    import asyncio

    from backtrail.engine.server import Server, open_server

    async def find() -> Server:
        async with open_server(create=False) as server:
            return server

    server = asyncio.run(find())
    found = {"servers": server.endpoint.access["servers"]}
    if server.embedded:
        _require_users(server.home)
        found["token"] = server.endpoint.access["token"]
    if as_json:
        print_json(found)
    else:
        print(printable(f"Servers: {server.endpoint.address}"))
        print(f"Token:   {found.get('token', 'not printed for a server of your own')}")


def _require_users(home: Path) -> None:
    import fcntl

    from backtrail.engine.server import embedded, keeper

    folder = home / embedded.FOLDER
    with (folder / keeper.GATE).open() as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        if not keeper.is_held(folder / keeper.USERS, by_anyone=True):
            raise ServerError(
                f"Nothing keeps the embedded server of {home} running, so its address would not "
                "last. Start `backtrail worker APP --feed` or `backtrail feed` first."
            )


@app.command()
def asyncapi(
    schemas: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Instead, write a JSON Schema for each message there."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Print the AsyncAPI document of the feed and the commands, which is JSON."""
    from pydantic_core import to_json

    from backtrail.engine.server.home import chosen_namespace
    from backtrail.observability.feed import schemas as generated

    if schemas is None:
        print_json(generated.asyncapi(chosen_namespace()))
        return
    files = {schemas / f"{name}.json": each for name, each in generated.json_schemas().items()}
    try:
        schemas.mkdir(parents=True, exist_ok=True)
        for path, schema in files.items():
            path.write_bytes(to_json(schema, indent=2) + b"\n")
    except OSError as error:
        raise InvalidInput(f"Cannot write the schemas to {schemas}: {error.strerror}.") from None
    if as_json:
        print_json(list(files))
    else:
        print(printable(f"Wrote {len(files)} schemas to {schemas}."))


@app.command()
def project(
    target: AppArgument,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="From the first event.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Bring an app's own projections up to date. `worker` and `feed` keep them so."""
    import sys
    from contextlib import redirect_stdout

    from backtrail.events import Json
    from backtrail.events.values import as_text
    from backtrail.observability.feed.app import load_parts
    from backtrail.observability.feed.projections import Projection

    with redirect_stdout(sys.stderr):
        found = [part for part in load_parts(target) if isinstance(part, Projection)]
    if not found:
        raise InvalidInput(f"{target} holds no projection. Mark a function with @projection.")

    async def update(engine: "Engine") -> list[dict[str, Json]]:
        return [
            {
                "name": each.name,
                "events": await (each.rebuild if rebuild else each.catch_up)(engine),
                "state": await each.state(engine),
            }
            for each in found
        ]

    results = with_engine(update)
    if as_json:
        print_json(results)
        return
    for result in results:
        events, state = result["events"], result["state"]
        done = "another process is at it" if events is None else f"took {events:,} events"
        print(printable(f"{result['name']}: {done}. {as_text(state) if state else ''}".strip()))
