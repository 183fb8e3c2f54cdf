import json

import pytest

from support.transcripts import chat


@pytest.mark.sweep
def test_import_then_export_into_another_home(cli, importer, tmp_path):
    large = chat("large", "x" * 3 * 2**20)
    importer.write("runs.jsonl", chat("a", "Error: no", success=False), b"\x1b[2J oops\n", large)
    first = cli("import", "runs.jsonl")
    assert first.returncode == 1
    assert "2 runs added, 0 already there, 1 refused" in first.stdout
    assert "runs.jsonl:2: expected a JSON object" in first.stderr
    assert "\x1b" not in first.stderr

    exported = cli("export")
    elsewhere = {"BACKTRAIL_HOME": str(tmp_path / "other")}
    piped = cli("import", "-", "--json", input=exported.stdout, env=elsewhere)
    summary = json.loads(piped.stdout)
    assert (piped.returncode, summary["added"], summary["tool_errors"]) == (0, 2, 1)
    again = json.loads(cli("import", "runs.jsonl", "--json", env=elsewhere).stdout)
    assert (again["added"], again["already_there"]) == (0, 2)
