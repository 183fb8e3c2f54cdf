import json

import pytest
from typer.testing import CliRunner

from backtrail.cli.main import app
from backtrail.errors import InvalidInput


@pytest.fixture
def command(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, home=home):
        env = {"BACKTRAIL_HOME": str(home)}
        result = CliRunner().invoke(app, arguments, env=env, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return run


def test_archive_forget_backup_and_restore(command, tmp_path):
    lines = [{"id": name, "messages": [{"role": "user", "content": name}]} for name in "ab"]
    (tmp_path / "runs.jsonl").write_text("\n".join(map(json.dumps, lines)))
    command("import", "runs.jsonl", "--at", "2020-01-01")

    assert command("archive", "--older-than", "2019-12-31", "--json")["runs"] == 0
    assert command("archive", "--older-than", "30 days", "--json")["runs"] == 2
    assert command("forget", "a", "--dry-run", "--json")["runs"] == ["a"]
    assert "Forgot 'a'" in command("forget", "a")
    assert command("backup", "copy", "--json")["runs"] == 1
    assert command("restore", "copy", "--json", home=tmp_path / "new")["runs"] == 1
    assert command("show", "b", "--json", home=tmp_path / "new")["input"] == "b"


@pytest.mark.parametrize("age", ["30", "-1d", "3 months", "", "1M"])
def test_an_unclear_age_is_refused(command, engine, age):
    with pytest.raises(InvalidInput, match="age with a unit"):
        command("archive", "--older-than", age)
