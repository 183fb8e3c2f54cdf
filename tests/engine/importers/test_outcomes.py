import pytest

from backtrail.engine.importers import import_files
from backtrail.errors import InvalidInput
from support.transcripts import chat, says


async def statuses(importer):
    return {run.id: run.status for run in (await importer.runs()).values()}


@pytest.mark.parametrize(
    ("values", "status"),
    [
        ([True, 1, 1.0, 3, "true", "TRUE", "1", "passed"], "completed"),
        ([False, 0, 0.0, 0.99, -1, "false", "0.0", "no"], "failed"),
        ([None, "", float("nan")], "unknown"),
    ],
)
async def test_an_outcome_at_a_dotted_path(importer, values, status):
    runs = (chat(n, info={"eval.score": [value]}) for n, value in enumerate(values))
    await importer(chat("ungraded"), *runs, success="info.eval.score.0")
    expected = {str(n): status for n in range(len(values))}
    assert await statuses(importer) == expected | {"ungraded": "unknown"}


async def test_a_field_that_no_record_has_stores_nothing(importer):
    with pytest.raises(InvalidInput, match=r"No record has the field 'rewards'.* reward\b"):
        await importer(chat("a", reward=1), chat("b", reward=0), success="rewards")
    assert await importer.runs() == {}


async def test_a_forgotten_option_is_pointed_out_and_can_be_added(importer):
    summary = await importer(chat(reward=0))
    assert "'reward' is it, add --success" in next(iter(summary.notes))
    assert [(await importer(chat(reward=0), success="reward")).graded for _ in "12"] == [1, 0]
    assert [verdict.passed for verdict in (await importer.runs())["r1"].verdicts] == [False]


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("g.jsonl", [{"id": "a", "success": True}, {"run_id": 2, "success": False}]),
        ("g.json", [[{"session_id": "a", "task_success": 1}, {"session_id": "2", "score": 0}]]),
        ("g.json", [{"results": [{"id": "a", "passed": True}, {"id": 2, "passed": False}]}]),
        ("g.json", [{"a": True, "2": {"reward": 0}}]),
        ("g.csv", [b"\xef\xbb\xbfrun_id;success\r\na;TRUE\r\n\r\n2;FALSE\r\n"]),
    ],
)
async def test_grades_are_joined_by_id(importer, name, rows):
    summary = await importer(chat("a"), chat(2), chat("c"), outcomes=importer.write(name, *rows))
    assert await statuses(importer) == {"a": "completed", "2": "failed", "c": "unknown"}
    assert (summary.graded, summary.problems) == (0, [])


async def test_grades_for_stored_runs_are_verdicts_and_are_added_once(importer):
    await importer(chat("a", success=True), chat("b", success=True))
    grades = importer.write("g.json", {"a": False, "b": True, "gone": True})
    first = await import_files(importer.log, outcomes=grades)
    assert (first.graded, first.notes) == (
        1,
        {"outcomes name a run that the log lacks, such as 'gone'": 1},
    )
    assert (await importer(chat("a", success=True), outcomes=grades)).events == 0
    assert (await importer(chat("a", success=True))).events == 0
    [verdict] = (await importer.runs())["a"].verdicts
    assert (verdict.name, verdict.passed) == ("", False)


async def test_a_grade_supplies_a_missing_prompt(importer):
    grades = importer.write("g.json", {"id": "r", "success": True, "prompt": "Hi"})
    run = await importer.only({"id": "r", "messages": [says("Hello")]}, outcomes=grades)
    assert run.input == "Hi"


async def test_grades_that_fit_nothing_are_an_error(importer):
    with pytest.raises(InvalidInput, match="name it with --success"):
        await importer(chat(), outcomes=importer.write("g.json", {"id": "r1", "stars": 5}))
    summary = await importer(chat(), outcomes=importer.write("g.json", {"x": True}))
    assert "none of its ids, such as 'x'" in summary.problems[0]


async def test_a_table_as_a_spreadsheet_saves_it(importer):
    table = "sep=;\nWeek 53;\nRun Id;SCORE\na;1,0\n ; \nb;0,5\nc;NaN\n"
    grades = importer.write("grades.csv", table.encode())
    summary = await importer(chat("a"), chat("b"), chat("c"), outcomes=grades)
    assert (summary.completed, summary.failed, summary.unknown) == (1, 1, 1)
    assert (summary.problems, summary.notes) == ([], {})
