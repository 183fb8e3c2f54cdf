"""Builds the console's FastAPI app."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from starlette.staticfiles import StaticFiles

from backtrail.errors import BacktrailError
from backtrail.observability.console.access import AccessMiddleware
from backtrail.observability.console.api import replay, review, runs, traces
from backtrail.observability.console.errors import DOCUMENTED, HANDLED, refusal
from backtrail.observability.console.pages import evals as eval_pages
from backtrail.observability.console.pages import review as review_pages
from backtrail.observability.console.pages import runs as run_pages
from backtrail.observability.console.rendering import STATIC, compile_templates
from backtrail.observability.console.services import ConsoleServices
from backtrail.observability.console.status import StatusMonitor
from backtrail.observability.otlp_intake.intake import Intake


def create_app(console: ConsoleServices, token: str, hosts: Collection[str] = ()) -> FastAPI:
    """Return the app. Every route needs the token, including those added later."""
    app = FastAPI(
        title="Backtrail",
        version=version("backtrail"),
        lifespan=_background,
        openapi_url="/api/openapi.json",
        docs_url=None,  # these two pages load their scripts from a CDN
        redoc_url=None,
        dependencies=[Depends(HTTPBearer(auto_error=False))],  # only for the OpenAPI document
        responses=DOCUMENTED,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.console, app.state.intake = console, Intake(console.engine)
    app.state.monitor, app.state.closing = StatusMonitor(console), asyncio.Event()
    for module in (runs, replay, review, traces, run_pages, review_pages, eval_pages):
        app.include_router(module.router)
    for kind in HANDLED:
        app.add_exception_handler(kind, refusal)
    app.add_api_route("/healthz", lambda: "ok", include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))
    app.add_middleware(AccessMiddleware, token=token, hosts=hosts)
    return app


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
    with suppress(BacktrailError):  # the page that needs it will say why
        await app.state.console.review.report(all=True)
