import csv
import io
import json
from pathlib import Path

import pytest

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
