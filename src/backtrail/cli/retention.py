"""`archive`, `forget`, `backup` and `restore`."""

from collections.abc import Awaitable, Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from backtrail.cli.output import JsonOption, print_error, print_json, printable, progress
from backtrail.cli.running import with_engine

if TYPE_CHECKING:
    from backtrail.engine.engine import Engine
    from backtrail.engine.retention.forgetting import ForgetSummary
    from backtrail.engine.retention.retention import Retention

T = TypeVar("T")

app = typer.Typer()

DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Only say what it would do.")]

_LISTED = 20


@app.command()
def archive(
    older_than: Annotated[
        str,
        typer.Option(
            metavar="AGE", help="Since the run ended: 90d, 12h, 2w. Or a date, such as 2026-10-01."
        ),
    ],
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Move ended runs out of NATS into files. They are still shown, replayed and counted."""
    done = _with_retention("Archiving", lambda it: it.archive(older_than, dry_run=dry_run))
    if as_json:
        print_json(done)
    elif dry_run:
        print(f"Runs that would be archived: {done.runs:,}.")
    else:
        print(f"Runs archived: {done.runs:,}.")
        if done.files:
            print(f"Keep {printable(str(done.files[0].parents[1]))}: it is now part of the log.")


@app.command()
def forget(
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="The runs' ids.")
    ] = None,
    tenant: Annotated[
        str | None, typer.Option(metavar="NAME", help="All of this tenant's runs, in place of ids.")
    ] = None,
    cascade: Annotated[
        bool,
        typer.Option("--cascade", help="Also its forks, later turns and parent: they hold copies."),
    ] = False,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Erase ended runs, and their sub-agents' runs, for good."""
    done = _with_retention(
        "Forgetting",
        lambda it: it.forget(*runs or (), tenant=tenant, cascade=cascade, dry_run=dry_run),
    )
    named = ", ".join(map(repr, runs or ())) or f"all runs of {tenant!r}: {len(done.runs):,}"
    _print_erased(f"{'Would forget' if dry_run else 'Forgot'} {named}.", done, cascade, as_json)
    if not (dry_run or as_json):
        print("Backups, exports, reports and pinned tests made before now still hold it.")
        if done.replicated:
            print("So may the Raft logs of the NATS cluster, until it compacts them.")


def undo_import(import_id: str, cascade: bool, dry_run: bool, as_json: bool) -> None:
    """Take an import back, for `import --undo`."""
    done = _with_retention(
        "Erasing", lambda it: it.undo_import(import_id, cascade=cascade, dry_run=dry_run)
    )
    counts = f"{len(done.runs):,}. Ids that are free again: {done.freed:,}."
    heading = f"Runs {'that would be ' * dry_run}taken back: {counts}"
    if done.trimmed:
        lose = "would lose" if dry_run else "lost"
        heading += f"\nOther runs that {lose} its turns or outcomes: {len(done.trimmed):,}."
    _print_erased(heading, done, cascade, as_json)


def _print_erased(heading: str, done: "ForgetSummary", cascade: bool, as_json: bool) -> None:
    if as_json:
        print_json(asdict(done) | {"relatives": [each._asdict() for each in done.relatives]})
        return
    print(heading)
    _print_list("With it:", [str(each) for each in done.relatives])
    if not cascade and any(each.relation != "sub-agent" for each in done.relatives):
        print("That needs --cascade.")
    if done.keys:
        print(f"Business keys that stay taken: {done.keys:,}.")


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A new file, outside the home.")],
    as_json: JsonOption = False,
) -> None:
    """Copy the whole log, with its archives, into one file. Agents can keep running."""
    done = _with_retention("Backing up", lambda it: it.backup(file))
    if as_json:
        print_json(done)
        return
    print(f"Runs backed up to {printable(str(done.file))}: {done.runs:,}.")
    if done.unreadable:
        print(f"Messages left out, because they are not commits: {done.unreadable:,}.")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `backup` wrote.")],
    pause: Annotated[
        bool,
        typer.Option(
            help="Pause the runs that could repeat a write. "
            "Use --no-pause only if nothing has run since the backup."
        ),
    ] = True,
    as_json: JsonOption = False,
) -> None:
    """Fill an empty home or server from a backup."""
    done = _with_retention("Restoring", lambda it: it.restore(file, pause=pause), create=True)
    if as_json:
        print_json(done)
    else:
        print(f"Runs restored, as of {done.made_at:%Y-%m-%d %H:%M:%S} UTC: {done.runs:,}.")
        _print_list(
            "Paused, since they may have written after that. Check each, then `backtrail resume`:",
            [repr(run) for run in done.paused],
        )
        _print_list(
            "Waiting for a person. Check that nobody has answered since, or a write may repeat:",
            [repr(run) for run in done.waiting],
        )
    for journal in done.clashes:
        print_error(f"The {journal} was begun anew during the restore, so it was not restored.")
    if done.clashes:
        raise typer.Exit(1)


def _with_retention(
    doing: str, work: Callable[["Retention"], Awaitable[T]], create: bool = False
) -> T:
    from backtrail.engine.retention.retention import Retention

    async def run(engine: "Engine") -> T:
        with progress(doing) as advance:
            return await work(Retention(engine, progress=advance))

    return with_engine(run, create=create)


def _print_list(heading: str, lines: list[str]) -> None:
    if lines:
        print(heading)
    for line in lines[:_LISTED]:
        print(f"  {printable(line)}")
    if len(lines) > _LISTED:
        print(f"  and {len(lines) - _LISTED:,} more, which --json lists")
