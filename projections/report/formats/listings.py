"""Lists of runs and modes, one mode in full, and a query's result, for the terminal."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from backtrail.events.values import as_text
from backtrail.projections.report import wording
from backtrail.projections.report.formats.as_text import line, section
from backtrail.projections.report.formats.tables import Table
from backtrail.projections.report.listings import ModeDetail, RunSummary
from backtrail.projections.report.model import ModeReport
from backtrail.projections.report.text import plural
from backtrail.projections.report.unexplained import UnexplainedRun

_SIGNATURES_SHOWN = 20


def runs_table(runs: Sequence[RunSummary]) -> Table:
    """Return a table with a row for each run."""
    rows = [
        (
            run.id,
            f"{run.agent} {run.version}",
            f"{run.started_at:%Y-%m-%d %H:%M}",
            (run.status if run.outcome == "open" else run.outcome)
            + " (fork)" * run.fork
            + " (gap in the log)" * run.has_gap,
            f"{run.steps:,}",
            f"{run.tool_errors:,}",
            run.mode_id or "",
        )
        for run in runs
    ]
    headers = ("Run", "Agent", "Started", "Outcome", "Steps", "Errors", "Mode")
    return Table("", headers, rows, range(4, 6))


def queue_table(runs: Sequence[UnexplainedRun]) -> Table:
    """Return a table with a row for each unexplained run."""
    rows = [(run.id, run.mode_id, f"{run.alike:,}", f"{run.steps:,}", run.message) for run in runs]
    return Table("", ("Run", "Mode", "Alike", "Steps", "How it ended"), rows, range(2, 4))


def modes_table(modes: Sequence[ModeReport]) -> Table:
    """Return a table with a row for each mode."""
    names = wording.names(modes)
    rows = [
        (
            mode.id,
            mode.status,
            *(f"{n:,}" for n in (mode.failed_runs, mode.recovered_runs, mode.occurrences)),
            names[mode.id],
            wording.notes(mode),
        )
        for mode in modes
    ]
    headers = ("Mode", "Status", "Failed", "Recovered", "Times", "What happened", "Notes")
    return Table("", headers, rows, range(2, 5))


def query_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> Table:
    """Return a query's result as a table, with NULL as an empty cell."""
    cells = [["" if cell is None else as_text(cell) for cell in row] for row in rows]
    return Table("", columns, cells, range(0))


def mode_page(mode: ModeDetail) -> Iterator[RenderableType]:
    """Yield one mode's figures, notes, evidence, examples and signatures."""
    yield line(f"{mode.id} {wording.name(mode)}", "bold")
    yield line(
        f"{mode.status.capitalize()}; kind {mode.kind}. The primary mode of "
        f"{plural(mode.failed_runs, 'failed run')}. Seen {plural(mode.occurrences, 'time')} in "
        f"{plural(mode.runs, 'run')}, of which {mode.recovered_runs:,} recovered."
    )
    if mode.first_seen and mode.last_seen:
        yield line(f"First {mode.first_seen:%Y-%m-%d %H:%M}, last {mode.last_seen:%Y-%m-%d %H:%M}.")
    notes = {
        "Root cause": mode.cause,
        "Fix": mode.fix,
        "Owner": mode.owner,
        "Test": mode.test,
        "Archive id": mode.archive_id,
        "Result": mode.resolution and wording.fix_result(mode),
    }
    yield from section("Notes", [f"{name}: {text}" for name, text in notes.items() if text])
    yield from section("Evidence", wording.findings(mode))
    examples = [
        wording.example(sample) + (f" ({source})" if (source := wording.source(sample)) else "")
        for sample in mode.samples
    ]
    yield from section("Examples", examples)
    yield from section("Why these are one mode", [mode.why, *mode.explanation])
    signatures = [
        f"{each.id} ({plural(each.occurrences, 'time')}) {each.tool} {each.template}"
        for each in mode.signatures[:_SIGNATURES_SHOWN]
    ]
    if rest := mode.signatures[_SIGNATURES_SHOWN:]:
        signatures.append(f"and {len(rest):,} more, which --json lists")
    yield from section("Signatures", signatures)
