"""The report as data. `report --json` prints exactly this, and every format is drawn from it."""

from datetime import datetime
from typing import Literal, TypeAlias

from pydantic import Field

from backtrail.events.base import Record

Status: TypeAlias = Literal["new", "ongoing", "escalating", "resolved", "regressed", "ignored"]


class Counts(Record):
    """Numbers of runs. Completed, failed, unknown, cancelled and open add up to the total."""

    total: int = 0
    completed: int = 0
    failed: int = 0
    unknown: int = 0
    cancelled: int = 0
    open: int = 0
    recovered: int = 0
    """Completed in spite of an error."""
    degraded: int = 0
    """Completed on a fallback or a stale result. These are not among the recovered."""
    asked_person: int = 0
    """Asked for an answer, an approval, or a decision on a write in doubt."""
    lean: int = 0
    """Ran with some tools withdrawn."""
    unrated: int = 0
    """Failed runs from a source that shows crashes but no successes. No rate counts them."""

    @property
    def judged(self) -> int:
        return self.completed + self.failed - self.unrated

    @property
    def completion_rate(self) -> float | None:
        return self.completed / self.judged if self.judged else None


class Bar(Record):
    """The runs of one day or week in a chart."""

    label: str
    runs: Counts


class Evidence(Record):
    """A trait that is more common in a mode's runs than in healthy ones."""

    facet: Literal["onset", "version", "model", "argument", "earlier_step", "reply"]
    text: str
    runs: int
    of_runs: int
    healthy: int
    of_healthy: int
    p_value: float
    """Corrected for the number of things that were compared."""
    step: int | None = None


class Sample(Record):
    """One occurrence of a mode, shown as an example."""

    run_id: str
    occurred_at: datetime
    step: int | None
    message: str
    call_id: str | None = None
    origin: str = ""
    """As in the table `failures`. `judge` is a model's opinion."""
    twin: str | None = None
    """The successful run that it was compared with."""


class Reason(Record):
    """What a check or a verdict said."""

    text: str
    runs: int


class Resolution(Record):
    """When a mode was marked as resolved, and whether the fix has held."""

    at: datetime
    version: str
    regressions: int
    """Runs that have had the failure in spite of the fix."""
    regressed_in: str
    runs_since: int | None
    """Runs that have had the fix. Counted for recent fixes only."""


class ModeReport(Record):
    """One failure mode's figures, evidence and notes for a period."""

    id: str
    kind: str
    tool: str
    title: str
    status: Status
    flagged: bool
    """It is new, escalating or regressed, and listed under "What changed"."""
    trend: str
    failed_runs: int
    """Failed runs whose primary mode this is."""
    guessed_runs: int
    """How many of those rest on a guess."""
    recovered_runs: int
    degraded_runs: int
    runs: int
    """All runs in which it occurred."""
    occurrences: int
    silent: bool
    """No error was raised."""
    completed_alike: int
    """For a silent mode, the completed runs that did the same: is that a cause, or just usual?"""
    unexplained: bool = False
    """It groups runs by what they did, and that is no commoner among failed runs than others."""
    runs_without_cause: int = 0
    """Those of its failed runs that are here only for what they did."""
    judge_runs: int = 0
    """Runs that are here on a model's opinion."""
    failed_by_judge: int = 0
    """Those of them that are among its failed runs."""
    runs_without_error: int = 0
    """Those of its failed runs in which nothing raised an error."""
    agents: list[str]
    failed_agents: list[str] = Field(default=[])
    """Those whose runs it failed."""
    first_seen: datetime | None
    last_seen: datetime | None
    rates: list[float | None]
    """The share of runs in which it occurred, for each entry of the report's `history`."""
    rates_of: str = "runs"
    """What `rates` and `trend` count. It is narrower where only that part escalated."""
    evidence: list[Evidence]
    reasons: list[Reason] = Field(default=[])
    """The commonest few. Like the examples, they are of its failed runs, if it has any."""
    examples: list[str]
    samples: list[Sample]
    why: str
    cause: str
    fix: str
    owner: str
    test: str
    archive_id: str
    resolution: Resolution | None


