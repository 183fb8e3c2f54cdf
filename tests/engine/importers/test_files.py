import gzip
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from backtrail.engine.importers import import_files, records, scanner, spool
from backtrail.errors import InvalidInput
from support.transcripts import asks, chat, damaged, otlp, says, span, user

RUNS = [chat("r1", "Größe 大"), chat("r2", 1.5e3), chat("r3")]
LINES = [json.dumps(run, ensure_ascii=False) for run in RUNS]
TEXT = "\n".join(LINES) + "\n"
SAVED_AS = {
    "windows": ("\ufeff" + "\r\n\r\n".join(LINES)).encode(),
    "powershell": TEXT.encode("utf-16"),
    "gzip": gzip.compress(TEXT.encode()),
    "joined files": "".join(f"\ufeff{line}" for line in LINES).encode(),
    "array": json.dumps(RUNS, sort_keys=True).encode(),
    "indented array": json.dumps(RUNS, indent=2).encode(),
    "indented values": "\n".join(json.dumps(run, indent="\t") for run in RUNS).encode(),
    "wrapped": json.dumps({"count": 123456789, "runs": RUNS, "more": False}, indent=1).encode(),
}


@pytest.fixture(params=["usual buffers", "tiny buffers"])
def buffers(request, monkeypatch):
    if request.param == "tiny buffers":
        monkeypatch.setattr(records, "CHUNK", 7)
        monkeypatch.setattr(scanner, "CHUNK", 7)
        monkeypatch.setattr(scanner, "_WHOLE_OBJECT", 600)


