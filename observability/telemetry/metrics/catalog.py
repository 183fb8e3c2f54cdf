"""Every metric: its name, unit and labels."""

from typing import Literal, NamedTuple, TypeAlias

Series: TypeAlias = dict[tuple[str, ...], list[float]]
"""For each set of label values, one number, or a histogram's bucket counts and then its sum."""


class Metric(NamedTuple):
    """The definition of one metric."""

    name: str
    kind: Literal["counter", "gauge", "histogram"]
    labels: tuple[str, ...]
    help: str
    unit: Literal["", "s", "By"] = ""
    bounds: tuple[float, ...] = ()

    @property
    def prometheus_name(self) -> str:
        """The name as a collector translates it, so dashboards work with OTLP or scraping."""
        return self.name.replace(".", "_") + {"": "", "s": "_seconds", "By": "_bytes"}[self.unit]


Readings: TypeAlias = dict[Metric, Series]

_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_BYTES = tuple(1024 * 4**power for power in range(10))

STARTED = Metric("backtrail.runs.started", "counter", ("agent",), "Runs that started.")
RUNS = Metric("backtrail.runs", "counter", ("agent", "outcome"), "Runs that ended.")
VERDICTS = Metric("backtrail.verdicts", "counter", ("agent", "passed"), "Checks and verdicts.")
ERRORS = Metric("backtrail.errors", "counter", ("tool", "kind"), "Attempts that failed.")
RETRIES = Metric("backtrail.retries", "counter", ("tool",), "Failures that led to another try.")
TOKENS = Metric("backtrail.tokens", "counter", ("model", "type"), "Input includes cached.")
COST = Metric("backtrail.cost.usd", "counter", ("agent",), "Known model prices and tool fees.")
TOOL_TIME = Metric(
    "backtrail.tool.duration", "histogram", ("tool",), "Time of an attempt.", "s", _SECONDS
)
MODEL_TIME = Metric(
    "backtrail.model.duration", "histogram", ("model",), "Time of a reply.", "s", _SECONDS
)
STATE_SIZE = Metric(
    "backtrail.state.size", "histogram", ("agent",), "A run's events at its end.", "By", _BYTES
)
OPEN = Metric("backtrail.runs.open", "gauge", ("agent",), "Runs that have not ended.")
WAITING = Metric("backtrail.runs.waiting", "gauge", ("agent", "reason"), "Runs that wait.")
IN_DOUBT = Metric("backtrail.writes.in_doubt", "gauge", ("agent",), "Writes not yet settled.")
COUNTED = (
    *(STARTED, RUNS, VERDICTS, ERRORS, RETRIES, TOKENS, COST),
    *(TOOL_TIME, MODEL_TIME, STATE_SIZE, OPEN, WAITING, IN_DOUBT),
)

BREAKER = Metric("backtrail.breaker.open", "gauge", ("name",), "1 while it is open or probing.")
QUEUE = Metric("backtrail.queue.depth", "gauge", ("queue",), "Wake-ups that are not done.")
LAG = Metric("backtrail.projection.lag", "gauge", ("projection",), "Commits not yet handled.")

MEMORY = Metric("backtrail.process.memory", "gauge", (), "Resident memory of the process.", "By")
CHILDREN = Metric("backtrail.process.children", "gauge", (), "Processes below the process.")
