"""The API for runs: submitting, reading, following and deciding."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Query, Request, Response
from starlette.responses import StreamingResponse

from backtrail.engine.runtime.reused_ids import IdTaken
from backtrail.engine.runtime.streaming import Progress, Token
from backtrail.errors import InvalidInput
from backtrail.events import Event
from backtrail.events.commit import AnyEvent
from backtrail.observability.console import inbox, requests
from backtrail.observability.console.filters import PagingQuery, RunQuery
from backtrail.observability.console.rendering import link
from backtrail.observability.console.responses import OpenDecision, Run
from backtrail.observability.console.services import RunId, TheDesk
from backtrail.observability.console.status import Status, TheStatus
from backtrail.projections.report.listings import RunSummary

router = APIRouter(prefix="/api", tags=["runs"])

_HEARTBEAT_SECONDS = 15
_EVENT_STREAM = "text/event-stream"


@router.get("/status")
async def status(found: TheStatus) -> Status:
    """Open breakers, lean mode, and how many decisions are open."""
    return found


@router.get("/inbox", name="inbox")
async def decisions(response: Response, desk: TheDesk, paging: PagingQuery) -> list[OpenDecision]:
    """Approvals, questions and writes in doubt. `limit` and `offset` count runs."""
    found, more = await inbox.decisions(desk, paging)
    if more:
        address = link("/api/inbox", limit=paging.limit, offset=paging.offset + paging.limit)
        response.headers["link"] = f'<{address}>; rel="next"'
    return [each.reply() for each in found]


@router.get("/runs")
async def runs(desk: TheDesk, wanted: RunQuery) -> list[RunSummary]:
    """List runs, the latest first."""
    return await desk.review.runs(**dict(wanted))


@router.post("/runs", status_code=202)
async def submit(desk: TheDesk, body: requests.Submission) -> Run:
    """Leave a run to workers. Needs `serve APP`."""
    options = dict(body)
    agent = desk.agent(options.pop("agent"))
    try:
        return Run.of(await desk.engine.submit(agent, **options))
    except IdTaken as error:
        raise HTTPException(409, str(error)) from None


@router.get("/runs/{run}")
async def show(desk: TheDesk, run_id: RunId) -> Run:
    """The run's state."""
    return Run.of(await desk.engine.load(run_id))


@router.get("/runs/{run}/events", response_model=list[AnyEvent])
async def events(desk: TheDesk, run_id: RunId) -> Sequence[Event]:
    """The run's events so far."""
    return await desk.engine.events(run_id)


@router.get(
    "/runs/{run}/stream",
    response_class=StreamingResponse,
    responses={
        200: {"content": {_EVENT_STREAM: {}}},
        204: {"description": "The run has ended, and nothing is left to send."},
    },
)
async def stream(
    request: Request,
    desk: TheDesk,
    run_id: RunId,
    after: Annotated[int, Query(description="How many stored events to skip.")] = 0,
    last_event_id: Annotated[int | None, Header()] = None,
) -> StreamingResponse:
    """Server-sent events, past and to come, until the run ends."""
    run, skip = (await desk.recording(run_id)).state, last_event_id or after
    if run.ended and skip >= run.events:
        return StreamingResponse(iter(()), 204)  # which tells a browser not to reconnect
    frames = _frames(desk.engine.follow(run_id), skip)
    return StreamingResponse(
        _kept_alive(frames, request.app.state.closing), 200, None, _EVENT_STREAM
    )


async def _frames(events: AsyncIterator[Event], skip: int) -> AsyncIterator[str]:
    position = 0
    async for event in events:
        if isinstance(event, Progress | Token):
            yield f"data: {event.model_dump_json()}\n\n"
        elif (position := position + 1) > skip:
            yield f"id: {position}\ndata: {event.model_dump_json()}\n\n"


async def _kept_alive(frames: AsyncIterator[str], closing: asyncio.Event) -> AsyncIterator[str]:
    """With a comment now and then, for proxies. It ends when the server does."""
    closed = asyncio.ensure_future(closing.wait())
    coming = asyncio.ensure_future(anext(frames))
    try:
        with suppress(StopAsyncIteration):
            yield ":\n\n"
            while not closed.done():
                await asyncio.wait(
                    [coming, closed], timeout=_HEARTBEAT_SECONDS, return_when="FIRST_COMPLETED"
                )
                if coming.done():
                    frame, coming = coming.result(), asyncio.ensure_future(anext(frames))
                    yield frame
                else:
                    yield ":\n\n"
    finally:
        closed.cancel()
        coming.cancel()


@router.post("/runs/{run}/approve")
async def approve(desk: TheDesk, run_id: RunId, body: requests.OnCall) -> Run:
    """Let a call run with its recorded arguments."""
    return Run.of(await desk.engine.approve(run_id, **dict(body)))


@router.post("/runs/{run}/reject")
async def reject(desk: TheDesk, run_id: RunId, body: requests.OnCall) -> Run:
    """Refuse a call. The model is told the reason."""
    return Run.of(await desk.engine.reject(run_id, **dict(body)))


@router.post("/runs/{run}/resolve")
async def resolve(desk: TheDesk, run_id: RunId, body: requests.Resolution) -> Run:
    """Settle a write in doubt. One that did not happen is tried again."""
    if not body.happened and body.attempt is None:
        # Clients send again after a timeout, and the repeat would settle a later attempt.
        for wait in (await desk.engine.load(run_id)).waiting:
            if wait.call_id == body.call_id and (wait.attempt or 0) > 1:
                raise InvalidInput(
                    f"Call {wait.call_id} of run {run_id!r} has been tried again. If attempt "
                    f'{wait.attempt} did not happen either, say so with "attempt": {wait.attempt}.'
                )
    return Run.of(await desk.engine.resolve(run_id, **dict(body)))


@router.post("/runs/{run}/send")
async def send(desk: TheDesk, run_id: RunId, body: requests.Said) -> Run:
    """Answer the run's question, or add a message to its next prompt."""
    return Run.of(await desk.engine.send(run_id, **dict(body)))


@router.post("/runs/{run}/pause")
async def pause(desk: TheDesk, run_id: RunId, body: requests.Reasoned = requests.NO_REASON) -> Run:
    """Let the calls under way finish, and start no other."""
    return Run.of(await desk.engine.pause(run_id, **dict(body)))


@router.post("/runs/{run}/resume")
async def resume(desk: TheDesk, run_id: RunId, body: requests.Reasoned = requests.NO_REASON) -> Run:
    """End a pause."""
    return Run.of(await desk.engine.resume(run_id, **dict(body)))


@router.post("/runs/{run}/cancel")
async def cancel(desk: TheDesk, run_id: RunId, body: requests.Reasoned = requests.NO_REASON) -> Run:
    """End a run. A write under way finishes first."""
    return Run.of(await desk.engine.cancel(run_id, **dict(body)))


@router.post("/runs/{run}/correct")
async def correct(desk: TheDesk, run_id: RunId, body: requests.Correction) -> Run:
    """Replace a call's result in a paused run."""
    return Run.of(await desk.engine.correct(run_id, **dict(body)))


@router.post("/runs/{run}/verdict")
async def verdict(desk: TheDesk, run_id: RunId, body: requests.Judgement) -> Run:
    """Say whether an ended run did its job."""
    return Run.of(await desk.engine.verdict(run_id, **dict(body)))
