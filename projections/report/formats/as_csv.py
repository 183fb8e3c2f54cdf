"""The report as CSV, for a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence

from backtrail.projections.report import wording
from backtrail.projections.report.model import Report
from backtrail.projections.report.text import visible

_COLUMNS = (
    *("id", "kind", "tool", "title", "status", "trend", "failed_runs", "guessed_runs"),
    *("recovered_runs", "degraded_runs", "runs", "occurrences", "first_seen", "last_seen"),
    *("cause", "fix", "owner", "test", "archive_id"),
)


def render(report: Report, _commands: bool) -> str:
    """Return a CSV row for each mode."""
    rows = (
        [
            *(getattr(mode, column) for column in _COLUMNS),
            "; ".join(wording.findings(mode)),
            mode.examples[0],
        ]
        for mode in report.modes
    )
    return sheet([(*_COLUMNS, "evidence", "example"), *rows])


def sheet(rows: Iterable[Sequence[object]]) -> str:
    """Return rows as CSV in which no cell can run as a formula."""
    file = io.StringIO()
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(
        [_inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return file.getvalue()


def _inert(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    text = visible(text)
    return "'" + text if text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text
