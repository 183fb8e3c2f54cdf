"""The API for runs: submitting, reading, following and deciding."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, suppress
from typing import Annotated, Any

from fastapi import APIRouter, Header, HTTPException, Query, Request, Response
from starlette.responses import StreamingResponse

from backtrail.engine.runtime.commands import DECISIONS, Decision
from backtrail.engine.runtime.reused_ids import IdTaken
from backtrail.engine.runtime.streaming import Live
from backtrail.errors import RunNotFound
from backtrail.events import Event
from backtrail.events.commit import AnyEvent
from backtrail.observability.console import deciding, inbox, requests
from backtrail.observability.console.callers import Caller, CurrentCaller
from backtrail.observability.console.filters import InboxQuery, RunQuery
from backtrail.observability.console.permissions import check_new_id, check_tenant
from backtrail.observability.console.rendering import link
from backtrail.observability.console.responses import Decided, OpenDecision, Run
from backtrail.observability.console.services import CallersReview, Console, RunId
from backtrail.observability.console.status import CurrentStatus, Status
from backtrail.projections.report.listings import RunSummary

router = APIRouter(prefix="/api", tags=["runs"])

_HEARTBEAT_SECONDS = 15
_EVENT_STREAM = "text/event-stream"


@router.get("/status")
async def status(found: CurrentStatus) -> Status:
    """Open breakers, lean mode, and how many decisions are open."""
    return found


@router.get("/inbox", name="inbox")
async def decisions(response: Response, console: Console, wanted: InboxQuery) -> list[OpenDecision]:
    """Approvals, questions and writes in doubt. `limit` and `offset` count runs."""
    found = await inbox.decisions(console, wanted)
    if found.more:
        query = wanted.model_dump(exclude_defaults=True) | {"offset": wanted.offset + wanted.limit}
        address = link("/api/inbox", **query)
        response.headers["link"] = f'<{address}>; rel="next"'
    return [each.reply() for each in found.pending]


@router.get("/runs")
async def runs(review: CallersReview, wanted: RunQuery) -> list[RunSummary]:
    """List runs, the latest first."""
    return await review.runs(**wanted.arguments)


@router.post("/runs", status_code=202)
async def submit(console: Console, caller: CurrentCaller, body: requests.Submission) -> Run:
    """Leave a run to workers. Needs `serve APP`."""
    options = dict(body)
    agent = console.agent(options.pop("agent"))
    if caller.tenant:
        options["tenant"] = await _own_tenant(console, caller, body)
    try:
        return Run.of(await console.engine.submit(agent, **options))
    except IdTaken as error:
        raise HTTPException(409, str(error)) from None


async def _own_tenant(console: Console, caller: Caller, body: requests.Submission) -> str | None:
    """Refuse a submission that names another tenant or one of its runs, and tell nothing of it."""
    if body.tenant not in (None, caller.tenant):
        raise HTTPException(403, f"{caller.name} may start runs only for {caller.tenant}.")
    check_new_id(caller, body.id)
    if body.continues is not None:
        await check_tenant(console, caller, body.continues)
    with suppress(RunNotFound):
        if body.id is not None and (await console.engine.load(body.id)).tenant != caller.tenant:
            raise HTTPException(409, f"The id {body.id!r} is taken. Use another.")
    return caller.tenant


@router.get("/runs/{run}")
async def show(console: Console, run_id: RunId) -> Run:
    """The run's state."""
    return Run.of(await console.engine.load(run_id))


@router.get("/runs/{run}/events", response_model=list[AnyEvent])
async def events(console: Console, run_id: RunId) -> Sequence[Event]:
    """The run's events so far."""
    return await console.engine.events(run_id)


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
    console: Console,
    run_id: RunId,
    after: Annotated[int, Query(description="How many stored events to skip.")] = 0,
    last_event_id: Annotated[int | None, Header()] = None,
) -> StreamingResponse:
    """Server-sent events, past and to come, until the run ends."""
    run, skip = (await console.recording(run_id)).state, last_event_id or after
    if run.ended and skip >= run.events:
        return StreamingResponse(iter(()), 204)  # which tells a browser not to reconnect
    frames = _frames(console.engine.follow(run_id), skip)
    kept_alive = _kept_alive(frames, request.app.state.closing)
    return StreamingResponse(_while_admitted(kept_alive, request), 200, None, _EVENT_STREAM)


async def _while_admitted(frames: AsyncGenerator[str], request: Request) -> AsyncIterator[str]:
    """End the stream once its token has been revoked."""
    async with aclosing(frames):
        with suppress(HTTPException):
            async for frame in frames:
                if request.app.state.authenticator.caller(request) != request.state.caller:
                    return
                yield frame


async def _frames(events: AsyncIterator[Event], skip: int) -> AsyncIterator[str]:
    position = 0
    async for event in events:
        if isinstance(event, Live):
            yield f"data: {event.model_dump_json()}\n\n"
        elif (position := position + 1) > skip:
            yield f"id: {position}\ndata: {event.model_dump_json()}\n\n"


async def _kept_alive(frames: AsyncIterator[str], closing: asyncio.Event) -> AsyncGenerator[str]:
    """Pass frames on, with heartbeats so that proxies keep the stream, until the server stops."""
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


def _add_decision_route(name: str, model: type[Decision]) -> None:
    needs_body = any(field.is_required() for field in model.model_fields.values())
    default: Any = ... if needs_body else model()  # to FastAPI, `...` means required

    async def decide(
        console: Console,
        caller: CurrentCaller,
        run_id: RunId,
        premise: Annotated[requests.Premise, Query()],
        body: Decision = default,
    ) -> Decided:
        return await deciding.decide(console, caller, run_id, caller.signed(body), premise)

    decide.__annotations__["body"] = model
    router.post(f"/runs/{{run}}/{name}", name=name, description=model.__doc__)(decide)


for _name, _model in DECISIONS.items():
    _add_decision_route(_name, _model)
