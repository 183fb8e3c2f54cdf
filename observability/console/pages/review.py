"""The pages of the review. They only read: their forms post to the API."""

import asyncio
import re
from datetime import date, timedelta

from fastapi import APIRouter, Request, Response
from pydantic_core import to_json
from starlette.responses import HTMLResponse

from backtrail.errors import InvalidInput
from backtrail.observability.console.callers import CurrentCaller
from backtrail.observability.console.errors import form_page
from backtrail.observability.console.filters import PagedQuery, PeriodQuery, SqlQuery
from backtrail.observability.console.names import within
from backtrail.observability.console.pages.reference import routes
from backtrail.observability.console.rendering import download, page
from backtrail.observability.console.services import LIVE, CallersReview, Console
from backtrail.projections.report import formats
from backtrail.projections.report.build import build_report, stand_in_week
from backtrail.projections.report.formats.as_csv import sheet
from backtrail.projections.report.listings import mode_detail
from backtrail.projections.report.model import Report
from backtrail.projections.report.period import Scope, week_label
from backtrail.projections.report.unexplained import UnexplainedRun, unexplained
from backtrail.projections.review.view import View

router = APIRouter(include_in_schema=False)

_QUERY_SECONDS = 30
_WEEK = timedelta(weeks=1)


@router.get("/report", dependencies=LIVE)
async def report(
    request: Request, console: Console, caller: CurrentCaller, period: PeriodQuery
) -> HTMLResponse:
    """Show the report for a period."""
    both, facets, problem = await console.try_read(
        lambda view: report_to_show(view, period.scope, console.clock()), caller.tenant
    )
    found, is_fallback = both or (None, False)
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


def report_to_show(view: View, scope: Scope, now: float) -> tuple[Report, bool]:
    """Return the report, and whether the latest week with runs stands in for this one."""
    week = stand_in_week(view, scope, now)
    return build_report(view, scope | {"week": week} if week else scope, now), bool(week)


@router.get("/report.{format}")
async def report_file(review: CallersReview, format: str, period: PeriodQuery) -> Response:
    """Download the report in a format."""
    found = await review.report(**period.scope)
    days = (
        f"{found.period.since:%Y-%m-%d} to {last}"
        if found.period.since and (last := _last_day(found))
        else ""
    )
    covered = days if period.since and days else found.period.label
    whose = (within(name, 50) for name in (found.tenant, found.agent) if name)
    name = re.sub(r"[\W_]+", "-", " ".join(["report", *whose, covered]))
    content = formats.render(found, format, commands=False).encode(formats.encoding_of(format))
    return download(content, f"{name}.{format}")


def _last_day(report: Report | None) -> date | None:
    until = report.period.until if report else None
    return (until - timedelta(microseconds=1)).date() if until else None


@router.get("/modes", dependencies=LIVE)
async def modes(request: Request, review: CallersReview, wanted: PagedQuery) -> HTMLResponse:
    """List the failure modes."""
    found = await review.modes(**wanted.scope)
    return page(request, "modes.html", modes=found, wanted=wanted)


@router.get("/mode-choices")
async def mode_choices(request: Request, console: Console) -> HTMLResponse:
    """List the modes that a finding can name, as options."""
    _, facets = await console.read(lambda view: None, tenant=None)
    return page(request, "mode_choices.html", facets=facets)


@router.get("/modes/{mode}", dependencies=LIVE)
async def mode(
    request: Request, console: Console, caller: CurrentCaller, mode: str, period: PeriodQuery
) -> HTMLResponse:
    """Show one failure mode."""

    def read(view: View) -> dict[str, object]:
        found = view.catalog.find(mode)
        return {
            "mode": mode_detail(view, mode, period.scope, console.clock()),
            "former": mode if found.has_replaced(mode) else "",
            "merged": view.catalog.merged_in(found),
            "splits": view.catalog.splits(found),
        }

    values, facets = await console.read(read, caller.tenant)
    return page(request, "mode.html", facets=facets, period=period, **values)


@router.get("/unexplained", dependencies=LIVE)
async def queue(
    request: Request, console: Console, caller: CurrentCaller, wanted: PagedQuery
) -> HTMLResponse:
    """List the failed runs with no known cause."""

    def read(view: View) -> list[UnexplainedRun]:
        return unexplained(view, wanted.scope, console.clock(), wanted.limit, wanted.offset)

    found, facets, problem = await console.try_read(read, caller.tenant)
    return form_page(request, "unexplained.html", problem, runs=found, facets=facets, wanted=wanted)


@router.get("/sql")
async def sql(request: Request, console: Console, wanted: SqlQuery) -> HTMLResponse:
    """Show the query form, and the result of `q`."""
    table, problem = None, ""
    try:
        if wanted.q.strip():
            table = await console.queries.run(wanted.q, _QUERY_SECONDS, wanted.owner)
    except InvalidInput as error:
        problem = str(error)
    return page(request, "sql.html", q=wanted.q, wanted=wanted, table=table, problem=problem)


@router.get("/sql.csv")
async def sql_file(console: Console, wanted: SqlQuery) -> Response:
    """Download the result of `q` as CSV."""
    table = await console.queries.run(wanted.q, _QUERY_SECONDS, wanted.owner)
    rows = ([_cell(value) for value in row] for row in (table.columns, *table.rows))
    text = await asyncio.to_thread(sheet, rows)
    return download(text.encode(formats.encoding_of("csv")), "query.csv")


def _cell(value: object) -> object:
    is_nested = isinstance(value, dict | list | tuple)
    return to_json(value, inf_nan_mode="strings").decode() if is_nested else value


@router.get("/reference")
async def reference(request: Request) -> HTMLResponse:
    """List the API's routes."""
    found = routes(request.app.openapi(), str(request.base_url).rstrip("/"))
    return page(request, "reference.html", routes=found)
