"""The report's tables as plain text, for each format to lay out and escape."""

from collections.abc import Sequence
from typing import NamedTuple

from backtrail.projections.report.model import AgentReport, ModeReport, Report
from backtrail.projections.report.text import MISSING, dollars, duration, percent, plural

_MODES_SHOWN = 30
_TOOLS_SHOWN = 20


class Table(NamedTuple):
    """A titled table of unescaped text."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    numbers: range
    """The columns to align on the right."""
    note: str = ""


class ModeGroup(NamedTuple):
    """One table of modes: those with a row of their own, and the rest, which share a row."""

    title: str
    unit: str
    """What `size` counts."""
    shown: list[ModeReport]
    rest: list[ModeReport]
    adds_up: bool

    def size(self, mode: ModeReport) -> int:
        return mode.failed_runs if self.adds_up else mode.runs

    def closing_rows(self) -> list[tuple[str, str]]:
        """A label and a count, for the modes that share a row and for the total."""
        smaller = plural(len(self.rest), "smaller mode")
        if not self.adds_up:
            return [(f"{smaller}, in the list of modes", "")] if self.rest else []
        rest, shown = (sum(map(self.size, modes)) for modes in (self.rest, self.shown))
        return [(smaller, f"{rest:,}")] * bool(rest) + [("Total", f"{shown + rest:,}")]


def mode_groups(report: Report) -> list[ModeGroup]:
    """Split the report's modes into those that failed runs and those that did not."""
    failing = ModeGroup("Failed runs, by primary mode", "Failed runs", [], [], adds_up=True)
    title = "Other errors" if report.runs.completed + report.runs.failed else "Errors"
    others = ModeGroup(title, "Runs", [], [], adds_up=False)
    for mode in report.modes:
        group = failing if mode.failed_runs else others
        room = len(group.shown) < _MODES_SHOWN * (2 if mode.flagged else 1)
        (group.shown if room else group.rest).append(mode)
    return [group for group in (failing, others) if group.shown]


def figures(report: Report) -> list[Table]:
    """Return the tables of agents and tools, leaving out empty ones."""
    tables = [_agents(report), *map(_tools, report.agents)]
    return [_without_blank_columns(table) for table in tables if table.rows]


def _agents(report: Report) -> Table:
    rows = [
        (
            agent.agent,
            f"{agent.runs.total:,}",
            percent(agent.completion_rate),
            percent(agent.previous_completion_rate),
            percent(agent.target),
            percent(agent.asked_person_rate),
            dollars(agent.cost),
            dollars(agent.sub_agent_cost or None),
            dollars(agent.cost_per_completed),
            dollars(agent.net_value),
        )
        for agent in report.agents
    ]
    money = ("Cost", "Sub-agents' cost", "Per completed run", "Net value")
    headers = ("Agent", "Runs", "Completed", "Before", "Target", "Asked a person", *money)
    unpriced = sum(agent.unpriced_runs for agent in report.agents)
    note = f"The cost of {plural(unpriced, 'run')} is unknown." if unpriced else ""
    return Table("Agents", headers, rows, range(1, 10), note)


def _tools(agent: AgentReport) -> Table:
    rows = [
        (
            tool.tool,
            f"{tool.calls:,}",
            f"{tool.attempts:,}",
            f"{tool.errors:,}",
            percent(tool.error_rate),
            percent(tool.previous_error_rate),
            duration(tool.p50_seconds),
            duration(tool.p95_seconds),
            duration(tool.previous_p95_seconds),
            "slower" if tool.drifted else MISSING,
        )
        for tool in agent.tools[:_TOOLS_SHOWN]
    ]
    counts = ("Calls", "Attempts", "Errors", "Error rate", "Before")
    headers = ("Tool", *counts, "p50", "p95", "p95 before", "Drift")
    rest = len(agent.tools) - len(rows)
    note = f"And {plural(rest, 'more tool')}, which the JSON report lists." if rest else ""
    return Table(f"Tools: {agent.agent}", headers, rows, range(1, 10), note)


def _without_blank_columns(table: Table) -> Table:
    columns = range(len(table.headers))
    kept = [
        i for i in columns if i not in table.numbers or any(r[i] != MISSING for r in table.rows)
    ]
    return table._replace(
        headers=[table.headers[i] for i in kept],
        rows=[[row[i] for i in kept] for row in table.rows],
        numbers=range(table.numbers.start, table.numbers.stop - len(columns) + len(kept)),
    )
