"""The MCP server for coding agents."""

from importlib.util import find_spec
from typing import Annotated

import typer

from backtrail.errors import InvalidInput

app = typer.Typer()


@app.command()
def mcp(
    app: Annotated[
        str | None,
        typer.Option(
            "--app", metavar="APP", help="The agent to replay: file.py:name or module:name"
        ),
    ] = None,
) -> None:
    """Serve the report, modes, runs, diffs, SQL and replay to a coding agent, read-only."""
    import asyncio

    if find_spec("mcp") is None:
        raise InvalidInput(
            """This needs the `mcp` extra. In Backtrail's folder, run: pip install ".[mcp]\""""
        )
    from backtrail.engine.engine import Engine
    from backtrail.observability.mcp_server.server import mcp_server

    async def main() -> None:
        async with Engine(telemetry=False, create=False) as engine:
            await mcp_server(engine, app).run_stdio_async()

    asyncio.run(main())
