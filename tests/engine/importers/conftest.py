import json

import pytest

from backtrail.engine.importers import import_files
from backtrail.engine.log.memory import MemoryLog
from backtrail.events.commit import decode_commit
from backtrail.projections.run.evolve import fold
from backtrail.projections.run.state import RunState


class Importer:
    """`await importer(record, ...)` imports them as JSON Lines; bytes are written as they are.

    With `name=""` it imports its folder.
    """

    def __init__(self, folder):
        self.log, self.folder = MemoryLog(), folder

    async def __call__(self, *records, name="runs.jsonl", **options):
        path = self.write(name, *records) if name else self.folder
        return await import_files(self.log, path, **options)

    def write(self, name, *records):
        lines = (r if isinstance(r, bytes) else json.dumps(r).encode() + b"\n" for r in records)
        (path := self.folder / name).write_bytes(b"".join(lines))
        return path

    def another(self):
        return Importer(self.folder)

    async def runs(self):
        runs = {}
        for partition, end in enumerate(await self.log.ends()):
            async for batch in self.log.scan(partition, 0, end):
                for commit in (decode_commit(data) for _, data in batch):
                    if commit.space == "run":
                        state = runs.get(commit.name) or RunState(commit.name)
                        runs[commit.name] = fold(state, commit.events)
        return runs

    async def only(self, *records, **options):
        """The one run that these records make."""
        summary = await self(*records, **options)
        assert summary.problems == []
        [run] = (await self.runs()).values()
        return run


@pytest.fixture
def importer(tmp_path):
    return Importer(tmp_path)
