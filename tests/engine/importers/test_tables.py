import csv
import io
import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from backtrail.engine.importers import import_files
from backtrail.errors import InvalidInput
from support.transcripts import T0, calls_of, chat, says, user

FIXTURES = Path(__file__).parent / "fixtures"
MESSAGES = json.dumps([user("Größe, bitte?"), says("42")], ensure_ascii=False)
CHATS = [
    ["id", "agent", "started_at", "success", "cost", "messages"],
    ["r1", "café", "2026-12-28T09:00:00Z", "false", "0.25", MESSAGES],
]


def written(rows, separator=","):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
    return text.getvalue()


def padded(rows):
    return "".join(", ".join(written([[c]]).strip() if c else "" for c in r) + "\n" for r in rows)


def rows_of(name):
    return list(csv.reader(io.StringIO((FIXTURES / name).read_text())))


def untidy(rows):
    """Below a title that holds a heading, with headings as words, and a line of spaces."""
    headings = [name.replace("_", " ").upper() for name in rows[0]]
    return "sep=;\n" + written([["Name", "Week 1"], [], headings, *rows[1:]], ";") + "  \n"


@pytest.mark.parametrize("save", [padded, untidy])
@pytest.mark.parametrize("name", ["", "langfuse_observations.csv", "phoenix_frame.csv"])
async def test_a_table_as_people_save_it_reads_the_same(importer, name, save):
    rows = rows_of(name) if name else CHATS
    clean = await importer.another().only(written(rows).encode(), name="a.csv")
    assert await importer.only(save(rows).encode(), name="a.csv") == clean
    assert clean.started_at == T0


async def test_an_option_names_a_column_by_its_heading(importer):
    table = written([["Ticket", "Went Well", "Messages"], ["t1", "yes", MESSAGES]]).encode()
    run = await importer.only(table, name="a.csv", success="Went Well", id_field="ticket")
    assert (run.id, run.outcome) == ("t1", "completed")


async def test_a_row_of_data_is_never_taken_for_the_header(importer):
    table = written([["dialogue", "ending"], [MESSAGES, "success"]]).encode()
    assert (await importer.only(table, name="a.csv")).metadata["ending"] == "success"


async def test_a_row_with_too_many_cells_is_named(importer):
    table = written([*CHATS, [*CHATS[1], "more"]]).encode()
    assert "Expected Number of Columns: 6" in (await importer(table, name="a.csv")).problems[0]


@pytest.mark.parametrize(("cell", "cost"), [("0,25", 0.25), ("1234,5", 1234.5), ("1,234", 0)])
async def test_a_decimal_comma_is_read_unless_it_may_mark_thousands(importer, cell, cost):
    summary = await importer(written(CHATS, ";").replace("0.25", cell).encode(), name="a.csv")
    assert (await importer.runs())["r1"].cost == cost
    assert ("costs are no plain number" in str(summary.notes)) == (cost == 0)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
async def test_an_encoding_that_bytes_do_not_show_is_asked_for(importer, name):
    line = json.dumps(chat(agent="café"), ensure_ascii=False)
    saved = (written(CHATS) if name == "a.csv" else line).encode("cp1252")
    summary = await importer(saved, name=name)
    assert (summary.added, "--encoding cp1252" in summary.problems[0]) == (0, True)
    with pytest.raises(InvalidInput, match="--encoding is 'western'"):
        await importer(saved, name=name, encoding="western")
    assert (await importer.only(saved, name=name, encoding="cp1252")).agent == "café"


@pytest.mark.parametrize("is_all_json", [False, True])
async def test_langfuses_ui_writes_json_into_cells_and_a_column_for_each_score(
    importer, is_all_json
):
    def table(rows):
        def cell(name, value):
            is_json = is_all_json or name.endswith(("Time", "timestamp")) or type(value) is not str
            return json.dumps(value) if is_json else value

        return written([rows[0], *([cell(*pair) for pair in row.items()] for row in rows)]).encode()

    names, *rows = rows_of("langfuse_observations.csv")
    camel = [name[0] + name.title().replace("_", "")[1:] for name in names]
    observations = [dict(zip(camel, row, strict=True)) | {"traceTags": ["eu"]} for row in rows]
    trace = {"id": "lf1", "timestamp": "2026-12-28T09:00:00.000Z", "name": "depot"}
    trace |= {"bookmarked": False, "tags": ["fail"], "correctness": [0], "tone": ["calm"]}
    importer.write("observations.csv", table(observations))
    importer.write("traces.csv", table([trace]))
    run = await importer.only(name="")
    assert (run.id, run.agent, run.outcome, run.cost) == ("lf1", "depot", "failed", 0.5)
    assert [name for name in run.metadata if "scores" in name] == [
        "scores.correctness",
        "scores.tone",
    ]
    assert calls_of(run)[1] == ("find", {"number": "71"}, "KeyError: '71'")


