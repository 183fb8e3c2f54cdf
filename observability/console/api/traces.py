"""The OTLP/HTTP endpoint."""

from fastapi import APIRouter, HTTPException, Request, Response

from backtrail.observability.otlp_intake.wire import JSON, PROTOBUF

router = APIRouter(prefix="/v1", tags=["traces"])


@router.post("/traces", openapi_extra={"requestBody": {"content": {PROTOBUF: {}, JSON: {}}}})
async def traces(request: Request) -> Response:
    """Take spans. The reply comes once they are on disk."""
    media_type = _media_type(request)
    reply = await request.app.state.intake.receive(await request.body(), media_type)
    return Response(reply, media_type=media_type)


@router.post("/metrics", include_in_schema=False)
@router.post("/logs", include_in_schema=False)
async def discard(request: Request) -> Response:
    """Accept and drop metrics and logs, since an SDK would log an error for each refusal."""
    media_type = _media_type(request)
    return Response(b"{}" if media_type == JSON else b"", media_type=media_type)


def _media_type(request: Request) -> str:
    found = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if found not in (PROTOBUF, JSON):
        raise HTTPException(415, f"Expected the type {PROTOBUF} or {JSON}; found {found!r}.")
    return found
