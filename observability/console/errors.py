"""An error as a response: JSON for a program, and a page for a person."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from backtrail.errors import BacktrailError, InvalidInput, ServerError
from backtrail.observability.console.rendering import page
from backtrail.observability.console.shared_review import EditConflict

logger = logging.getLogger("backtrail.console")

HANDLED = BacktrailError, HTTPException, RequestValidationError
MAYBE_STORED = "This may have been stored, or may yet be. Look again before you decide otherwise."
_TELL_THE_OPERATOR = "Tell whoever runs this console: its output says what to do."
_TITLES = {401: "Sign in", 422: "This address has a mistake"}
_FIELD_NAME = re.compile(r"(?!(?:str|int|float|bool|datetime)$)[^\W\d]\w*")
"""Pydantic's path to a value also holds indexes, and the members of unions."""
_FAULTS = {"missing": "is missing", "extra_forbidden": "is not one that this takes"}
_TYPES = {
    "string": "text",
    **dict.fromkeys(("float", "decimal"), "a number"),
    **dict.fromkeys(("dict", "model", "dataclass"), "a JSON object"),
    "int": "a whole number",
    "bool": "true or false",
    "list": "a list",
}
_STATUSES = (LookupError, 404), (EditConflict, 409), (InvalidInput, 400), (ServerError, 503)


class Refusal(BaseModel):
    """The body of an error reply."""

    message: str
    current: dict[str, str] | None = Field(
        default=None, description="After a conflict, the notes as someone else has left them."
    )


DOCUMENTED: dict[int | str, dict[str, object]] = {
    "4XX": {"model": Refusal, "description": "Refused. Nothing of the request was stored."},
    503: {"model": Refusal, "description": "NATS is away. Says whether it may be stored."},
}


def is_for_a_program(request: Request) -> bool:
    """Tell whether the reply is JSON and not a page."""
    return bool(request.scope["path"].startswith(("/api/", "/v1/", "/healthz")))


def status_of(error: Exception) -> int:
    """Return the HTTP status that fits one of Backtrail's errors."""
    return next((status for kind, status in _STATUSES if isinstance(error, kind)), 500)


def refusal(request: Request, error: Exception) -> Response:
    """Return the response for an error, with the HTTP status that fits it."""
    status, message, headers = status_of(error), str(error), None
    refused: list[str] = []
    if isinstance(error, BacktrailError) and error.remedy:
        logger.error("%s", error)
        message = message.removesuffix(error.remedy) + _TELL_THE_OPERATOR
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        status, message = 422, problems_in_words(error.errors(), "The request")
        refused = [str(part) for problem in error.errors() for part in problem["loc"][1:2]]
    elif isinstance(error, ServerError) and request.method == "POST":
        message = f"{message} {MAYBE_STORED}"
    if is_for_a_program(request):
        body = Refusal(message=message, current=vars(error).get("current"))
        return JSONResponse(body.model_dump(exclude_none=True), status, headers)
    title = _TITLES.get(status) or HTTPStatus(status).phrase
    said = {"title": title, "message": message, "status": status, "refused": refused}
    response = page(request, "refusal.html", fields=request.query_params.multi_items(), **said)
    response.status_code = status
    response.headers.update(headers or {})
    return response


def form_page(
    request: Request, template: str, problem: Exception | None, /, **values: object
) -> HTMLResponse:
    """Render a page that has a form. With a `problem`, the form stays and the page says why."""
    response = page(request, template, problem=str(problem or ""), **values)
    response.status_code = status_of(problem) if problem else 200
    return response


def problems_in_words(problems: Sequence[Mapping[str, Any]], whole: str) -> str:
    """Reword Pydantic's errors for a person. `whole` names the value that has the fields."""
    faults: dict[str, dict[str, None]] = defaultdict(dict)
    for problem in problems[:5]:
        names = [part for part in problem["loc"][1:] if _FIELD_NAME.fullmatch(str(part))]
        faults[f"The field “{names[-1]}”" if names else whole][_fault(problem)] = None
    return " ".join(f"{field} {', or '.join(own)}." for field, own in faults.items())


def _fault(problem: Mapping[str, Any]) -> str:
    if (kind := problem["type"]) in _FAULTS:
        return _FAULTS[kind]
    wanted, _, how = kind.partition("_")
    if wanted in _TYPES and how in ("type", "parsing", "from_float", "attributes_type"):
        return f"should be {_TYPES[wanted]}"
    said = problem["msg"].removeprefix("Value error, ").removesuffix(".")
    rule = re.match(r"\w+ (should .*)", said)
    return rule[1] if rule else f"is refused: {said}"
