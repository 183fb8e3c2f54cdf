"""The pages that list evals, show one, and compare two."""

from fastapi import APIRouter, Request
from starlette.responses import HTMLResponse

from backtrail.engine.evals.formats import counted, worst_first
from backtrail.observability.console.filters import PagingQuery
from backtrail.observability.console.rendering import page
from backtrail.observability.console.services import Console

router = APIRouter(include_in_schema=False)


@router.get("/evals")
async def evals(request: Request, console: Console, paging: PagingQuery) -> HTMLResponse:
    """List the evals, the latest first."""
    past = await console.debugger.evals.past()
    return page(request, "evals.html", evals=past, paging=paging, counted=counted)


@router.get("/evals/cases")
async def eval_cases(
    request: Request, console: Console, paging: PagingQuery, a: str, b: str = ""
) -> HTMLResponse:
    """Show the cases of one eval, or of two side by side."""
    if not b:
        cases = worst_first(await console.debugger.evals.cases(a))
        rows = [(case.run, [case]) for case in cases]
        return page(request, "eval_cases.html", names=[a], rows=rows, test=None, paging=paging)
    found = await console.debugger.evals.compare(a, b)
    pairs = [(pair.run, [pair.a, pair.b]) for pair in found.cases]
    test = found.test or "They have no judged case in common."
    return page(request, "eval_cases.html", names=[a, b], rows=pairs, test=test, paging=paging)
