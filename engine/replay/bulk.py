"""Replays many runs, and groups them by result."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from pydantic import computed_field

from backtrail.engine.replay.current_code import CurrentCode
from backtrail.engine.replay.findings import with_finding
from backtrail.engine.replay.recording import Recordings
from backtrail.engine.replay.replaying import replay, retest, why_not_replayable
from backtrail.engine.replay.results import FINDINGS, Replay, Result
from backtrail.errors import BacktrailError
from backtrail.events.findings import Finding

_NAMED = 5


class Group(Result):
    """The runs whose replays had the same result."""

    summary: str
    passed: bool
    runs: list[str]
    example: Replay | None = None


class Replays(Result):
    """The results of replaying many runs."""

    mode: str | None
    """With a mode, a run passes if its failing step does. Without, if nothing else has changed."""
    steps: int
    groups: list[Group]
    """Those that did not pass come first, and the larger before the smaller."""
    skipped: dict[str, list[str]]
    """For each reason, the runs that no agent here can replay."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def total(self) -> int:
        return sum(len(group.runs) for group in self.groups)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> int:
        return sum(len(group.runs) for group in self.groups if group.passed)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        """A gate that replayed nothing has not passed."""
        return 0 < self.passed == self.total

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        if not self.total:
            return "No run was replayed."
        cured = any(group.example and group.example.cured for group in self.groups)
        unseen = any(group.example and not group.example.setup_compared for group in self.groups)
        what = "take the same steps" if unseen else "replay the same"
        what += " or now pass the failing step" * cured
        return (
            f"{self.passed} of {self.total} {'now pass the failing step' if self.mode else what}."
        )

    def __str__(self) -> str:
        lines = [self.summary]
        for group in self.groups:
            lines += ["", f"{len(group.runs)} x {group.summary}", f"  {_first_few(group.runs)}"]
            if group.example and not group.passed:
                lines += [f"    {line}" for line in str(group.example).split("\n")]
        for reason, runs in self.skipped.items():
            lines += ["", f"{len(runs)} skipped: {reason}", f"  {_first_few(runs)}"]
        return "\n".join(lines)


async def replay_all(
    recordings: Recordings,
    run_ids: Sequence[str],
    agents: Sequence[CurrentCode],
    mode: str | None,
    progress: Callable[[int, int], None] | None,
    findings: Mapping[str, Finding],
) -> Replays:
    """Replay each run with the agent of its name. With a mode, retest its fault."""
    by_name = {code.agent.name: code for code in agents}
    tally, done = _Tally(), 0
    async for run_id, recording in recordings.many(run_ids):
        done += 1
        if progress:
            progress(done, len(run_ids))
        if isinstance(recording, BacktrailError):
            tally.add(False, f"cannot be read ({type(recording).__name__})", [run_id], None)
            continue
        code = by_name.get(recording.start.agent, agents[0])
        if reason := why_not_replayable(recording, code.agent.name):
            tally.skipped[reason].append(run_id)
            continue
        result = await (retest if mode else replay)(with_finding(recording, findings), code)
        tally.add(result.cured if mode else result.holds, _heading(result, mode), [run_id], result)
        tally.steps += result.steps
    return tally.result(mode)


def merged(parts: Sequence[Replays]) -> Replays:
    """Combine results, as if their runs had been replayed together."""
    tally = _Tally()
    for part in parts:
        tally.steps += part.steps
        for group in part.groups:
            tally.add(group.passed, group.summary, group.runs, group.example)
        for reason, runs in part.skipped.items():
            tally.skipped[reason] += runs
    return tally.result(parts[0].mode)


class _Tally:
    def __init__(self) -> None:
        self.steps = 0
        self.skipped: dict[str, list[str]] = defaultdict(list)
        self._runs: dict[tuple[bool, str], list[str]] = defaultdict(list)
        self._examples: dict[tuple[bool, str], Replay] = {}

    def add(self, passed: bool, summary: str, runs: list[str], example: Replay | None) -> None:
        key = passed, summary
        self._runs[key] += runs
        if example and example.run <= self._examples.get(key, example).run:
            self._examples[key] = example

    def result(self, mode: str | None) -> Replays:
        groups = [
            Group(passed=key[0], summary=key[1], runs=sorted(ids), example=self._examples.get(key))
            for key, ids in self._runs.items()
        ]
        groups.sort(key=lambda group: (group.passed, -len(group.runs), group.summary))
        skipped = {reason: sorted(ids) for reason, ids in sorted(self.skipped.items())}
        return Replays(mode=mode, steps=self.steps, groups=groups, skipped=skipped)


def _heading(result: Replay, mode: str | None) -> str:
    if mode and result.finding:
        last = result.divergences[-1:] if not result.cured else ()
        return ": ".join([FINDINGS[result.finding], *(each.summary for each in last)])
    first = result.divergence
    return f"{first.aspect}: {first.summary}" if first and not result.holds else result.summary


def _first_few(runs: list[str]) -> str:
    return ", ".join(runs[:_NAMED]) + f" and {len(runs) - _NAMED:,} more" * (len(runs) > _NAMED)
