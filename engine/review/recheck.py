"""Runs the current checks over runs that have already ended."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

from backtrail.engine.agents.checks import BrokenCheck, Check, judge
from backtrail.engine.log.encode import encode
from backtrail.engine.log.protocol import Log, append_at_end
from backtrail.engine.runtime.concurrency import for_each
from backtrail.events import Journal
from backtrail.projections.analytics.catchup import Progress
from backtrail.projections.run.state import RunState


@dataclass
class Rechecked:
    """The result of running checks over old runs."""

    runs: int = 0
    failed: dict[str, list[str]] = field(default_factory=dict)
    """For each check, the runs that fail it."""
    broken: dict[str, list[str]] = field(default_factory=dict)
    """For each check that raised, what it said on each run."""
    changed: int = 0
    """Verdicts that differ from what the log held."""

    def __iadd__(self, other: "Rechecked") -> Self:
        self.runs += other.runs
        self.changed += other.changed
        for ours, theirs in ((self.failed, other.failed), (self.broken, other.broken)):
            for name, found in theirs.items():
                ours.setdefault(name, []).extend(found)
        return self


async def recheck(
    checks: Sequence[Check],
    run_ids: Sequence[str],
    load: Callable[[str], Awaitable[RunState]],
    log: Log | None,
    now: float,
    progress: Progress | None,
) -> Rechecked:
    """Run each check on each run, and append the verdicts that changed to `log`, if given."""
    result = Rechecked(failed={check.name: [] for check in checks})

    async def examine(run_id: str) -> None:
        run, changed = await load(run_id), []
        recorded = {v.name: (v.passed, v.reason) for v in run.verdicts}
        for check in checks:
            try:
                verdict, data = encode(judge(check, run, now))
            except BrokenCheck as broken:
                result.broken.setdefault(check.name, []).append(str(broken))
                continue
            if not verdict.passed:
                result.failed[check.name].append(run_id)
            # A pass is worth an event only where it takes back a failure.
            if (verdict.passed, verdict.reason) != recorded.get(check.name, (True, "")):
                changed.append(data)
        result.changed += len(changed)
        if changed and log:
            await append_at_end(log, Journal(run_id), changed)
        result.runs += 1
        if progress:
            progress(result.runs, len(run_ids))

    await for_each(run_ids, examine)
    for found in (*result.failed.values(), *result.broken.values()):
        found.sort()
    return result
