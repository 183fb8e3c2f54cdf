"""Each guide's app, through the real command, nats-server and processes that die and race."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs" / "building"
RUN = "run", "app.py:support"


@pytest.mark.sweep
@pytest.mark.parametrize("guide", ["pydantic-ai", "langgraph", "openai-agents"])
def test_a_guide_pays_once_and_its_failure_becomes_a_test(guide, provider, cli, home, tmp_path):
    app = re.search(r"```python\n(.*?)```", (DOCS / f"{guide}.md").read_text(), re.DOTALL)[1]
    (tmp_path / "app.py").write_text(app)
    env = {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "none", "PYTHONUNBUFFERED": "1"}
    refund = [("refund", {"order_id": "17", "amount": 40})]
    provider.turns = [[("lookup", {"order_id": "17"})] * 2, refund, "Done."]

    def start(*arguments):
        return subprocess.Popen(
            [Path(sys.executable).with_name("backtrail"), *arguments],
            cwd=tmp_path,
            env=os.environ | env | {"BACKTRAIL_HOME": str(home)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    doomed = start(*RUN, "Refund order 17.", "--id", "r1")
    provider.on_request = lambda: provider.asked == [0, 1] and doomed.kill()
    doomed.communicate()
    assert "approv" in cli(*RUN, "--id", "r1", env=env).stdout
    provider.requests.clear()
    assert cli("approve", "r1", "c2-1").returncode == 0
    racing = [start(*RUN, "--id", "r1") for _ in range(2)]
    printed = [process.communicate()[0] for process in racing]
    assert ("".join(printed).count("Paying"), provider.asked) == (1, [2])
    assert all("Done." in each for each in printed)

    provider.turns[0] = [("lookup", {"order_id": "18"})]
    cli(*RUN, "Refund order 18.", "--id", "r2", env=env)
    assert "KeyError" in json.dumps(json.loads(cli("report", "--json").stdout))
    pinned = cli("pin", "r2", "--app", "app.py:support", env=env)
    (test,) = tmp_path.rglob("test_r2.py")

    def passes():
        command = [sys.executable, "-m", "pytest", "-q", test]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | env).returncode == 0

    assert not passes(), pinned.stdout
    (tmp_path / "app.py").write_text(app.replace("[order_id]", ".get(order_id, 0)"))
    assert passes()
