"""`import` and `export`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from backtrail.cli.output import JsonOption, print_error, print_json, printable, progress
from backtrail.cli.retention import DryRunOption, undo_import
from backtrail.cli.running import with_engine

if TYPE_CHECKING:
    from backtrail.engine.engine import Engine
    from backtrail.engine.importers import ExportSummary, ImportSummary

app = typer.Typer()


@app.command("import")
def import_(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FILE...",
            help="JSON, JSON Lines, CSV, Parquet or .eval; a folder; - for stdin.",
        ),
    ] = None,
    success: Annotated[
        str | None,
        typer.Option(
            metavar="FIELD",
            help="The outcome's field or dotted path: true, or a number of at least 1, is success.",
        ),
    ] = None,
    outcomes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Grades to join by run id: JSON or CSV.")
    ] = None,
    error_pattern: Annotated[
        str | None,
        typer.Option(metavar="REGEX", help="A tool result that holds a match is an error."),
    ] = None,
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="File the runs under this agent.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="DATE", help="For runs with no date. Default: now.")
    ] = None,
    id_field: Annotated[
        str | None, typer.Option(metavar="FIELD", help="The field that holds a run's id.")
    ] = None,
    id_prefix: Annotated[
        str, typer.Option(metavar="TEXT", help="Goes before every id, where files reuse them.")
    ] = "",
    task: Annotated[
        str | None,
        typer.Option(metavar="FIELD", help="The field that names the task that a run tried."),
    ] = None,
    expected: Annotated[
        str | None,
        typer.Option(metavar="FIELD", help="The field that lists the calls of a right run."),
    ] = None,
    tenant: Annotated[
        str | None, typer.Option(metavar="NAME", help="File the runs under this tenant.")
    ] = None,
    encoding: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Of files that are not UTF-8 or UTF-16, such as cp1252."),
    ] = None,
    date_order: Annotated[
        str | None,
        typer.Option(metavar="ORDER", help="Of a table's dates like 01/02/2026: mdy, dmy or ymd."),
    ] = None,
    dry_run: DryRunOption = False,
    undo: Annotated[
        str | None,
        typer.Option(metavar="IMPORT", help="Take back the import with this id, or `last`."),
    ] = None,
    cascade: Annotated[
        bool, typer.Option("--cascade", help="With --undo: also forget forks of its runs.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Add transcripts, traces or an export to the log.

    It reads chat transcripts, OpenTelemetry, Langfuse, LangSmith, Phoenix, MLflow, Inspect, Harbor
    ATIF, Google ADK, OpenHands, SWE-agent, mini-swe-agent, Claude Code, Codex CLI, Gemini CLI, pi,
    Pydantic AI and the OpenAI Agents SDK.
    """
    from backtrail.engine.importers import import_files

    if undo is not None:
        if files:
            raise typer.BadParameter(
                "it takes an import's id or `last`, and no file", param_hint="--undo"
            )
        undo_import(undo, cascade, dry_run, as_json)
        return

    async def run(engine: "Engine") -> "ImportSummary":
        with progress("Importing") as advance:
            return await import_files(
                engine.log,
                *files or (),
                success=success,
                outcomes=outcomes,
                error_pattern=error_pattern,
                agent=agent,
                at=at,
                id_field=id_field,
                id_prefix=id_prefix,
                task=task,
                expected=expected,
                tenant=tenant,
                encoding=encoding,
                date_order=date_order,
                dry_run=dry_run,
                progress=advance,
            )

    summary = with_engine(run, create=True)
    for problem in summary.problems:
        print_error(problem)
    if as_json:
        print_json(summary)
    else:
        _print_summary(summary)
    if summary.refused:
        raise typer.Exit(1)


@app.command()
def export(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="NAME.jsonl or NAME.jsonl.gz. Default: stdout."),
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The same as FILE.")
    ] = Path("-"),
    runs: Annotated[
        list[str] | None, typer.Option("--run", metavar="RUN", help="Only this run. Repeatable.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write the log as JSON Lines that `import` reads back."""
    import asyncio

    from backtrail import Engine
    from backtrail.engine.importers.exports import STANDARD_OUTPUT, export_log
    from backtrail.projections.report.text import plural

    target = file or output

    async def run() -> "ExportSummary":
        async with Engine(telemetry=False, create=False) as engine:
            with progress("Exporting") as advance:
                return await export_log(engine.log, target, runs or (), advance)

    summary = asyncio.run(run())
    if as_json and target != STANDARD_OUTPUT:
        print_json(summary)
    else:
        report = sys.stderr if target == STANDARD_OUTPUT else sys.stdout
        print(f"Exported {plural(summary.runs, 'run')}, {summary.events:,} events.", file=report)


def _print_summary(summary: "ImportSummary") -> None:
    from backtrail.projections.report.text import plural

    would, gained = ("would be ", "would gain") if summary.dry_run else ("", "gained")
    print(
        f"{plural(summary.added, 'run')} {would}added, {summary.already_there:,} already there, "
        f"{summary.refused:,} refused."
    )
    if summary.formats:
        print(f"Read as: {', '.join(f'{name} ({n:,})' for name, n in summary.formats.items())}.")
    if summary.added:
        print(
            f"{'New' if summary.dry_run else 'Added'}: "
            f"{summary.completed:,} completed, {summary.failed:,} failed, "
            f"{summary.unknown:,} with no outcome; {plural(summary.tool_calls, 'tool call')}, "
            f"{plural(summary.tool_errors, 'tool error')}."
        )
    if summary.extended:
        print(f"{plural(summary.extended, 'stored run')} {gained} later events.")
    if summary.graded:
        print(f"{plural(summary.graded, 'stored run')} {gained} an outcome.")
    if summary.refused > len(summary.problems):
        print(f"Only the first {len(summary.problems)} refusals are listed.")
    for note, times in summary.notes.items():
        print(f"Note ({plural(times, 'time')}): {printable(note)}.")
    if summary.dry_run:
        for run in summary.examples:
            calls = plural(run.tool_calls, "call")
            print(printable(f"  {run.id} of {run.agent}, {run.started_at}, {calls}: {run.input!r}"))
        print("Nothing was stored.")
    if summary.import_id:
        print(f"To take it back: backtrail import --undo {summary.import_id}")
    if summary.added and not summary.dry_run:
        print("Next: backtrail report --all")
