"""An import from end to end: read the files, apply the user's options, write the runs."""

import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, islice
from pathlib import Path

from backtrail.engine.importers.dates import ORDERS
from backtrail.engine.importers.exports import Exported
from backtrail.engine.importers.fields import (
    brief,
    label,
    leaf_paths,
    moment,
    outcome,
    small_values,
    values_at,
)
from backtrail.engine.importers.formats import transcripts
from backtrail.engine.importers.history import refuse_while_undoing
from backtrail.engine.importers.outcomes import Grade, outcome_paths, read_grades
from backtrail.engine.importers.scores import verdict_of
from backtrail.engine.importers.sources import Found, Progress, Sources, list_files
from backtrail.engine.importers.spool import DiskMap, Spool, open_spool
from backtrail.engine.importers.summary import ImportSummary
from backtrail.engine.importers.tasks import expected_calls, task_name
from backtrail.engine.importers.timeline import events_of
from backtrail.engine.importers.transcript import Said, Transcript
from backtrail.engine.importers.writer import Names, Writer
from backtrail.engine.log.protocol import Log
from backtrail.errors import InvalidInput
from backtrail.events.values import valid_text


async def import_files(
    log: Log,
    *paths: str | Path,
    success: str | None = None,
    outcomes: str | Path | None = None,
    error_pattern: str | None = None,
    agent: str | None = None,
    at: datetime | str | float | None = None,
    id_field: str | None = None,
    id_prefix: str = "",
    task: str | None = None,
    expected: str | None = None,
    tenant: str | None = None,
    encoding: str | None = None,
    date_order: str | None = None,
    dry_run: bool = False,
    progress: Progress = lambda done, total: None,
) -> ImportSummary:
    """Add the runs in these files and folders to the log.

    A bad record is listed in the summary and costs only itself. A bad option raises
    `InvalidInput` before any transcript is stored. `dry_run` only says what would be added.
    """
    if not paths and outcomes is None:
        raise InvalidInput("Name a file to import, or grades for stored runs with --outcomes.")
    options = _Options(
        success,
        _compiled(error_pattern),
        agent,
        _undated(at),
        id_field,
        id_prefix,
        task,
        expected,
        tenant,
        _text_encoding(encoding),
        _date_order(date_order),
    )
    files, grade_files = list_files(paths), list_files([outcomes] if outcomes else [])
    graders = {file.resolve() for file in grade_files}  # they may lie among the runs
    files = [file for file in files if file.resolve() not in graders]
    await refuse_while_undoing(log)
    with open_spool() as spool:
        summary = ImportSummary(dry_run=dry_run)
        return await _Import(log, spool, options, summary).run(files, grade_files, progress)


@dataclass(frozen=True)
class _Options:
    success: str | None
    error_pattern: re.Pattern[str] | None
    agent: str | None
    undated: float
    id_field: str | None
    id_prefix: str
    task: str | None
    expected: str | None
    tenant: str | None
    encoding: str | None
    date_order: str | None


