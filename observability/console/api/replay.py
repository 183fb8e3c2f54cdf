"""The API for debugging: going back, forking, comparing, replaying and pinning."""

import asyncio
from contextlib import suppress
from secrets import token_hex
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from backtrail.engine.replay.comparing import Comparison
from backtrail.engine.replay.pinning import Pinned
from backtrail.engine.replay.results import Replay
from backtrail.errors import RunNotFound
from backtrail.observability.console import pin_download, requests
from backtrail.observability.console.callers import CurrentCaller
from backtrail.observability.console.permissions import check_new_id, check_tenant
from backtrail.observability.console.rendering import download
from backtrail.observability.console.responses import Moment, Run
from backtrail.observability.console.services import Console, ConsoleServices, RunId
from backtrail.projections.run.state import RunState

router = APIRouter(prefix="/api", tags=["debugging"])

_ZIP = "application/zip"


@router.get("/runs/{run}/at/{step}")
async def at(console: Console, run_id: RunId, step: int) -> Moment:
    """The state before a step, and the prompt that the model was shown for it."""
    return Moment(**(await console.debugger.at(run_id, step)).to_json())


@router.get("/diff")
async def diff(console: Console, caller: CurrentCaller, a: str, b: str) -> Comparison:
    """Compare two runs, step by step."""
    await check_tenant(console, caller, a, b)
    return await console.debugger.diff(await console.recording(a), await console.recording(b))


@router.post("/runs/{run}/replay")
async def replay(
    console: Console, run_id: RunId, body: requests.Replaying = requests.DEFAULT_REPLAY
) -> Replay:
    """Replay the run with the current code. Needs `serve APP`."""
    agent = console.agent_of(await console.recording(run_id))
    return await console.debugger.replay(run_id, agent, **dict(body))


@router.post("/runs/{run}/fork", status_code=201)
async def fork(
    console: Console,
    caller: CurrentCaller,
    run_id: RunId,
    body: requests.Forking,
    wait: Annotated[bool, Query(description="Answer once the fork ends or waits.")] = True,
) -> Run:
    """A new run that keeps the steps before `at`. Needs `serve APP`."""
    agent = console.agent_of(await console.recording(run_id))
    check_new_id(caller, body.id, prefix := f"{run_id}.fork-")
    fork_id = prefix + token_hex(3) if body.id is None else body.id
    if await _load_if_exists(console, fork_id):
        raise HTTPException(409, f"There is already a run {fork_id!r}. Use another id.")
    options = dict(body.model_copy(update={"id": fork_id}))
    forking = asyncio.create_task(console.debugger.fork(run_id, agent, **options))
    while not (await asyncio.wait([forking], timeout=0.05))[0]:
        begun = None if wait else await _load_if_exists(console, fork_id)
        if begun and begun.fork and begun.fork.parent == run_id:  # else another took the id first
            console.engine.services.spawn(asyncio.wait_for(forking, None))
            return Run.of(begun)
    return Run.of(forking.result())


async def _load_if_exists(console: ConsoleServices, run_id: str) -> RunState | None:
    with suppress(RunNotFound):
        return await console.engine.load(run_id)
    return None


@router.post("/runs/{run}/pin")
async def pin(
    console: Console,
    caller: CurrentCaller,
    run_id: RunId,
    body: requests.Pinning = requests.DEFAULT_PIN,
) -> Pinned:
    """Write a test to the server's `--pins` folder, and note it on the mode. Needs `serve APP`."""
    console.agent_of(await console.recording(run_id))  # refuses a server with no APP
    options = dict(caller.signed(body))
    return await console.debugger.pin(run_id, console.app or "", console.pins, **options)


@router.post(
    "/runs/{run}/pin.zip", response_class=Response, responses={200: {"content": {_ZIP: {}}}}
)
async def pin_and_download(
    console: Console,
    caller: CurrentCaller,
    run_id: RunId,
    body: requests.Pinning = requests.DEFAULT_PIN,
) -> Response:
    """Like `pin`, and the reply holds the test and its fixture."""
    pinned = await pin(console, caller, run_id, body)
    content = pin_download.archive(pinned, console.app or "")
    response = download(content, f"{pinned.test_file.stem}.zip", _ZIP)
    response.headers["backtrail-verdict"] = pin_download.verdict(pinned)
    return response
