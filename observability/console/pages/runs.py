"""The pages about runs. They only read: their forms post to the API."""

from contextlib import suppress
from typing import Literal

from fastapi import APIRouter, HTTPException, Request
from starlette.responses import HTMLResponse, RedirectResponse

from backtrail.engine.agents.agent import Agent
from backtrail.engine.flows.waits import WAITS
from backtrail.engine.models.protocol import Program
from backtrail.engine.replay.current_code import CurrentCode, has_function_model, runnable
from backtrail.engine.replay.recording import Recording
from backtrail.engine.replay.results import FINDINGS
from backtrail.engine.replay.time_travel import moment
from backtrail.engine.workflows.planning import graph_of
from backtrail.engine.workflows.workflow import Workflow
from backtrail.errors import InvalidInput, RunNotFound
from backtrail.events import Observation
from backtrail.observability.console import inbox, requests
from backtrail.observability.console.callers import Caller, CurrentCaller
from backtrail.observability.console.errors import form_page
from backtrail.observability.console.filters import RunQuery
from backtrail.observability.console.pages.graphs import draw
from backtrail.observability.console.pages.outline import Outline
from backtrail.observability.console.permissions import check_tenant
from backtrail.observability.console.rendering import page
from backtrail.observability.console.services import (
    LIVE,
    CallersReview,
    Console,
    ConsoleServices,
    RunId,
)
from backtrail.projections.report.listings import RUN_STATES, RunSummary, list_runs, primary_mode
from backtrail.projections.review.view import View
from backtrail.projections.run.blame import failed
from backtrail.projections.run.state import RunState

router = APIRouter(include_in_schema=False)

Tab = Literal["step", "prompt", "state", "events", "fork", "replay"]
_PEERS = 10


@router.get("/", dependencies=LIVE)
@router.get("/runs", dependencies=LIVE)
async def runs(
    request: Request, console: Console, caller: CurrentCaller, wanted: RunQuery
) -> HTMLResponse:
    """List the runs that match the filters."""

    def read(view: View) -> list[RunSummary]:
        # One more than is shown tells whether there is a next page.
        one_more = wanted.arguments
        one_more["limit"] += 1
        return list_runs(view, console.clock(), **one_more)

    listed, facets, problem = await console.try_read(read, caller.tenant)
    found = listed or []
    return form_page(
        request,
        "runs.html",
        problem,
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
    findings = await console.findings(recording, fresh=not pane)
    outline, state = Outline(recording, findings), recording.state
    if not 0 <= (number := outline.focus if step is None else step) <= outline.last:
        raise InvalidInput(f"Run {run_id!r} has no step {step}. Choose from 0 to {outline.last}.")
    agent, no_agent = None, ""
    try:
        agent = console.agent_of(recording)
    except InvalidInput as error:
        no_agent = str(error)
    shows_progress = not state.ended and (not pane or (number, tab) == (outline.last, "step"))
    progress, stands_still = await _progress(console, state) if shows_progress else ("", False)
    graph = graph_of(agent, state) if agent and not pane else None
    definition = recording.definitions[state.definition]
    is_flow = {tool.name for tool in WAITS} <= {tool.name for tool in definition.tools}
    return page(
        request,
        "pane.html" if pane else "run.html",
        run=state,
        outline=outline,
        findings=findings,
        part=outline.parts[number],
        tab=tab,
        full=full,
        moment=moment(recording, max(number, 1)) if tab in ("prompt", "state") else None,
        instructions=definition.instructions,
        is_program=is_flow or bool(agent and isinstance(agent.model, Program | Workflow)),
        pending=await inbox.pending(console, recording),
        agent=agent,
        no_agent=no_agent,
        **(_replay_choices(recording, agent) if agent and tab == "replay" else {}),
        drawing=draw(graph, state) if graph else None,
        pins=console.pins,
        progress=progress,
        stands_still=stands_still,
        loaded_at=console.loaded_at,
        changed_file=console.changed_file() if tab in ("fork", "replay") else "",
        zone=await console.zone(),
        now=console.clock(),
    )


@router.get("/runs/{run}/mode")
async def its_mode(review: CallersReview, run_id: RunId) -> RedirectResponse:
    """Redirect to the run's failure mode, so that the run's page never waits for the tables."""
    if not (mode := await review.read(lambda view: primary_mode(view, run_id))):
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
    request: Request, console: Console, caller: CurrentCaller, a: str = "", b: str = ""
) -> HTMLResponse:
    """Compare two runs."""
    pair, peers, problem = [], [], None
    a, b = [await _pasted(console, caller, run_id) for run_id in (a, b)]
    try:
        await check_tenant(console, caller, *filter(None, (a, b)))
        if a and b:
            pair = [await console.recording(run_id) for run_id in (a, b)]
        elif a:
            agent = (await console.recording(a)).state.agent
            peers = await console.review.runs(
                agent=agent, status="completed", tenant=caller.tenant, limit=_PEERS
            )
    except RunNotFound as error:
        problem = error
    return form_page(
        request,
        "compare.html",
        problem,
        peers=[peer for peer in peers if peer.id != a],
        **({"version": None} if all(each.state.ended for each in pair) else {}),  # it is final
        comparison=await console.debugger.diff(*pair) if pair else None,
        runs=[each.state for each in pair],
    )


async def _pasted(console: ConsoleServices, caller: Caller, run_id: str) -> str:
    """Drop the space around an id, unless a run has that very id."""
    with suppress(RunNotFound):
        if run_id != run_id.strip():
            await check_tenant(console, caller, run_id)
            return (await console.recording(run_id)).state.id
    return run_id.strip()


def _replay_choices(recording: Recording, agent: Agent) -> dict[str, object]:
    seen = [event for event in recording.events if type(event) is Observation]
    used, erred = {each.tool for each in seen}, {each.tool for each in seen if each.error}
    tools = [tool for tool in runnable(agent).values() if tool not in WAITS]
    return {
        # A write may act again, so it is offered only where there is a fault to look into.
        "rerunnable": [t for t in tools if t.name in (used if t.effect == "read" else erred)],
        # A flow, a workflow and the test of a failed run do so anyway.
        "can_run_model": has_function_model(agent)
        and not (CurrentCode(agent).model or failed(recording.state)),
    }


async def _progress(console: ConsoleServices, run: RunState) -> tuple[str, bool]:
    """Say who has an open run, and whether it stands still. The log cannot know a worker died."""
    if run.worker and await console.engine.services.presence.holds(run.worker):
        return "A worker is on it.", False
    if run.waiting:
        return "The run waits.", False
    lost = "The worker that had it is gone. " if run.worker else ""
    if await console.has_worker(run.agent):
        return f"{lost}The run waits for a worker to take it.", False
    return f"{lost}No worker serves {run.agent}, so the run stands still until one does.", True
