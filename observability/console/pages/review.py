"""The pages of the review. They only read: their forms post to the API."""

import asyncio
from datetime import timedelta

from fastapi import APIRouter, Request, Response
from starlette.responses import HTMLResponse

from backtrail.errors import InvalidInput
from backtrail.observability.console.filters import PagingQuery, PeriodQuery
from backtrail.observability.console.rendering import download, page
from backtrail.observability.console.services import LIVE, Console
from backtrail.projections.report import formats
from backtrail.projections.report.build import build_report, stand_in_week
from backtrail.projections.report.formats.as_csv import sheet
from backtrail.projections.report.listings import mode_detail
from backtrail.projections.report.model import Report
from backtrail.projections.report.period import week_label
from backtrail.projections.review.view import View

router = APIRouter(include_in_schema=False)

_QUERY_SECONDS = 30
_WEEK = timedelta(weeks=1)


@router.get("/report", dependencies=LIVE)
async def report(request: Request, console: Console, period: PeriodQuery) -> HTMLResponse:
    """Show the report for a period."""

    def read(view: View) -> tuple[Report, bool]:
        scope, now = period.scope, console.clock()
        if week := stand_in_week(view, scope, now):
            scope["week"] = week
        return build_report(view, scope, now), bool(week)

    (found, is_fallback), facets = await console.read(read)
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
async def report_file(console: Console, format: str, period: PeriodQuery) -> Response:
    """Download the report in a format."""
    text = formats.render(await console.review.report(**period.scope), format)
    return download(text, f"report.{format}")


@router.get("/modes", dependencies=LIVE)
async def modes(request: Request, console: Console, paging: PagingQuery) -> HTMLResponse:
    """List the failure modes."""
    return page(request, "modes.html", modes=await console.review.modes(), paging=paging)


@router.get("/modes/{mode}", dependencies=LIVE)
async def mode(request: Request, console: Console, mode: str, period: PeriodQuery) -> HTMLResponse:
    """Show one failure mode."""
    found, facets = await console.read(
        lambda view: mode_detail(view, mode, period.scope, console.clock())
    )
    return page(request, "mode.html", mode=found, facets=facets, period=period)


@router.get("/sql")
async def sql(request: Request, console: Console, q: str = "") -> HTMLResponse:
    """Show the query form, and the result of `q`."""
    table, problem = None, ""
    try:
        table = await console.queries.run(q, _QUERY_SECONDS) if q.strip() else None
    except InvalidInput as error:
        problem = str(error)
    return page(request, "sql.html", q=q, table=table, problem=problem)


@router.get("/sql.csv")
async def sql_file(console: Console, q: str) -> Response:
    """Download the result of `q` as CSV."""
    table = await console.queries.run(q, _QUERY_SECONDS)
    return download(await asyncio.to_thread(sheet, [table.columns, *table.rows]), "query.csv")


@router.get("/reference")
async def reference(request: Request) -> HTMLResponse:
    """List the API's routes."""
    return page(request, "reference.html", document=request.app.openapi())
