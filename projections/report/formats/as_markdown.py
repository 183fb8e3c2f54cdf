"""The report as Markdown, for a wiki."""

import re
from collections.abc import Iterable

from backtrail.projections.report import wording
from backtrail.projections.report.formats import insights, tables
from backtrail.projections.report.model import Report
from backtrail.projections.report.text import NOTES_CHARS, one_line

# An underscore inside a word is no markup. The last three would make links or mentions.
_MARKUP = re.compile(
    r"[\\`*\[\]|~#{}]|\$(?!\d)|(?<![^\W_])_|_(?![^\W_])|[<>&@]|:(?=//)|(?<=www)\.", re.I
)
_SPELLED = {
    "<": "&lt;",
    ">": "&gt;",
    "&": "&amp;",
    "@": "@&#8203;",
    ":": "&#8203;:",
    ".": "&#8203;.",
}


def render(report: Report, commands: bool) -> str:
    """Return the report as a Markdown document."""
    blocks = [
        f"# Failure review: {escape(wording.heading(report))}",
        escape(wording.summary(report, commands)),
    ]
    blocks += [f"> **Warning:** {escape(warning)}" for warning in report.warnings]
    tasks = (
        f"- {escape(task.text)}"
        + "".join(
            f"\n  - {escape(wording.waiting(item))}" + f" → {escape(item.command)}" * commands
            for item in task.items
        )
        for task in report.act_today
    )
    if report.act_today:
        blocks += ["## Act today", "\n".join(tasks)]
    blocks += _list(wording.changes_title(report), wording.changes(report))
    blocks += _list("Recent fixes", map(wording.fix_line, report.fixes))
    for group in tables.mode_groups(report):
        blocks += _table(_modes(group))
    for title, lines in insights.sections(report, commands):
        blocks += _list(escape(title), lines)
    for table in tables.figures(report):
        blocks += _table(table)
    return "\n\n".join(blocks) + "\n"


def escape(text: str) -> str:
    """Return text as one line in which Markdown finds no markup, mention or link."""
    line = one_line(text, NOTES_CHARS)
    return _MARKUP.sub(lambda found: _SPELLED.get(found[0], "\\" + found[0]), line)


def _modes(group: tables.ModeGroup) -> tables.Table:
    names = wording.names(group.shown)
    rows = [
        (
            f"{mode.id} {names[mode.id]}",
            f"{group.size(mode):,}",
            wording.trend(mode),
            "; ".join(wording.findings(mode)),
            mode.cause or "not yet known",
            wording.remedy(mode),
            wording.example(mode.samples[0]) if mode.silent else mode.examples[0],
        )
        for mode in group.shown
    ]
    rows += [(label, count, "", "", "", "", "") for label, count in group.closing_rows()]
    headers = ("Trend", "Evidence", "Root cause", "Fix, owner, test", "Example")
    return tables.Table(group.title, ("Mode", group.unit, *headers), rows, range(1, 2))


def _list(title: str, lines: Iterable[str]) -> list[str]:
    items = "\n".join(f"- {escape(line)}" for line in lines)
    return [f"## {title}", items] if items else []


def _table(table: tables.Table) -> list[str]:
    rule = ["--:" if index in table.numbers else "---" for index in range(len(table.headers))]
    rows = [table.headers, rule, *([escape(cell) for cell in row] for row in table.rows)]
    drawn = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return [f"## {escape(table.title)}", drawn, *([escape(table.note)] if table.note else [])]
