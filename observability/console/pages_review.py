"""The pages of the review. They only read: their forms post to the API."""

import asyncio
from datetime import timedelta

from fastapi import APIRouter, Request, Response
from starlette.responses import HTMLResponse

from backtrail.errors import InvalidInput
from backtrail.observability.console import overview
from backtrail.observability.console.desk import TheDesk
from backtrail.observability.console.filters import PagingQuery, PeriodQuery
from backtrail.observability.console.rendering import download, page
from backtrail.projections.report import formats
from backtrail.projections.report.formats.as_csv import sheet
from backtrail.projections.report.period import week_label

router = APIRouter(include_in_schema=False)

_QUERY_SECONDS = 30
_WEEK = timedelta(weeks=1)


@router.get("/report")
async def report(request: Request, desk: TheDesk, period: PeriodQuery) -> HTMLResponse:
    found, facets = await asyncio.gather(
        desk.ask(desk.review.report, **dict(period)), desk.ask(desk.review.read, overview.facets)
    )
    is_fallback = not (period.week or period.since or period.until) and bool(found.weeks_with_runs)
    if is_fallback:
        period = period.model_copy(update={"week": found.weeks_with_runs[-1]})
        found = await desk.ask(desk.review.report, **dict(period))
    start = None if period.since else found.period.since
    beside = [week_label(start - _WEEK), week_label(start + _WEEK)] if start else None
    return page(
        request,
        "review.html",
        report=found,
        facets=facets,
        period=period,
        beside=beside,
        is_fallback=is_fallback,
    )


@router.get("/report.{format}")
async def report_file(desk: TheDesk, format: str, period: PeriodQuery) -> Response:
    text = formats.render(await desk.ask(desk.review.report, **dict(period)), format)
    return download(text, f"report.{format}")


@router.get("/modes")
async def modes(request: Request, desk: TheDesk, paging: PagingQuery) -> HTMLResponse:
    return page(request, "modes.html", modes=await desk.ask(desk.review.modes), paging=paging)


@router.get("/modes/{mode}")
async def mode(request: Request, desk: TheDesk, mode: str, period: PeriodQuery) -> HTMLResponse:
    found, facets = await asyncio.gather(
        desk.ask(desk.review.mode, mode, **dict(period)),
        desk.ask(desk.review.read, overview.facets),
    )
    return page(request, "mode.html", mode=found, facets=facets, period=period)


@router.get("/sql")
async def sql(request: Request, desk: TheDesk, q: str = "") -> HTMLResponse:
    table, problem = None, ""
    try:
        table = await desk.query(q, _QUERY_SECONDS) if q.strip() else None
    except InvalidInput as error:
        problem = str(error)
    return page(request, "sql.html", q=q, table=table, problem=problem)


@router.get("/sql.csv")
async def sql_file(desk: TheDesk, q: str) -> Response:
    table = await desk.query(q, _QUERY_SECONDS)
    return download(await asyncio.to_thread(sheet, [table.columns, *table.rows]), "query.csv")


@router.get("/reference")
async def reference(request: Request) -> HTMLResponse:
    return page(request, "reference.html", document=request.app.openapi())
