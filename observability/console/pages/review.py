"""The pages of the review. They only read: their forms post to the API."""

import asyncio
import re
from datetime import date, timedelta

from fastapi import APIRouter, Request, Response
from pydantic_core import to_json
from starlette.responses import HTMLResponse

from backtrail.errors import InvalidInput
from backtrail.observability.console.errors import form_page
from backtrail.observability.console.filters import PagingQuery, PeriodQuery
from backtrail.observability.console.pages.reference import routes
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

    found, is_fallback, problem = None, False, None
    try:
        (found, is_fallback), facets = await console.read(read)
    except InvalidInput as error:
        problem, (_, facets) = error, await console.read(lambda view: None)
    start = found.period.since if found and not period.since else None
    beside = [week_label(start - _WEEK), week_label(start + _WEEK)] if start else None
    return form_page(
        request,
        "review.html",
        problem,
        last_day=_last_day(found),
        report=found,
        facets=facets,
        period=period,
        beside=beside,
        is_fallback=is_fallback,
    )


@router.get("/report.{format}")
async def report_file(console: Console, format: str, period: PeriodQuery) -> Response:
    """Download the report in a format."""
    found = await console.review.report(**period.scope)
    days = (
        f"{found.period.since:%Y-%m-%d} to {last}"
        if found.period.since and (last := _last_day(found))
        else ""
    )
    covered = days if period.since and days else found.period.label
    name = re.sub(r"[^A-Za-z0-9]+", "-", f"report {found.agent or ''} {covered}")[:150]
    return download(formats.render(found, format), f"{name}.{format}")


def _last_day(report: Report | None) -> date | None:
    until = report.period.until if report else None
    return (until - timedelta(microseconds=1)).date() if until else None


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
    rows = ([_cell(value) for value in row] for row in (table.columns, *table.rows))
    return download(await asyncio.to_thread(sheet, rows), "query.csv")


def _cell(value: object) -> object:
    is_nested = isinstance(value, dict | list | tuple)
    return to_json(value, inf_nan_mode="strings").decode() if is_nested else value


@router.get("/reference")
async def reference(request: Request) -> HTMLResponse:
    """List the API's routes."""
    found = routes(request.app.openapi(), str(request.base_url).rstrip("/"))
    return page(request, "reference.html", routes=found)
