"""The report as text, for the terminal."""

import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap

from rich import box
from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from backtrail.projections.report import wording
from backtrail.projections.report.formats import insights, tables
from backtrail.projections.report.model import ModeReport, Report
from backtrail.projections.report.text import NOTES_CHARS, one_line

_FILE_WIDTH, _PADDED_TO, _CELL_CHARS = 120, 60, 1000
_EXAMPLE_CHARS = 160
_COLOURS = {"new": "yellow", "escalating": "yellow", "regressed": "red", "resolved": "green"}


def render(report: Report, commands: bool) -> str:
    """Return the report as plain text."""
    return plain(parts(report, commands))


def plain(pieces: Iterable[RenderableType]) -> str:
    """Draw Rich renderables as text with no colour."""
    console = Console(file=(file := io.StringIO()), width=_FILE_WIDTH, color_system=None)
    console.print(*pieces, sep="\n")
    return "".join(line.rstrip() + "\n" for line in file.getvalue().splitlines())


def parts(report: Report, commands: bool = True) -> Iterator[RenderableType]:
    """Yield the report as Rich renderables, from top to bottom."""
    yield line(wording.heading(report), "bold")
    yield line(wording.summary(report, commands))
    yield from (line(f"Warning: {warning}", "red") for warning in report.warnings)
    if report.act_today:
        yield _title("Act today")
    for task in report.act_today:
        yield line(task.text, "red")
        for item in task.items:
            yield Padding.indent(line(wording.waiting(item), "dim"), 2)
            if commands:
                yield Padding.indent(line(item.command), 4)
    yield from section(wording.changes_title(report), wording.changes(report))
    yield from section("Recent fixes", [*map(wording.fix_line, report.fixes)])
    for group in tables.mode_groups(report):
        yield _title(group.title)
        yield _modes(group)
    for title, lines in insights.sections(report, commands):
        yield from section(title, lines)
    for table in tables.figures(report):
        yield _title(table.title)
        yield grid(table)
        if table.note:
            yield line(table.note, "dim")


def section(title: str, items: Sequence[str]) -> Iterator[Text]:
    """Yield a titled list, or nothing if it has no items."""
    if items:
        yield _title(title)
        yield from (line(f"- {item}") for item in items)


def line(text: str, style: str = "", limit: int = _CELL_CHARS) -> Text:
    """Return text as one styled line, which Rich never reads as markup."""
    return Text(one_line(text, limit), style)


def grid(table: tables.Table) -> Grid:
    """Return a table for Rich to draw, with long cells wrapped."""
    drawn = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(table.headers):
        drawn.add_column(
            line(header),
            justify="right" if index in table.numbers else "left",
            overflow="fold",
            no_wrap=all(len(row[index]) <= 11 for row in table.rows),
        )
    for row in table.rows:
        drawn.add_row(*map(line, row))
    return drawn


def unwrapped(table: tables.Table) -> str:
    """Draw a table with one line a row, for a pipe or a file. It is far quicker than `grid`."""
    rows = [[one_line(cell, _CELL_CHARS) for cell in row] for row in (table.headers, *table.rows)]
    widths = [min(max(map(cell_len, column)), _PADDED_TO) for column in zip(*rows, strict=True)]

    def padded(index: int, cell: str) -> str:
        space = " " * (widths[index] - cell_len(cell))
        return space + cell if index in table.numbers else cell + space

    return "".join("  ".join(starmap(padded, enumerate(row))).rstrip() + "\n" for row in rows)


def _title(text: str) -> Text:
    return Text("\n") + line(text, "bold")


def _modes(group: tables.ModeGroup) -> Grid:
    drawn = grid(tables.Table("", ("Mode", group.unit), [], range(1, 2)))
    drawn.add_column("Trend", max_width=12)
    drawn.add_column("What happened", overflow="fold")
    names = wording.names(group.shown)
    for mode in group.shown:
        trend = line(wording.trend(mode), _COLOURS.get(mode.status, ""))
        drawn.add_row(mode.id, f"{group.size(mode):,}", trend, _description(mode, names[mode.id]))
    for label, count in group.closing_rows():
        drawn.add_row("", count, "", label)
    return drawn


def _description(mode: ModeReport, name: str) -> Group:
    details = wording.findings(mode)
    if mode.cause:
        details.append(f"cause: {mode.cause}")
    if mode.fix or mode.owner or mode.test:
        details.append("fix: " * bool(mode.fix) + wording.remedy(mode))
    sample = mode.samples[0]
    # An error's title already says what its example would.
    shown = one_line(wording.example(sample), _EXAMPLE_CHARS) if mode.silent else sample.run_id
    details += filter(None, (f"example: {shown}", wording.source(sample)))
    indented = (Padding.indent(line(each, "dim", NOTES_CHARS), 2) for each in details)
    return Group(line(name, limit=NOTES_CHARS), *indented)
