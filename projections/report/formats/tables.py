"""The report's tables as plain text, for each format to lay out and escape."""

from collections.abc import Sequence
from typing import NamedTuple

from backtrail.projections.report import wording
from backtrail.projections.report.model import AgentReport, ModeReport, Report
from backtrail.projections.report.text import MISSING, dollars, duration, percent, plural

MODES_SHOWN = 30
_TOOLS_SHOWN = 20


class Table(NamedTuple):
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    numbers: range
    """The columns to align on the right."""
    note: str = ""


class Split(NamedTuple):
    """Modes to show one by one, and the small ones that share a row."""

    shown: list[ModeReport]
    rest: list[ModeReport]

    @property
    def rest_label(self) -> str:
        return plural(len(self.rest), "smaller mode")

    @property
    def rest_failed(self) -> int:
        return sum(mode.failed_runs for mode in self.rest)


def failing(report: Report) -> Split:
    return _split([mode for mode in report.modes if mode.failed_runs], MODES_SHOWN)


def survived(report: Report) -> Table:
    modes = _split([mode for mode in report.modes if not mode.failed_runs], MODES_SHOWN)
    rows = [
        (
            mode.id,
            wording.name(mode),
            wording.trend(mode),
            *(
                f"{n:,}"
                for n in (mode.occurrences, mode.runs, mode.recovered_runs, mode.degraded_runs)
            ),
            mode.examples[0],
        )
        for mode in modes.shown
    ]
    return Table(
        "Errors that are no run's primary mode" if report.runs.judged else "Errors",
        ("Mode", "What happened", "Trend", "Times", "Runs", "Recovered", "Degraded", "Example"),
        rows,
        range(3, 7),
        f"And {modes.rest_label}: `backtrail modes` lists them all." if modes.rest else "",
    )


def figures(report: Report) -> list[Table]:
    """The tables that follow the failed runs. Empty ones are left out."""
    tables = [survived(report), _agents(report), *map(_tools, report.agents)]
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
            dollars(agent.cost_per_completed),
            dollars(agent.net_value),
        )
        for agent in report.agents
    ]
    headers = ("Agent", "Runs", "Completed", "Before", "Target", "Asked a person", "Cost")
    unpriced = sum(agent.unpriced_runs for agent in report.agents)
    note = f"The cost of {plural(unpriced, 'run')} is unknown." if unpriced else ""
    return Table("Agents", (*headers, "Per completed run", "Net value"), rows, range(1, 9), note)


def _tools(agent: AgentReport) -> Table:
    rows = [
        (
            tool.tool,
            f"{tool.calls:,}",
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
    headers = (
        "Tool",
        "Calls",
        "Errors",
        "Error rate",
        "Before",
        "p50",
        "p95",
        "p95 before",
        "Drift",
    )
    rest = len(agent.tools) - len(rows)
    note = f"And {plural(rest, 'more tool')}, which --json lists." if rest else ""
    return Table(f"Tools of {agent.agent}", headers, rows, range(1, 9), note)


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


def _split(modes: list[ModeReport], most: int) -> Split:
    split = Split([], [])
    for place, mode in enumerate(modes):
        (split.shown if place < most or mode.flagged else split.rest).append(mode)
    return split
