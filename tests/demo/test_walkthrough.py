"""Runs the commands of docs/fix/walkthrough.md in one shell, and looks for their output."""

import json
import os
import re
import subprocess
import sysconfig
from pathlib import Path
from string import Template

import pytest
from markdown_it import MarkdownIt

PAGE = Path(__file__).resolve().parents[2] / "docs" / "fix" / "walkthrough.md"
NEXT = "--- next command ---"


def session():
    fences = (b.content for b in MarkdownIt().parse(PAGE.read_text()) if b.info == "shell-session")
    for part in re.split(r"^\$ ", "".join(fences).replace("\\\n", ""), flags=re.MULTILINE)[1:]:
        command, *shown = part.splitlines()
        yield command, shown


@pytest.mark.sweep
@pytest.mark.usefixtures("home")
def test_the_walkthrough(demo, tmp_path):
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    env["PATH"] = sysconfig.get_path("scripts") + os.pathsep + env["PATH"]

    def shell(*commands, **more):
        script = f"\necho {NEXT}\n".join(commands)
        options = {"cwd": tmp_path, "env": env | more, "capture_output": True, "text": True}
        done = subprocess.run(["sh", "-ec", script], **options)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr
        return done.stdout.split(NEXT)

    commands, shown = zip(*session(), strict=True)
    assert commands[0] == "backtrail demo"  # it has been played already
    demo.copy_home(tmp_path / "backtrail-demo")
    [mode] = (each for each in demo.report["modes"] if each["id"] == demo.about["renamed_mode"])
    names = {"MODE": mode["id"], "RUN": re.search(r"t-\d+", json.dumps(mode["examples"]))[0]}
    outputs = [json.dumps(mode), *shell(*commands[1:], **names)]

    for command, lines, output in zip(commands, shown, outputs, strict=True):
        rest = " ".join(output.split())
        for piece in Template(" ... ".join(lines)).safe_substitute(names).split("..."):
            _, matched, rest = f" {rest}".partition(" ".join(piece.split()) or " ")
            assert matched, f"$ {command}\nExpected {piece!r} in:\n{output}"
    ledger = (tmp_path / "backtrail-demo" / "ledger.jsonl").read_text().splitlines()
    paid = [json.loads(line)["order_id"] for line in ledger]
    assert len(paid) == len(set(paid))
