"""The API for the review: the report, failure modes and SQL."""

from typing import Any

from fastapi import APIRouter, Response
from pydantic_core import to_json

from backtrail.observability.console import requests
from backtrail.observability.console.filters import PeriodQuery
from backtrail.observability.console.services import TheDesk
from backtrail.projections.report.listings import ModeDetail
from backtrail.projections.report.model import ModeReport, Report

router = APIRouter(prefix="/api", tags=["review"])


@router.get("/report")
async def report(desk: TheDesk, period: PeriodQuery) -> Report:
    """For the current week, unless told otherwise."""
    return await desk.review.report(**period.scope)


@router.get("/modes")
async def modes(desk: TheDesk, period: PeriodQuery) -> list[ModeReport]:
    """For all time, unless told otherwise."""
    return await desk.review.modes(**period.scope)


@router.get("/modes/{mode}")
async def mode(desk: TheDesk, mode: str, period: PeriodQuery) -> ModeDetail:
    """One mode, with its evidence, signatures and history."""
    return await desk.review.mode(mode, **period.scope)


@router.post("/modes/{mode}/note")
async def note(desk: TheDesk, mode: str, body: requests.Note) -> ModeDetail:
    """What is not given stays as it was, and empty text clears it."""
    return await desk.review.note(mode, **dict(body))


@router.post("/modes/{mode}/resolve")
async def resolve_mode(desk: TheDesk, mode: str, body: requests.Fixed) -> ModeDetail:
    """It has regressed if it fails a later run, on `version` or a newer one."""
    return await desk.review.resolve(mode, **dict(body))


@router.post("/modes/{mode}/ignore")
async def ignore(desk: TheDesk, mode: str, body: requests.Reasoned) -> ModeDetail:
    """Its runs still count, but it is never flagged."""
    return await desk.review.ignore(mode, **dict(body))


@router.post("/modes/{mode}/reopen")
async def reopen(desk: TheDesk, mode: str, body: requests.Signed) -> ModeDetail:
    """Take back `resolve` or `ignore`."""
    return await desk.review.reopen(mode, by=body.by)


@router.post("/modes/{mode}/merge")
async def merge(desk: TheDesk, mode: str, body: requests.Named) -> ModeDetail:
    """Merge the modes in `ids` into this one."""
    return await desk.review.merge(mode, *body.ids, by=body.by)


@router.post("/modes/{mode}/split")
async def split(desk: TheDesk, mode: str, body: requests.Named) -> ModeDetail:
    """Move the signatures in `ids` to a mode of their own, which is returned."""
    return await desk.review.split(mode, *body.ids, by=body.by)


@router.post("/sql", response_model=list[dict[str, Any]])
async def sql(desk: TheDesk, body: requests.Sql) -> Response:
    """One SELECT, in a locked-down process. The reply is a list of row objects."""
    table = await desk.queries.run(body.query, body.timeout)
    return Response(to_json(table.records(), inf_nan_mode="strings"), media_type="application/json")