class _Import:
    def __init__(self, log: Log, spool: Spool, options: _Options, summary: ImportSummary) -> None:
        self._spool, self._options = spool, options
        self._summary = summary
        self._writer = Writer(log, self._summary)
        self._grades = DiskMap[Grade](spool)
        self._digests = DiskMap[tuple[str, float | None]](spool)
        """For each id given, its run's digest and the time of its first dated turn."""

    async def run(
        self, files: list[Path], grade_files: list[Path], progress: Progress
    ) -> ImportSummary:
        options, summary = self._options, self._summary
        for file in grade_files:
            for grade in read_grades(
                file, options.success, options.id_field, options.encoding, summary
            ):
                run_id = valid_text(options.id_prefix + grade.run_id)
                self._grades[run_id] = grade._replace(run_id=run_id)
        fields = {
            "--success": None if grade_files else options.success,
            "--id-field": options.id_field,
            "--task": options.task,
            "--expected": options.expected,
        }
        named = {option: name for option, name in fields.items() if name}
        sources = Sources(
            self._spool, summary, progress, options.encoding, options.date_order, named.values()
        )
        runs: Iterable[Found] = map(_with_scores, sources.read(files))
        for option, name in named.items():
            runs = self._require_field(option, name, runs)
        try:
            for place, run in runs:
                with summary.refusing(place):
                    await self._store(place, run)
            await self._writer.drain()
            await self._apply_grades(grade_files)
        finally:
            await self._writer.close()
        if (
            summary.added > 1
            and not summary.tool_calls
            and transcripts.FORMAT.name in summary.formats
        ):
            note = "runs hold no tool call; calls written as text are recognised only as tags"
            summary.note(note, summary.added)
        return summary

    def _require_field(self, option: str, name: str, runs: Iterable[Found]) -> Iterator[Found]:
        """Hold runs back until the field shows up, so that a mistyped name stores nothing."""
        held, remaining = DiskMap[Found](self._spool), iter(runs)
        example: Transcript | None = None
        for number, (place, run) in enumerate(remaining):
            if isinstance(run, Transcript):
                if any(True for _ in values_at(run.fields, name)):
                    yield from chain(held.values(), [(place, run)], remaining)
                    return
                example = example or run
            with self._summary.refusing(place):
                held[str(number)] = place, run
        if example:
            raise InvalidInput(
                f"No record has the field {name!r} that {option} names, so nothing was imported. "
                f"The first has {', '.join(islice(leaf_paths(example.fields), 30)) or 'none'}."
            )
        yield from held.values()

    async def _store(self, place: str, run: Transcript | Exported) -> None:
        if isinstance(run, Exported):
            return await self._writer.restore(place, run)
        options, formats = self._options, self._summary.formats
        if run.is_only_scores:
            run_id = valid_text(options.id_prefix + run.id)
            if not self._grades.get(run_id):
                passed, reason = verdict_of(run.scores)
                if name := options.success:
                    passed, reason = outcome(name, next(values_at(run.fields, name), None)), ""
                self._grades[run_id] = Grade(run_id, passed, reason, "")
            return None
        formats[run.format] = formats.get(run.format, 0) + 1
        names = self._names(run)
        if names is None:
            self._summary.already_there += 1
            return None
        run.agent = options.agent or run.agent
        run.tenant = options.tenant or run.tenant
        if name := options.task:
            run.task = task_name(next(values_at(run.fields, name), None))
        if name := options.expected:
            run.expected = expected_calls(name, next(values_at(run.fields, name), None))
        self._settle_outcome(names.given, run)
        events = events_of(run, options.undated, options.error_pattern)
        await self._writer.add_run(place, names, events)
        self._digests[names.given] = run.digest, run.first_turn_at()
        for note in run.notes:
            self._summary.note(note)
        return None

    def _names(self, run: Transcript) -> Names | None:
        """Return the run's ids, or None if this import has had the same run already."""
        own = run.id
        if name := self._options.id_field:
            own = label({name: next(values_at(run.fields, name), None)}, name)
        own = valid_text(self._options.id_prefix + (own or run.digest))
        earlier, variant = self._digests.get(own), f"{own}~{run.digest[:8]}"
        if earlier and (earlier[0] == run.digest or self._digests.get(variant)):
            return None
        may_be_copy = bool(earlier and earlier[1] and earlier[1] == run.first_turn_at())
        return Names(own, variant, bool(earlier), run.id_may_repeat, run.is_dated(), may_be_copy)

    def _settle_outcome(self, run_id: str, run: Transcript) -> None:
        name = self._options.success or "success"
        run.metadata.pop(name, None)
        run.passed = outcome(name, next(values_at(run.fields, name), None))
        if grade := self._grades.get(run_id):
            run.passed = run.passed if grade.passed is None else grade.passed
            if grade.prompt and not run.has_input():
                run.turns.insert(0, Said("user", grade.prompt))
        if run.passed is None and run.scores and not self._options.success:
            run.passed, run.verdict = verdict_of(run.scores)
        if run.passed is None and not (grade or self._options.success):
            scored = (f"scores.{score.name}" for score in run.scores)
            hints = (path for path in chain(scored, outcome_paths(run.fields)) if path != name)
            if hint := next(hints, None):
                run.notes.append(f"runs have no outcome; if {brief(hint)} is it, add --success")

    async def _apply_grades(self, grade_files: list[Path]) -> None:
        stated = 0
        for grade in self._grades.values():
            stated += grade.passed is not None
            if not (self._summary.dry_run and self._digests.get(grade.run_id)):
                await self._writer.grade(grade)
        await self._writer.drain()
        unmatched, example = self._writer.unmatched_grades, brief(self._writer.an_unmatched_id)
        if stated and unmatched == stated:
            self._summary.refuse(
                str(grade_files[0]) if grade_files else "scores",
                f"none of its ids, such as {example}, is a run's. `backtrail runs` lists them",
            )
        elif unmatched:
            self._summary.note(
                f"outcomes name a run that the log lacks, such as {example}", unmatched
            )


def _with_scores(found: Found) -> Found:
    """Keep every score in the metadata, and let `--success scores.NAME` name one."""
    run = found[1]
    if isinstance(run, Transcript) and run.scores:
        values = {score.name: score.value for score in run.scores}
        judged = {score.name: score.passed for score in run.scores if score.passed is not None}
        run.fields = {
            f"scores.{name}": value for name, value in (values | judged).items()
        } | run.fields
        run.metadata |= small_values({f"scores.{name}": value for name, value in values.items()})
    return found


def _compiled(pattern: str | None) -> re.Pattern[str] | None:
    try:
        return re.compile(pattern) if pattern else None
    except re.error as error:
        raise InvalidInput(f"--error-pattern is no regular expression: {error}.") from None


def _text_encoding(name: str | None) -> str | None:
    try:
        "".encode(name or "utf-8")
    except (LookupError, ValueError):
        raise InvalidInput(f"--encoding is {brief(name)}; expected one such as cp1252.") from None
    return name


def _date_order(order: str | None) -> str | None:
    if order and order.lower() not in ORDERS:
        raise InvalidInput(f"--date-order is {brief(order)}; expected one of {', '.join(ORDERS)}.")
    return order and order.lower()


def _undated(at: datetime | str | float | None) -> float:
    if at is None:
        return time.time()
    if (seconds := moment(at.isoformat() if isinstance(at, datetime) else at)) is None:
        raise InvalidInput(f"--at is {brief(at)}; expected a date such as 2026-12-28T09:00:00Z.")
    return seconds
