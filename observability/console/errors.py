"""An error as a response: JSON for a program, and a page for a person."""

from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from backtrail.errors import BacktrailError, InvalidInput, ServerError
from backtrail.observability.console.rendering import page

HANDLED = BacktrailError, HTTPException, RequestValidationError
_STATUSES = (LookupError, 404), (InvalidInput, 400), (ServerError, 503)


class Refusal(BaseModel):
    """The body of an error reply."""

    message: str


DOCUMENTED: dict[int | str, dict[str, object]] = {
    "4XX": {"model": Refusal, "description": "Refused. Nothing of the request was stored."},
    503: {"model": Refusal, "description": "NATS refused, or could not be reached."},
}


def refusal(request: Request, error: Exception) -> Response:
    """Return the response for an error, with the HTTP status that fits it."""
    status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 500)
    message, headers = str(error), None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
        status, message = 422, "; ".join(problems)
    if request.scope["path"].startswith(("/api/", "/v1/")):
        return JSONResponse(Refusal(message=message).model_dump(), status, headers)
    title = "Sign in" if status == 401 else HTTPStatus(status).phrase
    response = page(request, "refusal.html", title=title, message=message, status=status)
    response.status_code = status
    response.headers.update(headers or {})
    return response
