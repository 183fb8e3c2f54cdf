"""The inbox page, and what it asks about a card that is no longer listed."""

from fastapi import APIRouter, Request
from starlette.responses import HTMLResponse, PlainTextResponse

from backtrail.errors import InvalidInput
from backtrail.observability.console import inbox
from backtrail.observability.console.errors import form_page
from backtrail.observability.console.filters import InboxQuery
from backtrail.observability.console.services import LIVE, Console, RunId
from backtrail.projections.report.text import one_line

router = APIRouter(include_in_schema=False)


@router.get("/inbox", dependencies=LIVE)
async def decisions(request: Request, console: Console, wanted: InboxQuery) -> HTMLResponse:
    """List the pending decisions."""
    found, problem = inbox.Page([], more=False, total=0, agents=[]), None
    try:
        found = await inbox.decisions(console, wanted)
    except InvalidInput as error:
        problem = error
    return form_page(
        request,
        "inbox.html",
        problem,
        found=found,
        wanted=wanted,
        zone=await console.zone(),
        now=console.clock(),
    )


@router.get("/runs/{run}/outcome")
async def outcome(
    console: Console, run_id: RunId, call_id: str, reason: str, attempt: int, decided: int
) -> PlainTextResponse:
    """Say what became of a card, or nothing while it is open."""
    ticket = inbox.Ticket(call_id, reason, attempt, decided)
    return PlainTextResponse(one_line(inbox.outcome(await console.recordings.one(run_id), ticket)))