class ToolReport(Record):
    """One tool's calls, errors and latency, for one agent."""

    tool: str
    calls: int
    attempts: int
    errors: int
    error_rate: float | None
    """Failed attempts over attempts."""
    previous_error_rate: float | None
    p50_seconds: float | None
    p95_seconds: float | None
    previous_p50_seconds: float | None
    previous_p95_seconds: float | None
    drifted: bool


class AgentReport(Record):
    """One agent's completion rate, cost and tools."""

    agent: str
    runs: Counts
    completion_rate: float | None
    previous_completion_rate: float | None
    target: float
    asked_person_rate: float
    cost: float | None
    """Of all its runs, failed ones too. None if any run's is unknown."""
    sub_agent_cost: float | None = None
    """What its sub-agents spent for it, which is in their own `cost`."""
    unpriced_runs: int
    cost_per_completed: float | None
    """With that of its sub-agents; likewise `net_value`."""
    human_cost: float | None
    net_value: float | None
    too_costly: bool
    tools: list[ToolReport]
    writes_are_guessed: bool = False
    """Some of its runs do not record which tools write, and the user has not said."""


class Lead(Record):
    """A tool whose callers nearly all fail, beside the agent's other runs."""

    agent: str
    tool: str
    runs: int
    failed: int
    other_runs: int
    other_failed: int


class RepeatedTask(Record):
    """A task that was tried more than once, and failed."""

    task: str
    """Its id, or else the start of its input."""
    tenant: str | None
    runs: int
    failed: int
    example: str


class PassRate(Record):
    """pass^k: the chance that k tries of a task all succeed, over the tasks with that many."""

    k: int
    rate: float
    tasks: int


class TaskResults(Record):
    """How one agent did on the tasks that it tried more than once."""

    agent: str
    repeated: int
    always_fail: int
    flaky: int
    pass_k: list[PassRate]
    always_failing_tasks: list[RepeatedTask]
    flaky_tasks: list[RepeatedTask]
    """Each list has the worst few."""


class JudgeReport(Record):
    """What the judge said of the period's runs. None of it is in `Counts`."""

    runs: int
    could_not_tell: int
    graded_passed: int
    graded_failed: int
    """Both count runs that have no outcome of their own."""
    steps_compared: int
    steps_agreed: int
    """Of the runs in which a person marked a step too."""
    grades_compared: int
    grades_agreed: int
    """Of the runs that had no outcome, and have since had a verdict."""


class Task(Record):
    """Something that waits for a person now, whatever the period."""

    topic: str
    text: str
    count: int
    items: list["TaskItem"]
    """The oldest few."""


class TaskItem(Record):
    """One run or call that waits for a person."""

    run_id: str
    call_id: str | None
    tool: str | None
    since: datetime
    detail: str | None
    args: str | None = None
    """The start of the call's arguments, as JSON."""
    command: str = ""
    """What to type to deal with it."""


class PeriodReport(Record):
    """The period that a report covers."""

    label: str
    timezone: str
    since: datetime | None
    until: datetime | None
    in_progress: bool
    previous: str | None
    """What the `previous_` figures are of."""
    trend_of: str
    """The week or period that statuses and trends judge."""


class Report(Record):
    """The failure report for one period."""

    period: PeriodReport
    agent: str | None
    runs: Counts
    completion_rate: float | None
    previous_completion_rate: float | None
    """Of the same agents. None where the two rates cannot be compared."""
    target: float
    failed_without_error: int
    explained: int = 0
    """Failed runs with an error, a failed check, a finding or a noted cause."""
    explained_by_judge: int = 0
    """Those of them that rest on a model's opinion."""
    unexplained: int = 0
    """The other failed runs."""
    leads: list[Lead] = Field(default=[])
    tasks: list[TaskResults] = Field(default=[])
    judge: JudgeReport | None = None
    tenant: str | None = None
    metadata: dict[str, object] = Field(default={})
    tool_calls: int
    tool_errors: int
    warnings: list[str]
    act_today: list[Task]
    modes: list[ModeReport]
    fixes: list[ModeReport]
    """Modes that were resolved lately, whether or not they occurred."""
    agents: list[AgentReport]
    days: list[Bar]
    history: list[Bar]
    """Of the agents that `completion_rate` counts."""
    weeks_with_runs: list[str]
    """The latest few, given only when the period has no runs."""
