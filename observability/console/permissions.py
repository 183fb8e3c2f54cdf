"""Who may use each route. A route that is not named here is for admins who have no tenant."""

from typing import NamedTuple

from fastapi import HTTPException, Request

from backtrail.errors import RunNotFound
from backtrail.observability.console.callers import Caller
from backtrail.observability.console.services import Console, ConsoleServices, run_id_of
from backtrail.observability.console.tokens import Role


class Rule(NamedTuple):
    """The lowest role that may use a route, and whether a tenant's token may."""

    role: Role
    tenants: bool


_RUN, _MODE = "/api/runs/{run}", "/api/modes/{mode}"
_DECISIONS = "approve", "reject", "resolve", "send", "pause", "resume", "cancel", "verdict"
_MODE_EDITS = "note", "resolve", "ignore", "reopen", "merge", "split"
_ROUTES = {
    Rule("ingest", tenants=False): ["POST /v1/traces", "POST /v1/metrics", "POST /v1/logs"],
    Rule("viewer", tenants=True): [
        *(f"GET {_RUN}{part}" for part in ("", "/events", "/stream", "/at/{step}")),
        *("GET /api/diff", "GET /api/status", "GET /compare", "GET /reference"),
        *("GET /runs/{run}", "GET /runs/{run}/outcome"),
        *("GET /", "GET /runs", "GET /inbox", "GET /api/runs", "GET /api/inbox"),
        *("GET /unexplained", "GET /api/unexplained", "GET /runs/{run}/mode"),
        *("GET /api/report", "GET /api/modes", f"GET {_MODE}"),
        *("GET /report", "GET /report.{format}", "GET /modes", "GET /modes/{mode}"),
    ],
    # A query can read the files behind the tables, which hold all tenants' runs.
    Rule("viewer", tenants=False): [
        *("POST /api/sql", "GET /sql", "GET /sql.csv", "GET /mode-choices"),
        *("GET /evals", "GET /evals/cases"),
    ],
    Rule("approver", tenants=True): [f"POST {_RUN}/{name}" for name in _DECISIONS],
    Rule("approver", tenants=False): [f"POST {_MODE}/{name}" for name in _MODE_EDITS],
    Rule("admin", tenants=True): [
        *("POST /api/runs", "POST /runs/{run}/replay"),
        *(f"POST {_RUN}/{name}" for name in ("fork", "replay", "correct", "edit_data")),
    ],
}
_RULES = {route: rule for rule, routes in _ROUTES.items() for route in routes}


def rule_for(method: str, path: str) -> Rule:
    """Return the rule of a route, given its path as it is declared."""
    return _RULES.get(f"{method.upper()} {path}", Rule("admin", tenants=False))


async def authorize(request: Request, console: Console) -> None:
    """Refuse a caller whose role is too low for the route, or who names another tenant's run."""
    caller: Caller = request.state.caller
    rule = rule_for(request.method, request.scope["route"].path)
    if not caller.has(rule.role):
        raise HTTPException(
            403, f"This needs the role {rule.role}, and {caller.name} has the role {caller.role}."
        )
    if caller.tenant and not rule.tenants:
        raise HTTPException(
            403, f"This covers all tenants, and {caller.name} is limited to {caller.tenant}."
        )
    if "run" in request.path_params:
        await check_tenant(console, caller, run_id_of(request.path_params["run"]))


async def check_tenant(console: ConsoleServices, caller: Caller, *run_ids: str) -> None:
    """Answer for another tenant's run as for one that does not exist."""
    for run_id in run_ids if caller.tenant else ():
        if (await console.recording(run_id)).state.tenant != caller.tenant:
            raise RunNotFound(run_id)


def check_new_id(caller: Caller, run_id: str | None, own_prefix: str = "") -> None:
    """Keep a tenant from taking an id that another tenant's sub-agent will need.

    `own_prefix` may hold slashes, since no sub-agent's id begins with it.
    """
    if caller.tenant and "/" in (run_id or "").removeprefix(own_prefix):
        raise HTTPException(403, f"Ids with a slash are for sub-agents; found {run_id!r}.")
