"""Every fixture tells one story: `stock` works, `find` fails, and the parcel is lost."""

import json
import zipfile
from pathlib import Path

import duckdb
import pytest
import zstandard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from backtrail.engine.importers import import_files, scanner, tables
from backtrail.engine.importers.records import read_records
from backtrail.engine.importers.scores import Score
from backtrail.events import Journal
from support.transcripts import T0, calls_of, chat, damaged, says, user

FIXTURES = Path(__file__).parent / "fixtures"
SAMPLES = {
    # The format, the agent, the outcome and the cost.
    "adk.json": ("Google ADK", "parcels", "unknown", None),
    "atif.json": ("Harbor ATIF", "parcels", "unknown", 0.5),
    "codex.jsonl": ("Codex CLI", "codex", "unknown", None),
    "gemini.jsonl": ("Gemini CLI", "gemini-cli", "unknown", None),
    "inspect.json": ("Inspect", "parcels", "failed", None),
    "langfuse.json": ("Langfuse", "parcels", "failed", 0.5),
    "langfuse_observations.csv": ("Langfuse", "parcels", "unknown", 0.5),
    "langsmith.jsonl": ("LangSmith", "parcels", "unknown", None),
    "mini_swe_agent.traj.json": ("mini-swe-agent", "mini-swe-agent", "unknown", 0),
    "mlflow.json": ("MLflow", "parcels", "failed", None),
    "openai_agents.jsonl": ("OpenAI Agents SDK", "parcels", "unknown", None),
    "openhands.json": ("OpenHands", "openhands", "unknown", None),
    "openhands_sdk.jsonl": ("OpenHands", "openhands", "unknown", 0),
    "phoenix.jsonl": ("Phoenix", "parcels", "unknown", None),
    "phoenix_frame.csv": ("Phoenix", "parcels", "unknown", None),
    "pi.jsonl": ("pi", "pi", "unknown", 0.5),
    "pydantic_ai.json": ("Pydantic AI", "pydantic-ai", "unknown", None),
    "swe_agent.traj": ("SWE-agent", "swe-agent", "unknown", 0.5),
}
AS_COMMANDS = {"mini_swe_agent.traj.json", "swe_agent.traj"}
UNMETERED = {"mini_swe_agent.traj.json", "openhands_sdk.jsonl"}


def records(name):
    return [record.value for record in read_records(FIXTURES / name, bool)]


async def run_of(importer, path):
    fresh = importer.another()
    summary = await import_files(fresh.log, FIXTURES / path, at=T0)
    assert summary.problems == []
    [run] = (await fresh.runs()).values()
    return run


@pytest.mark.parametrize("name", SAMPLES)
async def test_each_format_keeps_what_the_review_needs(importer, name):
    summary = await import_files(importer.log, FIXTURES / name, at=T0 + 99)
    [run] = (await importer.runs()).values()
    assert (summary.problems, summary.notes, summary.tool_errors) == ([], {}, 1)
    assert (*summary.formats, run.agent, run.outcome, run.cost) == SAMPLES[name]
    assert (run.input, run.output) == ("Where is parcel 71?", "It is lost.")
    worked, failed, *_ = calls_of(run)
    assert "3 left" in str(worked[2])
    assert "KeyError: '71'" in failed[2]
    if name not in AS_COMMANDS:
        calls = [call[:2] for call in calls_of(run)]
        assert calls == [("stock", {"sku": "a"}), ("find", {"number": "71"})]
        assert run.started_at == T0
    if name not in UNMETERED:
        assert run.tokens[:2] == (20, 4)
        assert name in AS_COMMANDS or run.steps[0].reply.model == "m-1"
    if run.outcome == "failed":
        assert run.verdicts[0].reason.endswith(": It had arrived.")
    assert (await import_files(importer.log, FIXTURES / name)).already_there == 1


async def test_a_folder_of_all_formats(importer):
    summary = await import_files(importer.log, FIXTURES)
    # Two pairs of files hold the same spans.
    assert (summary.added, summary.problems) == (len(SAMPLES) - 2, [])


