"""The five ways in. Each opens on an engine's home, and yields what it adds to a case."""

import asyncio
import json
import os
import shlex
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import PIPE
from typing import Any

import httpx

from backtrail import Engine, Feed
from bench.features.desk import APP, desk

PATIENCE = 600
PROGRAM = str(Path(sys.executable).with_name("backtrail"))


def _environment(home: Path) -> dict[str, str]:
    return os.environ | {"BACKTRAIL_HOME": str(home)}


async def _start(
    home: Path, *arguments: str, stderr: int | None = None
) -> asyncio.subprocess.Process:
    return await asyncio.create_subprocess_exec(
        PROGRAM, *arguments, env=_environment(home), stdout=PIPE, stderr=stderr
    )


@asynccontextmanager
async def python(engine: Engine) -> AsyncIterator[dict[str, Any]]:
    yield {}


@asynccontextmanager
async def cli(engine: Engine) -> AsyncIterator[dict[str, Any]]:
    """A request is a command line. The time is that of the whole process."""

    async def printed(request: str, home: Path = engine.home) -> str:
        process = await _start(home, *shlex.split(request), stderr=PIPE)
        output, errors = await process.communicate()
        if not output:
            raise RuntimeError(f"backtrail {request[:200]}: {errors.decode()}")
        return output.decode()

    async def send(request: str, home: Path = engine.home) -> Any:
        return json.loads(await printed(f"{request} --json", home))

    yield {"send": send, "printed": printed}


@asynccontextmanager
async def http(engine: Engine) -> AsyncIterator[dict[str, Any]]:
    """A request is a method, a path under /api, and perhaps a JSON body."""

    async def send(request: str) -> Any:
        method, path, *body = request.split(maxsplit=2)
        response = await client.request(method, f"/api{path}", content="".join(body))
        return response.raise_for_status().json()

    pins = str(engine.home.with_name("pins"))
    server = await _start(
        engine.home, "serve", APP, "--port=0", "--no-worker", "--json", "--pins", pins
    )
    try:
        about = json.loads(await server.stdout.readline())
        headers = {"Authorization": f"Bearer {about['token']}", "Content-Type": "application/json"}
        client = httpx.AsyncClient(base_url=about["address"], headers=headers, timeout=PATIENCE)
        async with client:
            await send("GET /status")
            yield {"send": send, "client": client}
    finally:
        server.terminate()
        await server.communicate()


@asynccontextmanager
async def nats(engine: Engine) -> AsyncIterator[dict[str, Any]]:
    """A request is a command's name and its JSON body."""

    async def send(request: str) -> Any:
        name, body = request.split(maxsplit=1)
        message = await client.request(f"backtrail.commands.{name}", body.encode(), PATIENCE)
        if not (reply := json.loads(message.data))["ok"]:
            raise RuntimeError(f"{request}: {reply['message']}")
        return reply["run"]

    async with Feed(engine, desk, events=False), await engine.backend.server.connect() as client:
        yield {"send": send, "client": client}


@asynccontextmanager
async def mcp(engine: Engine) -> AsyncIterator[dict[str, Any]]:
    """A request is a tool's name and its JSON arguments."""
    from mcp import Client, StdioServerParameters

    async def send(request: str) -> str:
        name, arguments = request.split(maxsplit=1)
        result = await client.call_tool(name, json.loads(arguments))
        if result.is_error:
            raise RuntimeError(f"{request}: {result.content}")
        return result.content[0].text

    server = StdioServerParameters(
        command=PROGRAM, args=["mcp", "--app", APP], env=_environment(engine.home)
    )
    async with Client(server) as client:
        yield {"send": send}


INTERFACES = {each.__name__: each for each in (python, cli, http, nats, mcp)}
