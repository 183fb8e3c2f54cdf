"""The server's tools. Their docstrings are what the coding agent reads."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

from pydantic import Field
from pydantic_core import to_json

from backtrail.engine.debugging.debugger import Debugger
from backtrail.engine.engine import Engine
from backtrail.engine.review.review import Review
from backtrail.errors import InvalidInput
from backtrail.events import Event
from backtrail.observability.mcp_server.pages import page_of
from backtrail.observability.mcp_server.replaying import ReplayJob, replay_apart
from backtrail.projections.report.formats import render
from backtrail.projections.report.formats.as_text import plain, unwrapped
from backtrail.projections.report.formats.listings import mode_page, modes_table
from backtrail.projections.report.listings import primary_mode
from backtrail.projections.run.timeline import timeline

Page = Annotated[int, Field(ge=1, description="A long answer comes in pages.")]
Week = Annotated[str | None, Field(description='An ISO week such as 2026-W53, "this" or "last".')]
Time = Annotated[str | None, Field(description="An ISO date or time.")]
ModeId = Annotated[str, Field(description="Such as FM-3f9a41c0.")]
Status = Literal["completed", "failed", "unknown", "cancelled", "open", "running", "waiting"]

_RUNS_A_PAGE = 20
_ENTRY_CHARS = 1_000


class Tools:
    """Reads one log for a coding agent. Each public method is a tool."""

    def __init__(self, engine: Engine, app: str | None) -> None:
        self._engine, self._review, self._app = engine, Review(engine), app

    async def report(
        self,
        week: Week = None,
        since: Time = None,
        until: Time = None,
        all: bool = False,
        agent: str | None = None,
        page: Page = 1,
    ) -> str:
        """What failed and why, with the id of each failure mode. By default, for this week."""
        report = await self._review.report(
            week=week, since=since, until=until, all=all, agent=agent
        )
        return page_of(render(report, "markdown"), page)

    async def modes(
        self,
        week: Week = None,
        since: Time = None,
        until: Time = None,
        agent: str | None = None,
        page: Page = 1,
    ) -> str:
        """List the failure modes, the largest first. One fix should cure all of a mode's runs."""
        found = await self._review.modes(week=week, since=since, until=until, agent=agent)
        return page_of(unwrapped(modes_table(found)) if found else "No failures.", page)

    async def mode(self, id: ModeId, page: Page = 1) -> str:
        """One failure mode in full: its evidence, example runs, and what people have noted."""
        return page_of(plain(mode_page(await self._review.mode(id))), page)

    async def runs(
        self,
        mode: ModeId | None = None,
        status: Status | None = None,
        agent: str | None = None,
        search: Annotated[str | None, Field(description="In ids, inputs, calls, errors.")] = None,
        week: Week = None,
        since: Time = None,
        until: Time = None,
        page: Annotated[Page, Field(le=10**9)] = 1,
    ) -> str:
        """List runs, the latest first, one JSON object a line. With a mode, those it failed."""
        found = await self._review.runs(
            status=status,
            mode=mode,
            search=search,
            limit=_RUNS_A_PAGE + 1,
            offset=(page - 1) * _RUNS_A_PAGE,
            agent=agent,
            week=week,
            since=since,
            until=until,
        )
        lines = [_json(dict(run) | {"task": run.task[:100]}) for run in found[:_RUNS_A_PAGE]]
        if len(found) > _RUNS_A_PAGE:
            lines.append(f"[For more, call again with page={page + 1}.]")
        return "\n".join(lines) or "No runs."

    async def run(
        self,
        id: str,
        step: Annotated[int | None, Field(ge=0, description="Only this step, uncut.")] = None,
        page: Page = 1,
    ) -> str:
        """One run step by step: messages, calls, results, verdicts and findings."""
        run = await self._engine.load(id)
        if step is not None and step > len(run.steps):
            raise InvalidInput(f"Run {id!r} has steps 0 to {len(run.steps)}; found {step}.")
        mode = await self._review.read(lambda view: primary_mode(view, id))
        about = {"agent": run.agent, "version": run.version, "outcome": run.outcome, "mode": mode}
        lines = _steps(await self._engine.events(id), step)
        return page_of("\n".join((_json({"id": id} | about), *lines)), page)

    async def diff(self, a: str, b: str, page: Page = 1) -> str:
        """Compare two runs by id: their first divergence, writes and outcomes, then each step."""
        comparison = (await Debugger(self._engine).diff(a, b)).to_json()
        rows = comparison.pop("rows")
        parts = (f"{name}: {_json(value)}" for name, value in reversed(comparison.items()))
        return page_of("\n".join((*parts, "steps:", *map(_json, rows))), page)

    async def sql(self, query: str, page: Page = 1) -> str:
        """Run one DuckDB SELECT on the tables events, runs, calls, failures and modes.

        `DESCRIBE runs` lists a table's columns. The answer has the column names, then one JSON
        array a row. Use ORDER BY if you will ask for a second page.
        """
        table = await self._review.table(query)
        return page_of("\n".join(map(_json, (table.columns, *table.rows))), page)

    async def replay(
        self,
        runs: list[str] | None = None,
        mode: ModeId | None = None,
        tools: Annotated[
            list[str] | None, Field(description="Read tools to run on their recorded HTTP.")
        ] = None,
        run_model: Annotated[bool, Field(description="Run a model that is a function.")] = False,
        page: Page = 1,
    ) -> str:
        """Replay runs offline with the agent's code as it is saved now. No provider is called.

        With a mode, it says whether each run now passes its failing step, which tests a fix.
        With runs, it says whether the code still behaves as it did.
        """
        if not self._app:
            raise InvalidInput("Replay needs the agent: start `backtrail mcp --app file.py:name`.")
        if not (runs or mode):
            raise InvalidInput("Give `runs`, `mode` or both.")
        job = ReplayJob(
            app=self._app, runs=runs or None, mode=mode, tools=tools or [], run_model=run_model
        )
        return page_of(await replay_apart(job), page)


def _steps(events: Iterable[Event], only: int | None) -> Iterator[str]:
    """Recorded text is indented, so that it cannot pass for a heading. Step 0 is the opening."""
    step = 0
    for entry in timeline(events, all_exchanges=only is not None):
        step = entry.step or step
        if only not in (None, step):
            continue
        if entry.step:
            yield f"Step {step}"
        text = entry.text
        if only is None and len(text) > _ENTRY_CHARS:
            text = f"{text[:_ENTRY_CHARS]} [cut; step={step} shows all {len(text):,} characters]"
        if text:
            yield f"  {entry.label}: " + "\n    ".join(text.splitlines())


def _json(value: object) -> str:
    return to_json(value, inf_nan_mode="strings", bytes_mode="base64", fallback=str).decode()
