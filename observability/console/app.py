"""Builds the console's FastAPI app."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib.metadata import version

from fastapi import Depends, FastAPI, Request
from fastapi.security import HTTPBearer
from starlette.responses import JSONResponse
from starlette.staticfiles import StaticFiles

from backtrail.errors import BacktrailError
from backtrail.observability.console.access import AccessMiddleware
from backtrail.observability.console.api import replay, review, runs, traces
from backtrail.observability.console.callers import Authenticator, Proxy
from backtrail.observability.console.errors import DOCUMENTED, HANDLED, refusal
from backtrail.observability.console.outages import OutageMiddleware
from backtrail.observability.console.pages import evals as eval_pages
from backtrail.observability.console.pages import inbox as inbox_pages
from backtrail.observability.console.pages import review as review_pages
from backtrail.observability.console.pages import runs as run_pages
from backtrail.observability.console.permissions import authorize
from backtrail.observability.console.rendering import STATIC, compile_templates
from backtrail.observability.console.services import ConsoleServices
from backtrail.observability.console.status import StatusMonitor, note_banner
from backtrail.observability.console.tokens import TokenStore
from backtrail.observability.otlp_intake.intake import Intake


def create_app(
    console: ConsoleServices, token: str, hosts: Collection[str] = (), proxy: Proxy | None = None
) -> FastAPI:
    """Return the app. `token` is the owner's. Every route is guarded, also one added later."""
    app = FastAPI(
        title="Backtrail",
        version=version("backtrail"),
        lifespan=_background,
        openapi_url="/api/openapi.json",
        docs_url=None,  # these two pages load their scripts from a CDN
        redoc_url=None,
        # The second is only for the OpenAPI document.
        dependencies=[Depends(authorize), Depends(HTTPBearer(auto_error=False))],
        responses=DOCUMENTED,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.console, app.state.intake = console, Intake(console.engine)
    app.state.monitor, app.state.closing = StatusMonitor(console), asyncio.Event()
    for module in (runs, replay, review, traces):
        app.include_router(module.router)
    for module in (run_pages, inbox_pages, review_pages, eval_pages):
        app.include_router(module.router, dependencies=[Depends(note_banner)])
    for kind in HANDLED:
        app.add_exception_handler(kind, refusal)
    app.add_route("/healthz", _health, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))
    app.state.authenticator = Authenticator(
        token, TokenStore(console.engine.home), proxy or Proxy()
    )
    app.add_middleware(OutageMiddleware, log=console.engine.log)
    app.add_middleware(AccessMiddleware, authenticator=app.state.authenticator, hosts=hosts)
    return app


async def _health(request: Request) -> JSONResponse:
    """Say "ok" once the log has answered."""
    await request.app.state.console.version()
    return JSONResponse("ok")


@asynccontextmanager
async def _background(app: FastAPI) -> AsyncIterator[None]:
    """Run the background tasks while the server is up, and stop them in reverse order."""
    console: ConsoleServices = app.state.console
    intake: Intake = app.state.intake
    console.queries.get_ready()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(console.queries.close)
        stack.callback(asyncio.create_task(_warm_up(app)).cancel)
        stack.callback(asyncio.create_task(app.state.monitor.keep_up()).cancel)
        stack.push_async_callback(intake.finish)
        stack.callback(asyncio.create_task(intake.run()).cancel)
        yield


async def _warm_up(app: FastAPI) -> None:
    """Fill the caches, so that the first visitor does not wait for them."""
    await asyncio.to_thread(compile_templates)
    await asyncio.to_thread(app.openapi)
    review, now = app.state.console.review, app.state.console.clock()
    with suppress(BacktrailError):  # the page that needs it will say why
        shown, _ = await review.read(lambda view: review_pages.report_to_show(view, {}, now))
        await review.report(week=shown.history[-2].label)  # a meeting is about the week before
        await review.report(all=True)
