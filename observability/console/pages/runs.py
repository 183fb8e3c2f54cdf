"""The pages about runs. They only read: their forms post to the API."""

import asyncio
from datetime import tzinfo
from typing import Any, Literal

from fastapi import APIRouter, HTTPException, Request
from starlette.responses import HTMLResponse, RedirectResponse

from backtrail.engine.agents.agent import Agent
from backtrail.engine.replay.comparing import compare
from backtrail.engine.replay.current_code import has_function_model, runnable
from backtrail.engine.replay.recording import Recording
from backtrail.engine.replay.results import FINDINGS
from backtrail.engine.replay.time_travel import moment
from backtrail.engine.workflows.planning import graph_of
from backtrail.errors import InvalidInput
from backtrail.events import Observation
from backtrail.observability.console import inbox, requests
from backtrail.observability.console.filters import PagingQuery, RunQuery
from backtrail.observability.console.pages.graphs import draw
from backtrail.observability.console.pages.outline import Outline
from backtrail.observability.console.rendering import page
from backtrail.observability.console.services import LIVE, Console, ConsoleServices, RunId
from backtrail.projections.report.listings import RUN_STATES, list_runs, primary_mode
from backtrail.projections.review.settings import zone
from backtrail.projections.run.blame import failed

router = APIRouter(include_in_schema=False)

Tab = Literal["step", "prompt", "state", "events", "fork", "replay"]
_PEERS = 10


@router.get("/", dependencies=LIVE)
@router.get("/runs", dependencies=LIVE)
async def runs(request: Request, console: Console, wanted: RunQuery) -> HTMLResponse:
    """List the runs that match the filters."""
    one_more: dict[str, Any] = dict(wanted, limit=wanted.limit + 1)  # is there a next page?
    found, facets = await console.read(lambda view: list_runs(view, console.clock(), **one_more))
    return page(
        request,
        "runs.html",
        runs=found[: wanted.limit],
        more=len(found) > wanted.limit,
        wanted=wanted,
        facets=facets,
        states=RUN_STATES,
        agents=console.agents,
    )


@router.get("/runs/{run}")
async def run(
    request: Request,
    console: Console,
    run_id: RunId,
    step: int | None = None,
    tab: Tab = "step",
    pane: bool = False,
    full: bool = False,
) -> HTMLResponse:
    """Show a run. `pane` leaves out the list of steps, and `full` shortens nothing."""
    recording = await console.recording(run_id)
    outline, state = Outline(recording), recording.state
    if not 0 <= (number := outline.focus if step is None else step) <= outline.last:
        raise InvalidInput(f"Run {run_id!r} has no step {step}. Choose from 0 to {outline.last}.")
    agent, no_agent = None, ""
    try:
        agent = console.agent_of(recording)
    except InvalidInput as error:
        no_agent = str(error)
    graph = graph_of(agent, state) if agent and not pane else None
    return page(
        request,
        "pane.html" if pane else "run.html",
        run=state,
        outline=outline,
        part=outline.parts[number],
        tab=tab,
        full=full,
        moment=moment(recording, max(number, 1)) if tab in ("prompt", "state") else None,
        instructions=recording.definitions[state.definition].instructions,
        pending=inbox.pending(state),
        agent=agent,
        no_agent=no_agent,
        **(_replay_choices(recording, agent) if agent and tab == "replay" else {}),
        drawing=draw(graph, state) if graph else None,
        pins=console.pins,
        zone=await _zone(console),
        now=console.clock(),
    )


@router.get("/runs/{run}/mode")
async def its_mode(console: Console, run_id: RunId) -> RedirectResponse:
    """Redirect to the run's failure mode, so that the run's page never waits for the tables."""
    if not (mode := await console.review.read(lambda view: primary_mode(view, run_id))):
        raise HTTPException(404, f"Run {run_id!r} is not counted under a failure mode.")
    return RedirectResponse(f"/modes/{mode}")


@router.post("/runs/{run}/replay")
async def replay(
    request: Request, console: Console, run_id: RunId, body: requests.Replaying
) -> HTMLResponse:
    """Replay a run, or retest a failed one. It is a POST, since it runs the user's code."""
    recording = await console.recording(run_id)
    agent = console.agent_of(recording)
    if failed(recording.state):
        result = await console.debugger.retest(run_id, agent, tools=body.tools)
    else:
        result = await console.debugger.replay(run_id, agent, **dict(body))
    return page(request, "replay.html", result=result, findings=FINDINGS)


@router.get("/compare", dependencies=LIVE)
async def side_by_side(
    request: Request, console: Console, a: str = "", b: str = ""
) -> HTMLResponse:
    """Compare two runs."""
    pair = [await console.recording(run_id) for run_id in (a, b)] if a and b else []
    peers = []
    if a and not b:
        agent = (await console.recording(a)).state.agent
        peers = await console.review.runs(agent=agent, status="completed", limit=_PEERS)
    return page(
        request,
        "compare.html",
        peers=[peer for peer in peers if peer.id != a],
        **({"version": None} if all(each.state.ended for each in pair) else {}),  # it is final
        comparison=await asyncio.to_thread(compare, *pair) if pair else None,
        runs=[each.state for each in pair],
    )


@router.get("/inbox", dependencies=LIVE)
async def decisions(request: Request, console: Console, paging: PagingQuery) -> HTMLResponse:
    """List the pending decisions."""
    found, more = await inbox.decisions(console, paging)
    return page(
        request,
        "inbox.html",
        pending=found,
        more=more,
        paging=paging,
        zone=await _zone(console),
        now=console.clock(),
    )


def _replay_choices(recording: Recording, agent: Agent) -> dict[str, object]:
    used = {event.tool for event in recording.events if type(event) is Observation}
    reads = [tool for tool in runnable(agent).values() if tool.effect == "read"]
    return {
        "rerunnable": [tool for tool in reads if tool.name in used],
        # The test of a failed run runs it anyway.
        "can_run_model": has_function_model(agent) and not failed(recording.state),
    }


async def _zone(console: ConsoleServices) -> tzinfo:
    return zone((await console.review.settings()).timezone)
