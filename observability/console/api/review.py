"""The API for the review: the report, failure modes and SQL."""

from typing import Any

from fastapi import APIRouter, Response
from pydantic_core import to_json

from backtrail.observability.console import requests
from backtrail.observability.console.callers import CurrentCaller
from backtrail.observability.console.filters import PagedQuery, PeriodQuery
from backtrail.observability.console.services import CallersReview, Console
from backtrail.projections.report.listings import ModeDetail
from backtrail.projections.report.model import ModeReport, Report
from backtrail.projections.report.period import Owner
from backtrail.projections.report.unexplained import UnexplainedRun

router = APIRouter(prefix="/api", tags=["review"])


@router.get("/report")
async def report(review: CallersReview, period: PeriodQuery) -> Report:
    """Return the report, by default for the current week."""
    return await review.report(**period.scope)


@router.get("/unexplained")
async def unexplained(review: CallersReview, wanted: PagedQuery) -> list[UnexplainedRun]:
    """List the failed runs with no known cause, the most representative first."""
    return await review.unexplained(limit=wanted.limit, offset=wanted.offset, **wanted.scope)


@router.get("/modes")
async def modes(review: CallersReview, period: PeriodQuery) -> list[ModeReport]:
    """List the failure modes, by default for all time."""
    return await review.modes(**period.scope)


@router.get("/modes/{mode}")
async def mode(review: CallersReview, mode: str, period: PeriodQuery) -> ModeDetail:
    """One mode, with its evidence, signatures and history."""
    return await review.mode(mode, **period.scope)


@router.post("/modes/{mode}/note")
async def note(
    console: Console, caller: CurrentCaller, mode: str, body: requests.Note
) -> ModeDetail:
    """Set notes on a mode. What is not given stays as it was, and empty text clears it."""
    fields = body.model_dump(exclude={"by", "was"})
    return await console.review.note_over(mode, fields, body.was, caller.signed(body).by)


@router.post("/modes/{mode}/resolve")
async def resolve_mode(
    console: Console, caller: CurrentCaller, mode: str, body: requests.Fixed
) -> ModeDetail:
    """Mark a mode as fixed. It has regressed if it fails a later run, on `version` or newer."""
    return await console.review.mark_over(mode, "resolved", **dict(caller.signed(body)))


@router.post("/modes/{mode}/ignore")
async def ignore(
    console: Console, caller: CurrentCaller, mode: str, body: requests.Ignoring
) -> ModeDetail:
    """Stop flagging a mode. Its runs still count."""
    return await console.review.mark_over(mode, "ignored", **dict(caller.signed(body)))


@router.post("/modes/{mode}/reopen")
async def reopen(
    console: Console, caller: CurrentCaller, mode: str, body: requests.Marking
) -> ModeDetail:
    """Take back `resolve` or `ignore`."""
    return await console.review.mark_over(mode, "open", **dict(caller.signed(body)))


@router.post("/modes/{mode}/merge")
async def merge(
    console: Console, caller: CurrentCaller, mode: str, body: requests.Named
) -> ModeDetail:
    """Merge the modes in `ids` into this one."""
    return await console.review.merge(mode, *body.ids, by=caller.signed(body).by)


@router.post("/modes/{mode}/split")
async def split(
    console: Console, caller: CurrentCaller, mode: str, body: requests.Named
) -> ModeDetail:
    """Move the signatures in `ids` to a mode of their own, which is returned."""
    return await console.review.split(mode, *body.ids, by=caller.signed(body).by)


@router.post("/sql", response_model=list[dict[str, Any]])
async def sql(console: Console, body: requests.Sql) -> Response:
    """One SELECT, in a locked-down process. The reply is a list of row objects."""
    owner = Owner(tenant=body.tenant, metadata=body.metadata)
    table = await console.queries.run(body.query, body.timeout, owner)
    return Response(to_json(table.records(), inf_nan_mode="strings"), media_type="application/json")
