"""Every example in the README and in docs/ runs, each page in an empty folder.

A python block whose first line is `# NAME.py` is saved as that file. The page's other python blocks
are one script, run where the first of them stands. The `$ ` lines of console blocks are run by one
shell. No other block is run. A loopback server answers for Anthropic's models.
"""

import os
import re
import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from support.docs_model import SupportModel

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SCRIPT = "page_examples.py"


def read_examples(text):
    """Return the files to write and the shell commands to run."""
    files, commands = {}, []
    for block in MarkdownIt().parse(text):
        if block.type != "fence":
            continue
        language = block.info.partition(" ")[0]
        if language == "console":
            lines = block.content.replace("\\\n", "").splitlines()
            commands += [line[2:] for line in lines if line.startswith("$ ")]
        elif language == "python" and (name := re.match(r"# ([\w/-]+\.py)\n", block.content)):
            files[name[1]] = block.content
        elif language == "python":
            if SCRIPT not in files:
                commands.append(f"python {SCRIPT}")
            # Padded, so that a traceback gives the line number in the page.
            script = files.get(SCRIPT, "")
            files[SCRIPT] = script + "\n" * (block.map[0] + 1 - script.count("\n")) + block.content
    return files, commands


def run_examples(text, folder):
    files, commands = read_examples(text)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content, "utf-8")
    path = [sysconfig.get_path("scripts"), str(Path(sys.executable).parent), os.environ["PATH"]]
    result = subprocess.run(
        ["sh", "-exc", "\n".join(commands)],
        cwd=folder,
        env=os.environ | {"PATH": os.pathsep.join(path)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == 0, result.stdout


@pytest.mark.usefixtures("home")  # Clears BACKTRAIL_*, and stops the page's servers.
@pytest.mark.parametrize(
    "page",
    [PAGES[0], *(pytest.param(page, marks=pytest.mark.sweep) for page in PAGES[1:])],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_examples(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    with SupportModel() as model:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "test")
        run_examples(page.read_text("utf-8"), tmp_path)


def test_a_failing_example_is_reported_by_its_line(tmp_path):
    page = (
        "```python\n# app.py\nTWO = 2\n```\n"
        "```python\nfrom app import TWO\n```\n"
        "- Indented:\n  ```python\n  assert TWO == 3\n  ```\n"
    )
    with pytest.raises(AssertionError, match="line 10"):
        run_examples(page, tmp_path)


def test_a_failing_command_is_reported(tmp_path):
    page = "```sh\nexit 1\n```\n```console\n$ backtrail \\\n  nonsense\noutput\n```\n"
    with pytest.raises(AssertionError, match="No such command 'nonsense'"):
        run_examples(page, tmp_path)


def test_the_reference_is_up_to_date():
    page = runpy.run_path(ROOT / "docs" / "make_reference.py")["page"]()
    assert page == (ROOT / "docs" / "reference.md").read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    inline = (block.children or () for block in MarkdownIt().parse(page.read_text("utf-8")))
    links = [token.attrs["href"] for tokens in inline for token in tokens if "href" in token.attrs]
    for path, _, anchor in (link.partition("#") for link in links if ":" not in link):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