@pytest.mark.parametrize("name", SAMPLES)
async def test_another_encoding_and_line_ending_reads_the_same(importer, name):
    saved = (FIXTURES / name).read_text().replace("\n", "\r\n").encode("utf-16")
    assert await run_of(importer, importer.write(name, saved)) == await run_of(importer, name)


@pytest.mark.parametrize("name", ["langfuse_observations.csv", "phoenix_frame.csv"])
@pytest.mark.parametrize(
    ("saved", "options"), [("a[1].parquet", ""), ("a.csv", "(DELIMITER ';')"), ("a.tsv.gz", "")]
)
async def test_a_table_reads_the_same_however_it_is_saved(importer, name, saved, options):
    path = importer.folder / saved
    with duckdb.connect() as db:
        db.execute(f"COPY (FROM '{FIXTURES / name}') TO '{path}' {options}")
    assert await run_of(importer, path) == await run_of(importer, name)


async def test_a_table_read_in_parts_keeps_cells_that_span_lines(importer, monkeypatch):
    monkeypatch.setattr(tables, "_PART", 10)
    messages = json.dumps([user("Hi"), says("Hello")], indent=1).replace('"', '""')
    rows = "".join(f'r{n};false;"{messages}"\n' for n in range(3))
    summary = await importer(f"id;success;messages\n{rows}".encode(), name="runs.csv")
    assert (summary.failed, summary.problems) == (3, [])


@pytest.mark.parametrize("method", ["deflate", "zstd"])
async def test_an_eval_archive_reads_as_its_json_log_does(importer, method):
    [log] = records("inspect.json")
    sample, path = json.dumps(log.pop("samples")[0]).encode(), importer.folder / "log.eval"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.json", json.dumps(log))
        member = zipfile.ZipInfo("samples/7_epoch_1.json")
        if method == "deflate":
            archive.writestr(member, sample, zipfile.ZIP_DEFLATED)
        else:
            archive.writestr(member, b"".join(map(zstandard.compress, (sample[:9], sample[9:]))))
            member.compress_type, member.file_size = 93, len(sample)
    assert await run_of(importer, path) == await run_of(importer, "inspect.json")


@pytest.mark.parametrize("name", [name for name in SAMPLES if name.endswith((".json", ".traj"))])
async def test_a_file_too_large_to_read_whole_reads_the_same(importer, monkeypatch, name):
    whole = await run_of(importer, name)
    monkeypatch.setattr(scanner, "_WHOLE_OBJECT", 200)
    assert await run_of(importer, name) == whole


async def test_samples_of_two_evals_do_not_clash(importer):
    [log] = records("inspect.json")
    await importer(log)
    await importer(log | {"eval": log["eval"] | {"task_id": "Tk2"}})
    tasks = {run.id: run.task for run in (await importer.runs()).values()}
    assert tasks == {"Tk1-7-1": "parcels/7", "Tk2-7-1": "parcels/7"}


async def test_langsmiths_trees_lists_and_feedback(importer):
    lines = records("langsmith.jsonl")
    root, *children = (post | patch for post, patch in zip(lines[::2], lines[1::2], strict=True))
    root["feedback_stats"] = {"correctness": {"n": 1, "avg": 1.0}}
    listed = await importer.another().only({"runs": [*children, root]})
    tree = await importer.only(root | {"child_runs": children})
    assert (tree, tree.outcome, len(calls_of(tree))) == (listed, "completed", 2)
    later = {"run_id": "m2", "trace_id": "root", "key": "correctness", "score": 0}
    assert (await importer(later | {"feedback_source": {}})).graded == 1
    assert (await importer.runs())["root"].outcome == "failed"


async def test_tools_that_langfuse_did_not_type_are_found_by_the_models_calls(importer):
    [trace] = records("langfuse.json")
    for observation in trace["observations"]:
        observation["type"] = observation["type"].replace("TOOL", "SPAN")
    run = await importer.only(trace)
    assert calls_of(run) == calls_of(await run_of(importer, "langfuse.json"))


async def test_a_score_that_is_no_verdict_is_kept_and_can_be_named(importer):
    run = await importer.only(*records("langfuse.json"), success="scores.toxicity")
    assert (run.outcome, run.metadata["scores.user-feedback"]) == ("completed", False)


