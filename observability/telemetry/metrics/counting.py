"""What each event adds to the metrics. The totals are JSON, kept with a cursor's position."""

import json
from bisect import bisect_left
from collections.abc import Sequence
from typing import get_args

from backtrail.events import (
    Json,
    Observation,
    RunEnded,
    RunStarted,
    Thought,
    Verdict,
    WaitReason,
)
from backtrail.observability.telemetry.changes import Change, writes_in_doubt
from backtrail.observability.telemetry.metrics import catalog
from backtrail.observability.telemetry.metrics.catalog import Metric, Readings
from backtrail.projections.run.call_lifecycle import RETRIES
from backtrail.projections.run.state import RunState

MOST_NAMES = {"agent": 50, "tool": 100, "model": 30}
OTHER, UNKNOWN_TOOL, MODEL, FUNCTION = "(other)", "(unknown)", "(model)", "(function)"
_NAME_BYTES = 100
_LARGEST = 1e18  # a total must stay finite to be stored


class Totals:
    """The running totals of the counted metrics, kept in a cursor's memo."""

    def __init__(self, memo: dict[str, Json]) -> None:
        self._names: dict[str, list[str]] = memo.setdefault("names", {})
        self._series: dict[str, dict[str, list[float]]] = memo.setdefault("series", {})

    def names(self, label: str) -> list[str]:
        return self._names.setdefault(label, [])

    def readings(self) -> Readings:
        return {
            metric: {
                tuple(json.loads(labels)): list(numbers)
                for labels, numbers in self._series.get(metric.name, {}).items()
            }
            for metric in catalog.COUNTED
        }

    def count(self, commit: Sequence[Change]) -> None:
        before, run = commit[0].before, commit[-1].after
        agent = self._label("agent", run.agent)
        if (was := _gauges(before)) != (now := _gauges(run)):
            for sign, levels in (-1, was), (1, now):
                for (metric, *labels), level in levels.items():
                    self._add(metric, sign * level, agent, *labels)
        for each in commit:
            match event := each.event:
                case _ if each.is_inherited:
                    pass
                case RunStarted():
                    self._count_start(run, agent)
                case Thought():
                    self._count_reply(event, agent)
                case Observation() if not (run.fork and run.fork.eval):
                    self._count_attempt(each.before, event, agent)
                case Verdict() if not run.fork:
                    self._add(catalog.VERDICTS, 1, agent, str(event.passed).lower())
                case RunEnded() if not run.fork:
                    self._add(catalog.RUNS, 1, agent, run.outcome)
                    self._add(catalog.STATE_SIZE, each.size, agent)

    def _count_start(self, run: RunState, agent: str) -> None:
        self._add(catalog.STARTED, not run.fork, agent)
        # A rate misses the first rise of a series that did not begin at zero.
        for ending in ("completed", "failed", "cancelled"):
            self._add(catalog.RUNS, 0, agent, ending)
        for reason in get_args(WaitReason):
            self._add(catalog.WAITING, 0, agent, reason)

    def _count_reply(self, reply: Thought, agent: str) -> None:
        model = self._label("model", reply.model) if reply.model else FUNCTION
        if reply.seconds is not None:
            self._add(catalog.MODEL_TIME, reply.seconds, model)
        for name, tokens in reply.usage or ():
            self._add(catalog.TOKENS, max(tokens, 0), model, name.removesuffix("_tokens"))
        self._count_cost_and_error(reply, reply.cost, agent, MODEL)

    def _count_attempt(self, run: RunState, seen: Observation, agent: str) -> None:
        call = run.calls[seen.call_id]
        # A model can make up any number of names.
        tool = self._label("tool", seen.tool) if call.action.effect else UNKNOWN_TOOL
        if seen.seconds is not None:
            self._add(catalog.TOOL_TIME, seen.seconds, tool)
        if not any(other.attempt == seen.attempt and other.error for other in call.observed):
            self._count_cost_and_error(seen, seen.fee, agent, tool)

    def _count_cost_and_error(
        self, attempt: Thought | Observation, cost: float | None, agent: str, tool: str
    ) -> None:
        self._add(catalog.COST, max(cost or 0, 0), agent)
        retried = attempt.error and attempt.then and attempt.then.do in RETRIES
        self._add(catalog.RETRIES, bool(retried), tool)
        if attempt.error:
            self._add(catalog.ERRORS, 1, tool, attempt.error.kind)

    def _label(self, label: str, name: str) -> str:
        known, name = self.names(label), name.encode()[:_NAME_BYTES].decode(errors="ignore")
        if name not in known:
            if len(known) >= MOST_NAMES[label]:
                return OTHER
            known.append(name)
        return name

    def _add(self, metric: Metric, amount: float, *labels: str) -> None:
        empty = [0.0] * (len(metric.bounds) + 2 if metric.bounds else 1)
        key = json.dumps(labels, ensure_ascii=False)
        numbers = self._series.setdefault(metric.name, {}).setdefault(key, empty)
        numbers[-1] += min(amount, _LARGEST)
        if metric.bounds:
            numbers[bisect_left(metric.bounds, amount)] += 1


def _gauges(run: RunState) -> dict[tuple[Metric, *tuple[str, ...]], int]:
    """Return what one run adds to the gauges."""
    if not run.events or run.ended:
        return {}
    return {
        (catalog.OPEN,): 1,
        (catalog.IN_DOUBT,): len(writes_in_doubt(run)),
        **{(catalog.WAITING, wait.reason): 1 for wait in run.waiting},
    }
