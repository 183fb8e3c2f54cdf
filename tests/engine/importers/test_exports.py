import gzip

import pytest

from backtrail.engine.importers import export_log, import_files
from backtrail.engine.log.encode import encode
from backtrail.errors import InvalidInput, RunNotFound
from backtrail.events import AgentDefined, Definition, Journal, Message, RunStarted, Verdict
from backtrail.events.shared import LogCreated
from support.transcripts import chat

DEFINITION = Journal("d1", "definition")


async def append(log, journal, event):
    await log.append(journal, (await log.read(journal)).end, [encode(event)[1]])


@pytest.fixture
async def source(importer):
    source = importer.another()
    await source(chat("a", success=True), chat("b", "Error: no"))
    await append(source.log, DEFINITION, AgentDefined(at=1, definition=Definition()))
    await append(source.log, Journal("identity", "log"), LogCreated(at=1, id="x"))
    started = RunStarted(at=1, agent="s", definition="d1", continues="a")
    await append(source.log, Journal("live"), started)
    await append(source.log, Journal("live"), Message(at=2, text="Hurry\u2028up"))
    return source


@pytest.mark.parametrize("name", ["log.jsonl", "log.jsonl.gz"])
async def test_round_trip(source, importer, tmp_path, name):
    exported = await export_log(source.log, path := tmp_path / name)
    summary = await import_files(importer.log, path)
    assert (exported.runs, summary.added, summary.events) == (3, 3, exported.events)
    assert await importer.runs() == await source.runs()
    assert (await importer.log.read(DEFINITION)).events
    assert not (await importer.log.read(Journal("identity", "log"))).events
    again = await import_files(importer.log, path)
    assert (again.already_there, again.events, again.refused) == (3, 0, 0)
    assert name == "log.jsonl" or gzip.decompress(path.read_bytes())


async def test_a_longer_run_adds_the_rest_and_another_history_is_refused(
    source, importer, tmp_path
):
    await export_log(source.log, old := tmp_path / "old.jsonl")
    await import_files(importer.log, old)
    for run in "ab":
        await append(source.log, Journal(run), Verdict(at=3, passed=False))
    await append(importer.log, Journal("b"), Verdict(at=3, passed=True))
    await export_log(source.log, new := tmp_path / "new.jsonl")
    summary = await import_files(importer.log, new, old)
    assert (summary.extended, summary.events, summary.refused) == (1, 1, 1)
    assert "another history of run 'b'" in summary.problems[0]


@pytest.mark.parametrize(
    ("name", "cause"), [("app.py", "--run"), ("r1", "--run"), ("runs.jsonl", "is no export")]
)
async def test_only_an_earlier_export_is_replaced(source, importer, tmp_path, name, cause):
    before = (path := importer.write(name, chat())).read_bytes()
    with pytest.raises(InvalidInput, match=cause):
        await export_log(source.log, path)
    assert path.read_bytes() == before
    await export_log(source.log, tmp_path / "log.jsonl.gz", ["a"])
    assert (await export_log(source.log, tmp_path / "log.jsonl.gz")).runs == 3


async def test_some_runs_come_with_what_they_need(source, importer, tmp_path):
    await export_log(source.log, path := tmp_path / "one.jsonl", ["live"])
    with pytest.raises(RunNotFound):
        await export_log(source.log, path, ["b", "gone"])
    await import_files(importer.log, path)
    assert set(await importer.runs()) == {"live", "a"}
    assert (await importer.log.read(DEFINITION)).events


async def test_a_run_with_a_missing_line_is_refused(source, importer, tmp_path):
    await export_log(source.log, path := tmp_path / "log.jsonl")
    kept = [line for line in path.read_bytes().splitlines(True) if b'"continues"' not in line]
    summary = await importer(*kept)
    assert "run 'live' lacks the line that holds its event 1" in summary.problems[0]
    assert set(await importer.runs()) == {"a", "b"}