@pytest.mark.usefixtures("buffers")
@pytest.mark.parametrize("form", SAVED_AS)
async def test_a_file_as_people_save_it_holds_the_same_runs(importer, form):
    clean = importer.another()
    await clean(TEXT.encode())
    assert (await importer(SAVED_AS[form])).problems == []
    assert await importer.runs() == await clean.runs()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"messages": [{"role": "us', "cut short"),
        (b'{"messages": [', "not valid JSON"),
        (b"{'messages': []}", "not valid JSON"),
        (b"[INFO] starting", "expected a JSON object"),
        (b"[1, 2, 3]", "expected a JSON object"),
        (b'{"note": 1}', "found the keys ['note']"),
        (b'{"messages": "hello"}', "messages is 'hello'"),
        (b'{"messages": [{"role": "user", "content": "a"}, 5]}', "message 2 is 5"),
        (b'{"messages": [{"role": "user", "content": "caf\xe9"}]}', "not UTF-8"),
        (json.dumps(chat(output=[])).replace("[]", "[" * 5000 + "]" * 5000).encode(), "100 levels"),
        (b'{"n": %b}' % (b"9" * 5000), "too many digits"),
        (json.dumps(chat(success="maybe")).encode(), "success is 'maybe'"),
        (json.dumps(chat(output=json.loads("[" * 200 + "]" * 200))).encode(), "100 levels"),
        (json.dumps({"messages": [asks(*[("a", "t", "")] * 1001)]}).encode(), "1000 tool calls"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_line_is_named_and_costs_only_itself(importer, line, cause):
    summary = await importer(chat("a"), b"\n", line + b"\n", chat("b"), chat("c"))
    [problem] = summary.problems
    assert "runs.jsonl:3: " in problem
    assert cause in problem
    assert set(await importer.runs()) == {"a", "b", "c"}


@pytest.mark.usefixtures("buffers")
@pytest.mark.parametrize("broken", ["r1", "r2", "r3"])
async def test_a_bad_item_of_an_indented_array_costs_only_itself(importer, broken):
    text = json.dumps(RUNS, indent=2).replace(f'"{broken}"', broken)
    summary = await importer(text.encode())
    line = text[: text.index(broken)].count("\n") + 1
    assert (summary.added, summary.refused) == (2, 1)
    assert f"not valid JSON on line {line}" in summary.problems[0]


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode()[:-40],
        json.dumps(RUNS).encode()[:-40],
        json.dumps(RUNS[:2]).encode()[:-1],
        gzip.compress("\n".join(LINES[:2]).encode())[:-6],
        gzip.compress(json.dumps(RUNS).encode(), 0)[:-40],
    ],
)
async def test_a_truncated_file_gives_what_it_has_and_says_so(importer, data):
    summary = await importer(data)
    assert (summary.added, bool(summary.refused)) == (2, True)


def test_a_value_too_deep_for_the_spool_harms_no_other_of_its_group():
    class TooDeep:  # how deep that is differs between versions of Python
        def __reduce__(self):
            raise RecursionError

    with spool.open_spool() as opened:
        groups = spool.DiskGroups(opened)
        groups.add("run", "line 1", "file", ["first"])
        with pytest.raises(RecursionError):
            groups.add("run", "line 2", "file", ["shared", TooDeep()])
        groups.add("run", "line 3", "file", ["shared"])
        assert list(groups.groups(1000)) == [("line 1", "file", [["first"], ["shared"]])]


async def test_a_record_over_the_size_limit_is_refused(importer, monkeypatch):
    monkeypatch.setattr(scanner, "MAX_RECORD_SIZE", 2**20)
    monkeypatch.setattr(scanner, "_WHOLE_OBJECT", 2**10)
    summary = await importer(chat("a", "x" * 2**21), chat("b", "x" * 2**19))
    assert "runs.jsonl:1: the record is over the limit of 1 MiB" in summary.problems[0]
    assert set(await importer.runs()) == {"b"}


async def test_a_wrapper_may_be_larger_than_a_record(importer, monkeypatch):
    monkeypatch.setattr(scanner, "MAX_RECORD_SIZE", 2**12)
    monkeypatch.setattr(scanner, "_WHOLE_OBJECT", 2**10)
    summary = await importer({"runs": [chat(f"r{n}") for n in range(50)]})
    assert (summary.added, summary.problems) == (50, [])


async def test_a_large_record_is_not_mistaken_for_a_wrapper(importer, monkeypatch):
    monkeypatch.setattr(scanner, "_WHOLE_OBJECT", 2**10)
    call = says([{"type": "tool_use", "id": "a", "name": "t", "input": {}}])
    [batch] = otlp(*(span(f"s{n}", "", 0, 1, {"gen_ai.tool.name": "t"}) for n in range(9)))[
        "resourceSpans"
    ]
    await importer({"traj": [call, user("x" * 2**11)], "id": "r"}, {"batches": [batch]})
    agents = {run.id: run.agent for run in (await importer.runs()).values()}
    assert agents == {"r": "imported", "ab" * 16: "shop"}


async def test_folders_empty_files_and_missing_files(importer, tmp_path):
    importer.write("a.jsonl", chat("a"))
    importer.write("empty.json")
    with pytest.raises(InvalidInput, match=r"no file .*gone\.json"):
        await import_files(importer.log, tmp_path, tmp_path / "gone.json")
    summary = await import_files(importer.log, tmp_path)
    assert summary.added == 1
    assert summary.problems == [f"{tmp_path / 'empty.json'}: the file holds no records"]


SAMPLES = [
    chat(success=True, usage={"input_tokens": 1}, cost=1, error="x"),
    {"request": {"messages": [user("a")], "system": "s"}, "response": says([{"text": "b"}])},
    {"type": "assistant", "session_id": "s", "message": says([{"type": "tool_use", "id": "a"}])},
    {"type": "result", "subtype": "error", "session_id": "s", "result": "x", "usage": {}},
    otlp(span("a", "", 0, 1, {"gen_ai.tool.name": "t", "input.value": "{}"}, "x")),
    otlp(span("a", "", 0, 1, {"gen_ai.request.model": "m", "gen_ai.prompt.0.role": "user"})),
    {"v": 1, "id": "", "space": "run", "name": "r", "prev": 0, "offset": 0}
    | {"events": [{"type": "run.started", "at": 1, "agent": "a"}]},
]


@settings(max_examples=300, suppress_health_check=list(HealthCheck))
@given(st.data())
async def test_no_damage_to_a_record_crashes_or_harms_another(importer, data):
    importer = importer.another()
    line = json.dumps(damaged(data.draw, data.draw(st.sampled_from(SAMPLES)))).encode()
    if data.draw(st.integers(0, 3)) == 3:
        cut = data.draw(st.integers(0, len(line)))
        line = line[:cut] + data.draw(st.binary(max_size=3)) + line[cut + 1 :]
    await importer(chat("before"), line + b"\n", chat("after"))
    runs = await importer.runs()
    assert {"before", "after"} <= set(runs)
    assert json.dumps([run.to_json() for run in runs.values()], allow_nan=False)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"PK\x03\x04\0\0\n{\x84\n" * 50, "not JSON text"), (b"import os\n" * 50, "to line 50")],
    ids=["binary", "text"],
)
async def test_a_file_of_another_kind_is_refused_once(importer, content, cause):
    [problem] = (await importer(content)).problems
    assert cause in problem
