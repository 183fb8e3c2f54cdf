import json

import pytest

from backtrail import Review, import_files
from backtrail.engine.log.protocol import WasForgotten
from backtrail.engine.retention import forgetting
from backtrail.errors import BacktrailError, InvalidInput
from support.transcripts import chat


@pytest.fixture
def add(engine, tmp_path):
    async def add(*records, **options):
        (path := tmp_path / "runs.jsonl").write_text("\n".join(map(json.dumps, records)))
        return await import_files(engine.log, path, **options)

    return add


async def agents(engine):
    return {row["run_id"]: row["agent"] for row in await Review(engine).sql("FROM runs")}


async def test_only_what_an_import_added_goes_and_its_ids_are_free(engine, retention, add):
    await add(chat("old"), agent="right")
    wrong = await add(chat("old"), chat("new"), agent="wrong")
    assert (await retention.undo_import(dry_run=True)).runs == ["new"]
    assert await agents(engine) == {"old": "right", "new": "wrong"}
    assert (await retention.undo_import(wrong.import_id)).freed == 1
    assert await agents(engine) == {"old": "right"}
    assert (await add(chat("new", "other"), agent="right")).added == 1
    with pytest.raises(InvalidInput, match=r"no import .* The latest are"):
        await retention.undo_import(wrong.import_id)
    assert await agents(engine) == {"old": "right", "new": "right"}


async def test_an_archived_runs_id_stays_taken(engine, retention, add):
    await add(chat("a", started_at="2020-01-01"))
    await retention.archive("1d")
    assert (await retention.undo_import()).freed == 0
    with pytest.raises(WasForgotten):
        await engine.load("a")


async def test_an_interrupted_undo_holds_imports_until_it_is_repeated(retention, add, monkeypatch):
    async def fail(*args):
        raise OSError("no power")

    await add(chat("a"))
    with monkeypatch.context() as patch:
        patch.setattr(forgetting, "erase_caches", fail)
        with pytest.raises(OSError, match="no power"):
            await retention.undo_import()
    with pytest.raises(BacktrailError, match="partly taken back"):
        await add(chat("a"))
    assert (await retention.undo_import()).runs == ["a"]
    assert (await add(chat("a"))).added == 1