@pytest.mark.parametrize(
    ("name", "value", "passed"),
    [
        ("is_correct", True, True),
        ("exactMatch", 0.0, False),
        ("tone", "FAIL", False),
        ("correctness", 0.7, None),
        ("hallucination", 0, None),
        ("incorrect", True, None),
        ("not_helpful", True, None),
        ("feedback_rating", 1, None),
    ],
)
def test_only_a_plain_score_is_a_verdict(name, value, passed):
    assert Score(name, value).verdict() is passed


async def test_pydantic_ais_structured_answer_is_the_output_and_no_call(importer):
    messages = records("pydantic_ai.json")
    call = {"tool_name": "final_result", "tool_call_id": "c3"}
    messages[-1]["parts"] = [call | {"part_kind": "tool-call", "args": {"found": False}}]
    accepted = call | {"part_kind": "tool-return", "content": "Final result processed."}
    run = await importer.only(
        {"id": "r", "messages": [*messages, messages[2] | {"parts": [accepted]}]}
    )
    assert (run.id, run.output, len(calls_of(run))) == ("r", {"found": False}, 2)


@pytest.mark.parametrize(
    "name", ["codex.jsonl", "gemini.jsonl", "pi.jsonl", "openhands.json", "pydantic_ai.json"]
)
async def test_a_session_imported_after_every_line_ends_as_if_imported_once(importer, name):
    lines, whole = records(name), await run_of(importer, name)
    for count in range(4 if name == "codex.jsonl" else 2, len(lines) + 1):
        assert (await importer(*lines[:count])).problems == []
    [run] = (await importer.runs()).values()
    assert (run.id, calls_of(run), run.output) == (whole.id, calls_of(whole), whole.output)
    before = await importer.log.read(Journal(run.id))
    for older in (lines, lines[:-1]):
        assert (await importer(*older)).already_there == 1
    assert await importer.log.read(Journal(run.id)) == before


STEP = {"input": [user("Hi")], "output": says("Hello")}
UNKNOWN = {
    "a trace whose steps quote prompts": [{"id": "t", "steps": [STEP, STEP | {"n": 2}]}],
    "or hold them as messages": [{"steps": [{"messages": [user("Hi")]}, chat()]}],
    "a trace that quotes its prompt": [STEP | {"steps": [{"tool": "ls"}]}],
    "requests of one trace": [STEP | {"trace_id": "t", "n": n} for n in (1, 2)],
    "calls with other fields": [{"messages": [says("") | {"tool_calls": [{"op": "ls"}]}]}],
    "such steps, one a line": [STEP | {"id": "a", "parent_id": "t"}],
    "messages among other events": [user("Hi"), {"event": "exec", "tool": "ls"}, says("Done")],
    "calls in unknown parts": [{"messages": [user("Hi"), says([{"type": "tool-lookup"}])]}],
    "results in an unknown role": [{"messages": [user("Hi"), {"role": "toolReturn", "text": "x"}]}],
    "a few messages in a list of events": [{"log": [user("Hi"), {"op": 1}, {"op": 2}]}],
    "events of a session": [{"type": "init", "session_id": "s"}, user("Hi") | {"type": "message"}],
}


@pytest.mark.parametrize("shape", UNKNOWN)
async def test_nothing_of_an_unknown_format_is_stored(importer, shape):
    summary = await importer(*UNKNOWN[shape])
    assert "the format is unknown" in summary.problems[0]
    assert await importer.runs() == {}


async def test_the_refusal_names_what_was_found_and_what_is_read_but_only_a_few_times(importer):
    summary = await importer(b"city,rain\n" + b"Oslo,3\n" * 50, name="weather.csv")
    assert (summary.refused, len(summary.problems)) == (50, 3)
    assert all(word in summary.problems[0] for word in ("['city', 'rain']", "Langfuse", "Codex"))


