import csv
import io
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from backtrail.events import Notice
from backtrail.projections.report.formats import FORMATS, render
from support.history import History, Run, broken, healthy, memory_engine

MARKUP = (
    "=1+1 <script>x</script><img src=x> ![i](http://example.com/i) **b** `c` a|b [red]r[/red] "
    "<!channel> @here \x1b[2J\u202e\n# h"
)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    import asyncio

    async def make():
        async with memory_engine(tmp_path_factory.mktemp("home")) as engine:
            labels = {"agent": MARKUP, "version": MARKUP}
            review = await History(engine).add(
                broken(MARKUP, MARKUP, MARKUP, **labels),
                Run("loud", **labels).add(Notice, topic="alert", text=MARKUP).end(),
                *(healthy(f"r{n}", **labels).verdict(False, f"check {n}") for n in range(40)),
            )
            first = (await review.modes())[0]
            await review.note(first.id, **dict.fromkeys(("title", "cause", "fix", "owner"), MARKUP))
            return await review.report()

    return asyncio.run(make())


@pytest.mark.parametrize("name", FORMATS)
def test_no_format_passes_control_characters_on(report, name):
    assert not {"\x1b", "\u202e"} & set(render(report, name))


def test_the_page_loads_nothing_and_shows_markup_as_text(report):
    page = Page(render(report, "html"))
    assert not page.tags & {"script", "img", "link"}
    assert all(link.startswith("#FM-") for link in page.links)
    assert "<script>x</script><img src=x>" in page.text
    assert "<code>" not in page.text


def test_markdown_shows_markup_as_text_and_its_rows_add_up(report):
    markdown = render(report, "markdown")
    page = Page(MarkdownIt().enable("table").render(markdown))
    assert page.tags == {"h1", "h2", "p", "ul", "li", "table", "thead", "tbody", "tr", "th", "td"}
    assert "**b** `c` a|b [red]r[/red] <!channel>" in page.text

    table = markdown.split("by primary mode\n\n")[1].split("\n\n")[0].splitlines()[2:]
    *counts, total = (int(row.split(" | ")[1]) for row in table)
    assert "11 smaller modes" in table[-2]
    assert sum(counts) == total == 41


def test_the_terminal_shows_markup_as_text(report):
    assert "[red]r[/red]" in render(report, "text")


def test_the_digest_is_short_and_rings_nobody(report):
    digest = render(report, "digest")
    assert len(digest.splitlines()) < 16
    assert not any(active in digest for active in ("<!", "@here", "](", "://", "**"))


def test_no_cell_of_the_sheet_is_a_formula(report):
    rows = list(csv.DictReader(io.StringIO(render(report, "csv"))))
    assert sum(int(row["failed_runs"]) for row in rows) == 41
    assert rows[0]["cause"].startswith("'=1+1")
    assert not any(cell.startswith("=") for row in rows for cell in row.values())


async def test_an_owner_is_never_shown_as_the_fix(history):
    [mode] = (await history.report(broken("r"))).modes
    await history.review.note(mode.id, owner="vendors")
    report = await history.report()
    assert "fix:" not in render(report, "text")
    assert all("owner: vendors" in render(report, name) for name in ("text", "markdown"))
    await history.review.note(mode.id, fix="Free the disk.")
    assert "fix: Free the disk; owner: vendors" in render(await history.report(), "text")
