"""Chooses the runs of an eval, and loads them with their twins, sub-agents and earlier turns."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, cast

from backtrail.engine.agents.agent import Agent
from backtrail.engine.engine import Engine, id_of
from backtrail.engine.evals.calls import Calls
from backtrail.engine.evals.cases import Case, RecordedRun
from backtrail.engine.evals.options import Choice
from backtrail.engine.log.protocol import digest
from backtrail.engine.replay.recording import Recording, Recordings
from backtrail.errors import BacktrailError, InvalidInput
from backtrail.events.base import Record
from backtrail.events.findings import JUDGE_AGENT
from backtrail.projections.report.period import Scope
from backtrail.projections.run.state import child_id

if TYPE_CHECKING:
    from backtrail.engine.review.review import Review
    from backtrail.projections.review.view import View

_MOST_TWINS = 12
_CHOSEN = "(FROM stored.runs WHERE run_id IN (SELECT unnest($ids::TEXT[])))"
_TWINS = f"""
    WITH tasks AS (
        SELECT task_key,
            min_by(run_id, (outcome <> 'completed', started_at, run_id), {_MOST_TWINS}) AS twins
        FROM stored.runs SEMI JOIN {_CHOSEN} USING (task_key)
        WHERE is_counted AND outcome <> 'open' AND NOT has_gap GROUP BY task_key
    )
    SELECT run_id, twins FROM {_CHOSEN} JOIN tasks USING (task_key)
"""
_CHILDREN = f"SELECT run_id FROM {_CHOSEN} WHERE parent_id IN (SELECT unnest($ids::TEXT[]))"


class Chosen(Record):
    """One run of a selection."""

    run: str
    mode: str | None = None
    twins: tuple[str, ...] = ()


class Selection(Record):
    """The runs of an eval, and the titles of their failure modes."""

    cases: tuple[Chosen, ...]
    modes: dict[str, str]


async def select(review: "Review", choice: Choice) -> Selection:
    """Choose ended runs. Forks are left out, and so is a sub-agent whose parent is chosen."""
    from backtrail.projections.report.listings import primary_mode

    scope = cast(Scope, {k: v for k, v in choice.items() if v and k in Scope.__optional_keys__})
    runs, mode = choice.get("runs"), choice.get("mode")
    if runs is not None and (mode or scope):
        raise InvalidInput("Name the runs, or choose them by mode, period or tenant, but not both.")
    if runs is None:
        listed = reversed(await review.runs(mode=mode, **scope))
        ended = (run for run in listed if not run.fork and run.outcome not in ("open", "cancelled"))
        modes = {run.id: run.mode_id for run in ended if run.agent != JUDGE_AGENT}
    else:
        modes = dict.fromkeys(map(id_of, runs))

    def look(view: "View") -> Selection:
        ids = list(modes)
        if runs is None:
            children = {row[0] for row in view.db.execute(_CHILDREN, {"ids": ids}).fetchall()}
            ids = [run for run in ids if run not in children]
        ids = sampled(ids, choice)
        if runs is not None:
            modes.update({run: primary_mode(view, run) for run in ids})
        twins = dict(view.db.execute(_TWINS, {"ids": ids}).fetchall())
        cases = tuple(
            Chosen(run=run, mode=modes[run], twins=tuple(t for t in twins.get(run, ()) if t != run))
            for run in ids
        )
        return Selection(cases=cases, modes={})

    found = await review.read(look)
    wanted = {case.mode for case in found.cases if case.mode}
    titles = {m.id: m.title for m in await review.modes() if m.id in wanted} if wanted else {}
    return Selection(cases=found.cases, modes=titles)


def sampled(ids: Sequence[str], choice: Choice) -> list[str]:
    """Draw the sample by a hash of each id, so that it changes little as runs are added."""
    seed = choice.get("seed") or 0
    drawn = set(sorted(ids, key=lambda run: digest(f"{seed} {run}"))[: choice.get("sample")])
    return [run for run in ids if run in drawn]


async def load_recordings(engine: Engine, selection: Selection) -> dict[str, Recording]:
    """Read all that the cases need. A case that cannot be read raises, and a twin is left out."""
    reader, cases = Recordings(engine.services), {case.run for case in selection.cases}
    found: dict[str, Recording] = {}
    wanted = {run for case in selection.cases for run in (case.run, *case.twins)}
    asked: set[str] = set()
    while wanted := wanted - asked:
        asked |= wanted
        async for run_id, recording in reader.many(sorted(wanted)):
            if not isinstance(recording, BacktrailError):
                found[run_id] = recording
            elif run_id in cases:
                raise recording
        wanted = {other for run in wanted & found.keys() for other in _relatives(found[run])}
    return found


def build_cases(
    selection: Selection,
    recordings: Mapping[str, Recording],
    agents: Sequence[Agent],
    from_start: bool,
) -> tuple[list[Case], dict[str, list[str]]]:
    """Return the cases, and for each reason the runs that are skipped."""
    by_name = {kin.name: kin for agent in reversed(agents) for kin in reversed(agent.family)}
    calls = {agent: Calls(agent) for agent in by_name.values()}
    records: dict[tuple[str, Agent], RecordedRun] = {}

    def record(run_id: str, agent: Agent) -> RecordedRun:
        if (run_id, agent) not in records:
            records[run_id, agent] = RecordedRun(run_id, recordings, calls[agent])
        return records[run_id, agent]

    # An import's agent may have any name. Beside runs of the app's own, it is another agent.
    names = {recordings[chosen.run].state.agent for chosen in selection.cases}
    for_imports = None if names & by_name.keys() - {"imported"} else agents[0]
    cases, skipped = [], defaultdict(list)
    for chosen in selection.cases:
        run = recordings[chosen.run].state
        agent = by_name.get(run.agent, for_imports if run.imported else None)
        if agent is None:
            skipped[f"the app has no agent {run.agent!r}"].append(run.id)
        elif not run.ended or run.status == "cancelled":
            skipped["it has not ended, or was cancelled"].append(run.id)
        elif run.fork:
            skipped["it is a fork"].append(run.id)
        else:
            twins = [record(twin, agent) for twin in chosen.twins if twin in recordings]
            original = record(run.id, agent)
            cases.append(Case(original, twins, agent, calls[agent], chosen.mode, from_start))
    return cases, dict(skipped)


def _relatives(recording: Recording) -> Iterable[str]:
    yield from (run.id for run in recording.earlier)
    for step in recording.state.steps:
        yield from (child_id(recording.id, each.call_id) for each in step.actions if each.child)
