"""A few lines for chat. Chat programs share no way to escape, so markup becomes lookalikes."""

from backtrail.projections.report import wording
from backtrail.projections.report.formats.insights import lead_lines
from backtrail.projections.report.model import Report
from backtrail.projections.report.text import one_line, plural

_LINES = 3
_INERT = str.maketrans({"<": "‹", ">": "›", "[": "⟦", "]": "⟧", "`": "'", "*": "∗", "~": "∼"})


def render(report: Report, commands: bool) -> str:
    """Return the report's summary and top items as a short chat message."""
    lines = [f"Failure review: {wording.heading(report)}", wording.summary(report, commands)]
    lines += report.warnings
    if report.act_today:
        lines.append(f"Act today: {'; '.join(task.text for task in report.act_today)}.")
    changes = wording.changes(report)
    fixes = [f"{mode.id}: {wording.fix_result(mode)}" for mode in report.fixes]
    largest = [
        f"{mode.id} {one_line(wording.name(mode), 120)} ({plural(mode.failed_runs, 'failed run')})"
        for mode in report.modes[:_LINES]
        if mode.failed_runs
    ]
    lists = {"Changed": changes, "Fixes": fixes, "Largest": largest, "Leads": lead_lines(report)}
    for title, items in lists.items():
        if items:
            more = f" ({_LINES} of {len(items)})" if len(items) > _LINES else ""
            lines += [f"{title}{more}:", *(f"• {item}" for item in items[:_LINES])]
    return "".join(inert(line) + "\n" for line in lines)


def inert(text: str) -> str:
    """Return text as one line in which a chat program finds no markup, mention or link."""
    # A zero-width space stops a mention from notifying anyone, and a link from being previewed.
    line = one_line(text, 400).translate(_INERT)
    return line.replace("@", "@\u200b").replace("://", ":\u200b//").replace("www.", "www\u200b.")
