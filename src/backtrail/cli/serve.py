"""`backtrail serve`."""

import json
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import quote

import typer

from backtrail.cli.output import JsonOption
from backtrail.cli.resident import log_to_stderr, on_stop_signal
from backtrail.errors import InvalidInput

app = typer.Typer()


@app.command()
def serve(
    target: Annotated[
        str | None,
        typer.Argument(metavar="[APP]", help="file.py:name or module:name, to fork and replay."),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8700,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A name to answer as. Repeatable.")
    ] = None,
    worker: Annotated[
        bool | None,
        typer.Option(help="Drive APP's runs too.  [default: only on the embedded server]"),
    ] = None,
    pins: Annotated[Path, typer.Option(help="Where pinned tests go.")] = Path("tests/pinned"),
    trusted_proxy: Annotated[
        list[str] | None,
        typer.Option(metavar="ADDRESS", help="A proxy that signs people in. Repeatable."),
    ] = None,
    proxy_header: Annotated[
        str, typer.Option(metavar="NAME", help="The header in which it names the user.")
    ] = "X-Forwarded-Email",
    proxy_role: Annotated[
        Literal["viewer", "approver", "admin"] | None,
        typer.Option(help="For its users who have no token.  [default: they are refused]"),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Open the web console, the JSON API and the OTLP endpoint."""
    import asyncio
    import gc
    from contextlib import AsyncExitStack
    from ipaddress import ip_network

    from backtrail.engine.engine import Engine
    from backtrail.observability.console.app import create_app
    from backtrail.observability.console.callers import Proxy
    from backtrail.observability.console.server import Server, address_of, listen
    from backtrail.observability.console.services import ConsoleServices
    from backtrail.observability.console.tokens import home_token, ingest_token
    from backtrail.observability.telemetry.attach import attach

    if worker and not target:
        raise InvalidInput("A worker needs the agent's code. Use `backtrail serve APP --worker`.")
    if proxy_role and not trusted_proxy:
        raise InvalidInput("--proxy-role needs the proxy's address. Add --trusted-proxy ADDRESS.")
    try:
        proxy = Proxy([ip_network(each) for each in trusted_proxy or ()], proxy_header, proxy_role)
    except ValueError as error:
        raise InvalidInput(f"--trusted-proxy takes an IP address or a network: {error}.") from None

    async def main() -> None:
        async with AsyncExitStack() as stack:
            listener = stack.enter_context(listen(host, port))
            engine = await stack.enter_async_context(Engine(telemetry=False))
            console, token = ConsoleServices(engine, target, pins), home_token(engine.home)
            log_to_stderr()
            await stack.enter_async_context(attach(engine, resident=True))
            # On a shared server, a console on someone's laptop must not take real work unasked.
            is_own = engine.backend.server and engine.backend.server.embedded
            if console.agents and (is_own if worker is None else worker):
                from backtrail.engine.workers.worker import Worker
                from backtrail.observability.feed.app import load_parts
                from backtrail.observability.feed.schedules import running_schedules

                await stack.enter_async_context(Worker(engine, console.agents))
                await stack.enter_async_context(running_schedules(engine, load_parts(str(target))))
            server = Server(create_app(console, token, [host, *(allow_host or ())], proxy))
            loop = asyncio.get_running_loop()
            on_stop_signal(lambda: loop.call_soon_threadsafe(server.stop))
            # A report makes many small objects, and would set off a search of all for cycles.
            gc.freeze()
            gc.set_threshold(100_000)
            print(_greeting(address_of(listener), token, ingest_token(token), as_json), flush=True)
            await server.serve([listener])

    asyncio.run(main())


def _greeting(address: str, token: str, for_traces: str, as_json: bool) -> str:
    link = f"{address}/?token={quote(token, safe='')}"
    if as_json:
        return json.dumps(
            {"link": link, "address": address, "token": token, "ingest_token": for_traces}
        )
    return (
        f"The console is at {link}\n"
        "That link may do everything. For others: backtrail token add NAME --role viewer\n\n"
        "For traces from an agent on another framework:\n"
        f"  export OTEL_EXPORTER_OTLP_ENDPOINT={address}\n"
        f"  export OTEL_EXPORTER_OTLP_HEADERS=authorization=Bearer%20{for_traces}\n"
    )
