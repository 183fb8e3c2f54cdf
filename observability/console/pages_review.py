"""The pages of the review. They only read: their forms post to the API."""

import asyncio
from datetime import timedelta
from typing import Unpack

from fastapi import APIRouter, Request, Response
from starlette.responses import HTMLResponse

from backtrail.engine.review import Review
from backtrail.errors import InvalidInput
from backtrail.observability.console import overview
from backtrail.observability.console.desk import Current, Recent, TheDesk
from backtrail.observability.console.filters import PagingQuery, PeriodQuery
from backtrail.observability.console.rendering import download, page
from backtrail.projections.report import formats
from backtrail.projections.report.formats.as_csv import sheet
from backtrail.projections.report.model import Report
from backtrail.projections.report.period import Scope, week_label

router = APIRouter(include_in_schema=False)

_QUERY_SECONDS = 30
_WEEK = timedelta(weeks=1)


async def report_with_runs(review: Review, **scope: Unpack[Scope]) -> tuple[Report, bool]:
    """And whether an earlier week stands in for this one, which has no runs yet."""
    found = await review.report(**scope)
    if not found.weeks_with_runs or any(map(scope.get, ("week", "since", "until", "all"))):
        return found, False
    return await review.report(agent=scope.get("agent"), week=found.weeks_with_runs[-1]), True


@router.get("/report")
async def report(request: Request, tables: Recent, period: PeriodQuery) -> HTMLResponse:
    (found, is_fallback), facets = await asyncio.gather(
        tables.ask(report_with_runs, **dict(period)), tables.ask(Review.read, overview.facets)
    )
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
async def report_file(tables: Current, format: str, period: PeriodQuery) -> Response:
    text = formats.render(await tables.ask(Review.report, **dict(period)), format)
    return download(text, f"report.{format}")


@router.get("/modes")
async def modes(request: Request, tables: Recent, paging: PagingQuery) -> HTMLResponse:
    return page(request, "modes.html", modes=await tables.ask(Review.modes), paging=paging)


@router.get("/modes/{mode}")
async def mode(request: Request, tables: Recent, mode: str, period: PeriodQuery) -> HTMLResponse:
    found, facets = await asyncio.gather(
        tables.ask(Review.mode, mode, **dict(period)),
        tables.ask(Review.read, overview.facets),
    )
    return page(request, "mode.html", mode=found, facets=facets, period=period)


@router.get("/sql")
async def sql(request: Request, desk: TheDesk, tables: Recent, q: str = "") -> HTMLResponse:
    table, problem = None, ""
    try:
        table = await desk.queries.run(tables, q, _QUERY_SECONDS) if q.strip() else None
    except InvalidInput as error:
        problem = str(error)
    return page(request, "sql.html", q=q, table=table, problem=problem)


@router.get("/sql.csv")
async def sql_file(desk: TheDesk, tables: Current, q: str) -> Response:
    table = await desk.queries.run(tables, q, _QUERY_SECONDS)
    return download(await asyncio.to_thread(sheet, [table.columns, *table.rows]), "query.csv")


@router.get("/reference")
async def reference(request: Request) -> HTMLResponse:
    return page(request, "reference.html", document=request.app.openapi())