@pytest.mark.parametrize("date", ["46384.375", "01/02/2026"])
async def test_a_date_that_a_spreadsheet_rewrote_is_refused(importer, date):
    table = (FIXTURES / "phoenix_frame.csv").read_text().replace("2026-12-28 09:00:00+00:00", date)
    assert f"start_time is '{date}'" in (await importer(table.encode(), name="a.csv")).problems[0]


@pytest.mark.parametrize("name", ["a.eval", "a.parquet", "a.csv"])
async def test_a_damaged_archive_or_table_is_refused(importer, name):
    assert (await importer(b"PK\x03\x04\xff\xfe" * 9, name=name)).refused == 1


@settings(max_examples=200, suppress_health_check=list(HealthCheck))
@given(st.data())
async def test_no_damage_to_a_format_crashes_the_import(importer, data):
    name = data.draw(st.sampled_from([name for name in SAMPLES if not name.endswith(".csv")]))
    lines, importer = records(name), importer.another()
    place = data.draw(st.integers(0, len(lines) - 1))
    lines[place] = damaged(data.draw, lines[place])
    await importer(*lines, chat("after"))
    assert "after" in await importer.runs()


async def test_real_exports_match_their_published_counts(importer, shared_data):
    truth = json.loads((shared_data / "exports/truth.json").read_text())
    assert truth
    for name, expected in truth.items():
        summary = await import_files(importer.another().log, shared_data / "exports" / name)
        counts = {"runs": summary.added} | vars(summary)
        for key in ("runs", "tool_calls", "tool_errors", "completed", "failed"):
            assert (name, counts[key], summary.problems) == (name, expected[key], [])


@pytest.mark.parametrize("key", ["query", "messages"])
async def test_a_large_run_whose_steps_quote_their_prompts_is_one_run(importer, monkeypatch, key):
    [record] = records("swe_agent.traj")
    steps = [step | {key: [user("Hi"), says("Hello")]} for step in record.pop("trajectory")]
    monkeypatch.setattr(scanner, "_WHOLE_OBJECT", 20)
    run = await importer.only({"trajectory": steps} | record)
    assert (run.agent, len(calls_of(run))) == ("swe-agent", len(run.steps))


@pytest.mark.parametrize(
    "record", [{"steps": [chat()]}, {"id": "t", "turns": [{"input": [user("Hi")]}]}]
)
async def test_an_unknown_format_is_refused_at_any_size(importer, monkeypatch, record):
    monkeypatch.setattr(scanner, "_WHOLE_OBJECT", 20)
    summary = await importer(record)
    assert (summary.added, summary.refused) == (0, 1)


async def test_langsmith_runs_from_a_data_frame_have_nan_for_no_error(importer):
    await importer(*({"error": float("nan")} | run for run in records("langsmith.jsonl")))
    [run] = (await importer.runs()).values()
    assert run.status == "unknown"


async def test_a_call_that_pydantic_ai_skipped_is_no_error(importer):
    names = {"tool_name": "find", "tool_call_id": "a"}
    skipped = {"part_kind": "tool-return", "content": "Tool not executed", "outcome": "skipped"}
    asks = {"kind": "response", "parts": [names | {"part_kind": "tool-call"}]}
    summary = await importer([asks, {"kind": "request", "parts": [names | skipped]}])
    assert (summary.tool_calls, summary.tool_errors) == (1, 0)


async def test_a_codex_result_that_only_mentions_an_exit_code_is_kept(importer):
    text = "Last build\nExit code: 1\nNo space left"
    items = (
        {"type": "function_call", "name": "ci", "call_id": "a"},
        {"type": "function_call_output", "call_id": "a", "output": text},
    )
    lines = ({"type": "response_item", "payload": item} for item in items)
    run = await importer.only({"type": "session_meta", "payload": {"id": "s"}}, *lines)
    assert calls_of(run) == [("ci", {}, text)]


async def test_the_named_score_decides_in_a_table_that_comes_later(importer):
    await importer({"id": "t1", "messages": [user("Hi")]})
    row = {"traceId": "t1", "dataType": "NUMERIC"}
    scores = row | {"name": "quality", "value": 1}, row | {"name": "correctness", "value": 0}
    assert (await importer.only(*scores, success="scores.quality")).outcome == "completed"