def column(name, *cells):
    rows = ([f"r{n}", cell, MESSAGES] for n, cell in enumerate(cells))
    return written([["ID", name, "Messages"], *rows]).encode()


async def starts(importer):
    runs = sorted((await importer.runs()).items())
    return [f"{datetime.fromtimestamp(run.started_at, UTC):%F %R}" for _, run in runs]


@pytest.mark.parametrize(
    "dates",
    [
        {"01/02/2026": "2026-01-02 00:00", "12/30/2026 9:00": "2026-12-30 09:00"},
        {"01.02.2026": "2026-02-01 00:00", "30.12.2026 09:00:05": "2026-12-30 09:00"},
        {"12/30/26 12:05 AM": "2026-12-30 00:05", "1/2/26 1:00:00 pm": "2026-01-02 13:00"},
        {"2026/1/2 9:00": "2026-01-02 09:00", "3/3/2026": "2026-03-03 00:00"},
    ],
)
async def test_dates_are_read_in_the_one_order_that_fits_their_file(importer, dates):
    assert (await importer(column("Started At", *dates), name="a.csv")).problems == []
    assert await starts(importer) == list(dates.values())


async def test_a_date_that_reads_two_ways_is_never_guessed(importer):
    importer.write("a.csv", column("Date", "12/30/2026"))
    importer.write("b.csv", column("Date", "2026-12-30", "01/02/2026"))
    [problem] = (await importer(name="", dry_run=True)).problems
    assert "b.csv:3: date is '01/02/2026'" in problem
    assert "--date-order mdy for 2026-01-02 or --date-order dmy for 2026-02-01" in problem
    [problem] = (await importer(name="", date_order="dmy")).problems
    assert "a.csv:2: date is '12/30/2026', which is no date with --date-order dmy" in problem
    assert await starts(importer) == ["2026-12-30 00:00", "2026-02-01 00:00"]
    with pytest.raises(InvalidInput, match="--date-order is 'us'"):
        await importer(name="", date_order="us")


async def test_a_file_is_never_read_in_two_orders(importer):
    summary = await importer(column("Date", "12/30/2026", "1/2/2026", "30/12/2026"), name="a.csv")
    assert (summary.added, summary.refused) == (0, 3)
    assert "mixes orders: row 4 has '30/12/2026', which is not month first" in summary.problems[0]


async def test_booleans_are_read_in_a_spreadsheets_language(importer):
    words = "WAHR", "VRAI", "ИСТИНА", "DOĞRU", "FALSCH", "FALSO", "YANLIŞ", "VIELLEICHT"
    summary = await importer(column("Success", *words), name="a.csv")
    assert (summary.completed, summary.failed, summary.refused) == (4, 3, 1)
    assert "'VIELLEICHT', which is no known word for an outcome" in summary.problems[0]


async def test_false_in_a_column_of_errors_is_no_error(importer):
    summary = await importer(column("Error", "FALSE", "FALSCH", "timed out"), name="a.csv")
    assert (summary.unknown, summary.failed) == (2, 1)


async def test_a_table_with_no_conversation_is_told_which_column_it_lacks(importer):
    summary = await importer(b"ID,Input,Output,Success\nd1,Book,Done,TRUE\n", name="a.csv")
    assert "needs a `messages` column" in summary.problems[0]


@pytest.mark.parametrize("part", [1, 2**20])
async def test_errors_give_the_row_that_a_spreadsheet_shows(importer, monkeypatch, part):
    rows = [["Week\n1"], [], ["id", "success", "note", "messages"], []]
    rows += [["a", "?", "two\n\nlines", MESSAGES], [], [], [""] * 4, ["b", "?", "", MESSAGES]]
    table = ("sep=;\r\n" + written(rows, ";")).encode()
    monkeypatch.setattr("backtrail.engine.importers.tables._PART", part * 60)
    for summary in (
        await importer(table, name="a.csv"),
        await import_files(importer.log, outcomes=importer.folder / "a.csv"),
    ):
        assert [each.split(":")[1] for each in summary.problems] == ["5", "9"]
