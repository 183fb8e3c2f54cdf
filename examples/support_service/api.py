"""The HTTP side. It records runs and reads them, and leaves the driving to workers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated

from agents import support
from database import tenant_with
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import Base64Bytes, BaseModel

from backtrail import BacktrailError, Document, Engine, RunNotFound, RunState, ServerError

engine = Engine()


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with engine:
        yield


api = FastAPI(lifespan=lifespan)


class Message(BaseModel):
    text: str
    pdf: Base64Bytes | None = None
    after: str | None = None
    """The id of the turn before this one."""


class Turn(BaseModel):
    id: str
    status: str
    answer: str | None
    to_approve: list[str]

    @classmethod
    def of(cls, run: RunState[str]) -> "Turn":
        return cls(
            id=run.id,
            status=run.status,
            answer=run.result if run.status == "completed" else None,
            to_approve=[w.call_id for w in run.waiting if w.reason == "approval" and w.call_id],
        )


def caller(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    if tenant := tenant_with(bearer.credentials):
        return tenant
    raise HTTPException(401, "No shop has this key.")


Tenant = Annotated[str, Depends(caller)]


async def own_turn(turn_id: str, tenant: Tenant) -> RunState[str]:
    """Another shop's turn looks like one that does not exist."""
    with suppress(RunNotFound):
        run = await engine.load(turn_id, support)
        if (run.tenant, run.agent) == (tenant, support.name):
            return run
    raise HTTPException(404, "There is no such turn.")


OwnTurn = Annotated[RunState[str], Depends(own_turn)]


@api.exception_handler(BacktrailError)
def refused(_: Request, error: BacktrailError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 503 if isinstance(error, ServerError) else 409)


@api.post("/turns")
async def say(message: Message, tenant: Tenant) -> Turn:
    before = await own_turn(message.after, tenant) if message.after else None
    said = [message.text, Document.of(message.pdf)] if message.pdf else message.text
    return Turn.of(await engine.submit(support, said, tenant=tenant, continues=before))


@api.get("/turns/{turn_id}")
async def show(run: OwnTurn) -> Turn:
    return Turn.of(run)


@api.get("/turns/{turn_id}/stream")
async def stream(run: OwnTurn) -> StreamingResponse:
    """Send the reply as it is written, and then the turn, once it has ended or waits."""

    async def frames() -> AsyncIterator[str]:
        async for event in engine.follow(run, until="waiting"):
            if event.type == "token":
                yield f"event: token\ndata: {event.model_dump_json(include={'text', 'offset'})}\n\n"
        turn = Turn.of(await engine.load(run, support))
        yield f"event: turn\ndata: {turn.model_dump_json()}\n\n"

    return StreamingResponse(frames(), media_type="text/event-stream")


@api.post("/turns/{turn_id}/approvals/{call_id}", status_code=204)
async def approve(run: OwnTurn, call_id: str, tenant: Tenant) -> None:
    await engine.approve(run, call_id, by=tenant)
