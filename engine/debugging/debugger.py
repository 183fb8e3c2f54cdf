"""The `Debugger`, whose methods the command line calls too."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from typing import TYPE_CHECKING, Unpack

from backtrail.engine.agents.agent import Agent
from backtrail.engine.agents.loader import load_agent
from backtrail.engine.engine import Engine, Run, id_of
from backtrail.engine.log.encode import encode
from backtrail.engine.log.protocol import Conflict
from backtrail.engine.replay import pinning, redriving
from backtrail.engine.replay.bulk import Replays, replay_all
from backtrail.engine.replay.comparing import Comparison, compare
from backtrail.engine.replay.current_code import CurrentCode, has_function_model, runnable
from backtrail.engine.replay.findings import with_finding
from backtrail.engine.replay.forking import Edits, opening
from backtrail.engine.replay.pinning import Pinned
from backtrail.engine.replay.recording import Recording, Recordings
from backtrail.engine.replay.redriving import Redrive
from backtrail.engine.replay.replaying import replay, retest
from backtrail.engine.replay.results import MODEL_NOT_RUN, Replay
from backtrail.engine.replay.time_travel import Moment, moment
from backtrail.engine.replay.writes import Forks, with_effects, writes_of
from backtrail.engine.runtime.concurrency import for_each
from backtrail.engine.runtime.loading import run_journal
from backtrail.errors import InvalidInput, RunNotFound
from backtrail.events import START, Fork
from backtrail.events.findings import JUDGE_AGENT, Finding
from backtrail.events.review_journal import REVIEW_JOURNAL
from backtrail.projections.findings.effects import declared_writes
from backtrail.projections.run.blame import failed
from backtrail.projections.run.state import RunState
from backtrail.tools.secrets.masking import refuse_in_name

if TYPE_CHECKING:  # these bring DuckDB with them, which one run's replay does without
    from backtrail.engine.evals.evals import Evals
    from backtrail.engine.evals.evaluation import Evaluation
    from backtrail.engine.evals.options import Options
    from backtrail.engine.review.review import Review
    from backtrail.projections.analytics.catchup import Progress
    from backtrail.projections.report.period import Scope
    from backtrail.projections.review.view import View

_REDRIVES_AT_ONCE = 8


class Debugger:
    """Inspects, replays, compares, forks, pins and redrives recorded runs.

    Only `fork`, `evaluate` and `redrive` call a provider or reach outside, and none changes a run.
    """

    def __init__(self, engine: Engine, *, progress: "Progress | None" = None) -> None:
        self._engine, self.progress = engine, progress
        self._recordings = Recordings(engine.services)

    async def at(self, run: Run, step: int) -> Moment:
        """Return the state before a step, and the prompt that the model was shown for it."""
        return moment(await self._recording(run), step)

    async def replay(
        self, run: Run, agent: Agent, *, tools: Collection[str] = (), model: bool = False
    ) -> Replay:
        """Replay a run offline with the agent's current code, and return what differs.

        The named `tools` run on their recorded HTTP. With `model`, a model function runs.
        """
        code = CurrentCode(agent, tools, model)
        result = await replay(await self.explained(run), code)
        if result.divergences or code.model or not has_function_model(agent):
            return result
        return result.model_copy(update={"notes": (*result.notes, MODEL_NOT_RUN)})

    async def retest(self, run: Run, agent: Agent, *, tools: Collection[str] = ()) -> Replay:
        """Test whether a failed run's fault remains. Its failing read and a model function run."""
        return await retest(await self.explained(run), CurrentCode(agent, tools))

    async def replay_all(
        self,
        agents: Agent | Sequence[Agent],
        *,
        runs: Sequence[Run] | None = None,
        mode: str | None = None,
        tools: Collection[str] = (),
        model: bool = False,
        **scope: "Unpack[Scope]",
    ) -> Replays:
        """Replay these runs, a period's, or a mode's failed ones. A mode's fault is retested."""
        listed = _listed(agents)
        unknown = set(tools).difference(*map(runnable, listed))
        CurrentCode(listed[0], unknown)  # raises if there are any
        codes = [CurrentCode(agent, runnable(agent).keys() & tools, model) for agent in listed]
        ids = await self.select(runs, mode, **scope)
        findings = await self._findings(ids)
        return await replay_all(self._recordings, ids, codes, mode, self.progress, findings)

    async def explained(self, run: Run) -> Recording:
        """Return a run's recording, whose `fault` is the failure that the report blames."""
        recording = await self._recording(run)
        state = recording.state
        if not failed(state) or state.error or state.fork:  # no comparison outranks how it ended
            return recording
        return with_finding(recording, await self._findings([state.id]))

    async def select(
        self, runs: Sequence[Run] | None = None, mode: str | None = None, **scope: "Unpack[Scope]"
    ) -> list[str]:
        """Return the ids of these runs, or else of a period's or a mode's, without forks."""
        if runs is not None:
            return list(dict.fromkeys(map(id_of, runs)))
        found = await self._review().runs(mode=mode, **scope)
        return [run.id for run in reversed(found) if not run.fork and run.agent != JUDGE_AGENT]

    async def fork(
        self,
        run: Run,
        agent: Agent,
        *,
        at: int,
        id: str | None = None,
        thought: str | None = None,
        args: Mapping[str, Mapping[str, object]] | None = None,
        whole_args: bool = False,
        results: Mapping[str, object] | None = None,
        instructions: str | None = None,
        model: str | None = None,
        allow: Collection[str] = (),
    ) -> RunState:
        """Start a run that keeps the steps before `at`, and goes on live until it ends or waits.

        `thought`, `args` and `results` edit step `at`; their keys are call ids or tool names.
        `args` are merged into the recorded ones, or with `whole_args` take their place.
        A write is answered from the record, or held for approval unless its tool is in `allow`.
        """
        parent = await self._recording(run)
        _check_allowed(allow, [agent])
        fork = Fork(
            parent=parent.id,
            step=at,
            allow=tuple(allow),
            instructions=instructions,
            model=model,
            writes=tuple(write for _, write in writes_of(parent.state, agent).standing),
        )
        agent.in_fork(fork)  # refuses an unknown model before anything is stored
        run_id = f"{parent.id}.fork-{token_hex(3)}" if id is None else id
        edits = Edits(thought, args or {}, results or {}, whole_args)
        try:
            await self._open(parent, agent, run_id, fork, edits)
        except Conflict:
            raise InvalidInput(f"There is already a run {run_id!r}. Use another id.") from None
        return await self._engine.run(agent, id=run_id)

    async def evaluate(
        self, agents: Agent | Sequence[Agent], **options: "Unpack[Options]"
    ) -> "Evaluation":
        """Run the agents' live models over recorded runs, and grade them. No write runs."""
        return await self.evals.run(agents, **options)

    @property
    def evals(self) -> "Evals":
        """Estimates, lists and compares evals, and saves data sets."""
        from backtrail.engine.evals.evals import Evals

        return Evals(self._engine, self.progress)

    async def diff(self, a: Run | Recording, b: Run | Recording) -> Comparison:
        """Compare two runs step by step. A recording is not read again."""
        declared = declared_writes((await self._engine.log.read(REVIEW_JOURNAL)).events)
        left, right = await self._recording(a), await self._recording(b)
        return await asyncio.to_thread(compare, left, right, declared)

    async def pin(
        self,
        run: Run,
        app: str,
        folder: str | Path,
        *,
        tools: Collection[str] = (),
        model: bool = False,
        overwrite: bool = False,
        by: str = "",
    ) -> Pinned:
        """Write a test of the agent at `app`, and note it on the run's failure mode."""
        recording = await self.explained(run)
        agent = load_agent(app, None if recording.start.imported else recording.start.agent)
        earlier = [await self._recording(each) for each in recording.earlier]
        mode, tests = await self._mode_of(recording.state)
        code = CurrentCode(agent, tools, model)
        pinned = await pinning.pin(recording, earlier, code, app, Path(folder), mode, overwrite)
        if mode and (path := pinned.test_file.as_posix()) not in tests:
            await self._review().add_test(mode, path, by=by)
        return pinned

    async def plan_redrive(
        self,
        agents: Agent | Sequence[Agent],
        *,
        runs: Sequence[Run] | None = None,
        mode: str | None = None,
        allow: Collection[str] = (),
        **scope: "Unpack[Scope]",
    ) -> list[Redrive]:
        """Return what `redrive` would do for these runs, or a mode's. It changes nothing.

        A declined write is held for approval, unless `allow` says that its tool wrote nothing.
        """
        _check_allowed(allow, _listed(agents))
        if runs is None and mode is None:
            raise InvalidInput("Name the runs to redrive, or their failure mode.")
        ids = await self.select(runs, mode, **scope)
        forks = await self._forks()
        plans: dict[str, Redrive] = {}

        async def plan(run_id: str) -> None:
            plans[run_id] = (await self._plan(run_id, agents, forks, allow))[0]

        await for_each(ids, plan, _REDRIVES_AT_ONCE)
        return [plans[run_id] for run_id in ids]

    async def redrive(
        self, agents: Agent | Sequence[Agent], plans: Sequence[Redrive]
    ) -> list[Redrive]:
        """Finish these tasks for real. A redrive that was interrupted, or waits, is resumed."""
        slots, forks = asyncio.Semaphore(_REDRIVES_AT_ONCE), await self._forks()

        async def finish(shown: Redrive) -> Redrive:
            async with slots:
                plan, parent, agent = await self._plan(shown.run, agents, forks, shown.allowed)
                if plan.plan == "blocked":
                    return plan
                if plan.plan == "start":
                    with suppress(Conflict):  # another process has just begun the same one
                        await self._open(parent, agent, plan.id, plan.fork(), Edits())
                return plan.as_it_stands(await self._engine.run(agent, id=plan.id))

        return await asyncio.gather(*map(finish, plans))

    async def _plan(
        self, run_id: str, agents: Agent | Sequence[Agent], forks: Forks, allow: Collection[str]
    ) -> tuple[Redrive, Recording, Agent]:
        parent, listed = await self._recording(run_id), _listed(agents)
        agent = next((each for each in listed if each.name == parent.start.agent), listed[0])
        beside = [await self._recording(fork) for fork in forks.beside(run_id)]
        plan = redriving.plan(parent, agent, beside, allow)
        if plan.plan == "start":
            with suppress(RunNotFound):
                plan = redriving.resuming(plan, await self._engine.load(plan.id))
        if plan.status == "failed":  # the task stands where its latest redrive has left it
            later, _, _ = await self._plan(plan.id, agents, forks, allow)
            if later.plan == "exists":
                plan = later.model_copy(update={"run": run_id})
        return plan, parent, agent

    async def _findings(self, run_ids: Sequence[str]) -> dict[str, Finding]:
        from backtrail.projections.report.listings import computed_findings

        return await self._review().read(lambda view: computed_findings(view, run_ids))

    async def _forks(self) -> Forks:
        """Find all forks in the analytics tables, since a fork leaves no mark on its parent."""
        return Forks(
            await self._review().read(lambda view: view.db.execute(Forks.QUERY).fetchall())
        )

    async def _open(
        self, parent: Recording, agent: Agent, run_id: str, fork: Fork, edits: Edits
    ) -> None:
        refuse_in_name("run id", run_id.removeprefix(parent.id))
        events = opening(parent, agent, run_id, fork, edits, self._engine.services.clock())
        await self._engine.services.definitions.fingerprints.recognise(events, events[0].at)
        await self._engine.log.append(run_journal(run_id), START, [encode(e)[1] for e in events])

    async def _recording(self, run: Run | Recording) -> Recording:
        recording = run if isinstance(run, Recording) else await self._recordings.one(id_of(run))
        if not recording.start.imported:
            return recording
        review = await self._engine.log.read(REVIEW_JOURNAL)
        return with_effects(recording, declared_writes(review.events))

    async def _mode_of(self, run: RunState) -> tuple[str | None, list[str]]:
        """Return the mode that failed the run, and the tests that are noted on it."""
        if run.fork or not failed(run):
            return None, []
        from backtrail.projections.report.listings import primary_mode

        def look(view: "View") -> tuple[str | None, list[str]]:
            mode = primary_mode(view, run.id)
            noted = view.catalog.find(mode).notes.test if mode else ""
            return mode, list(filter(None, noted.split(", ")))

        return await self._review().read(look)

    def _review(self) -> "Review":
        from backtrail.engine.review.review import Review

        return Review(self._engine, clock=self._engine.services.clock, progress=self.progress)


def _listed(agents: Agent | Sequence[Agent]) -> Sequence[Agent]:
    if not agents:
        raise InvalidInput("Expected at least one agent, but the list is empty.")
    listed = [agents] if isinstance(agents, Agent) else agents
    return [kin for agent in listed for kin in agent.family]


def _check_allowed(allow: Collection[str], agents: Sequence[Agent]) -> None:
    known = dict.fromkeys(name for agent in agents for name in agent.by_name)
    if unknown := sorted(set(allow) - known.keys()):
        raise InvalidInput(
            f"The agent {agents[0].name!r} has no tool {unknown[0]!r} to allow. "
            f"It has: {', '.join(known) or 'none'}."
        )
