"""A data set: chosen runs in a folder that can be committed, and evaluated with no server."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from backtrail.engine.engine import Engine
from backtrail.engine.evals.selection import Selection
from backtrail.engine.log.encode import encode
from backtrail.engine.log.protocol import digest
from backtrail.engine.replay.fixtures import Fixture, fixture_text
from backtrail.engine.replay.recording import Recording
from backtrail.engine.runtime.backend import Backend
from backtrail.errors import InvalidInput
from backtrail.events import START, AgentDefined, Journal
from backtrail.events.errors import explain

MANIFEST = "dataset.json"


class _Manifest(Selection):
    format: Literal[1]
    files: tuple[Annotated[str, Field(pattern=r"^[\w-]+\.json$")], ...]
    """One for each run: the cases, and their twins, sub-agents and earlier turns."""


def save(folder: Path, selection: Selection, recordings: Mapping[str, Recording]) -> None:
    """Write a data set. One that is already there is replaced, and other files are left alone."""
    files = {_file_name(run_id): recordings[run_id] for run_id in sorted(recordings)}
    manifest = _Manifest(format=1, files=tuple(files), **dict(selection))
    try:
        stale = set(_read(folder)[1].files) if (folder / MANIFEST).exists() else set()
        folder.mkdir(parents=True, exist_ok=True)
        for name, recording in files.items():
            (folder / name).write_bytes(fixture_text(recording, []).encode())
        (folder / MANIFEST).write_bytes(f"{manifest.model_dump_json(indent=2)}\n".encode())
        for name in stale - files.keys():
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise InvalidInput(
            f"The data set cannot be written to {folder}: {error.strerror}."
        ) from None


@asynccontextmanager
async def opened(path: Path) -> AsyncIterator[tuple[Engine, Selection]]:
    """Yield an engine in memory that holds a data set's runs, and its cases."""
    folder, manifest = _read(path)
    fixtures = {each.run.id: each for each in (Fixture.read(folder / f) for f in manifest.files)}
    if missing := [case.run for case in manifest.cases if case.run not in fixtures]:
        raise InvalidInput(
            f"The data set {folder} has no file for run {missing[0]!r}. Save it again."
        )
    definitions = {k: v for each in fixtures.values() for k, v in each.definitions.items() if k}
    with TemporaryDirectory(prefix="backtrail-") as home:
        async with Engine(home, backend=Backend()) as engine:
            for name, definition in definitions.items():
                _, data = encode(AgentDefined(at=0, definition=definition))
                await engine.log.append(Journal(name, "definition"), START, [data])
            for run_id, fixture in fixtures.items():
                events = [encode(event)[1] for event in fixture.run.events]
                await engine.log.append(Journal(run_id), START, events)
            yield engine, manifest


def _read(path: Path) -> tuple[Path, _Manifest]:
    file = path / MANIFEST if path.is_dir() else path
    try:
        return file.parent, _Manifest.model_validate_json(file.read_text("utf-8-sig"))
    except (OSError, UnicodeError, ValidationError) as error:
        raise InvalidInput(
            f"{path} is not a data set: {explain(error)}. `backtrail eval --save DIR` makes one."
        ) from None


def _file_name(run_id: str) -> str:
    return f"{re.sub(r'[^a-z0-9]+', '_', run_id[:60].lower())}-{digest(run_id)[:8]}.json"
