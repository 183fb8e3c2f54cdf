import json
import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

from support.nats import stop_embedded


class Demo:
    """One real `backtrail demo --json`, in a folder that is in its way as far as it can be."""

    def __init__(self, folder):
        self.folder = folder
        self.planted = {
            "backtrail-demo/notes.txt": "mine",
            **{
                f"{name}.py": "raise SystemExit('the wrong module')" for name in ("tools", "engine")
            },
        }
        for name, text in self.planted.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        self.env = {name: value for name, value in os.environ.items() if name != "UV"} | {
            "BACKTRAIL_HOME": str(folder / "my-home"),
            "BACKTRAIL_NATS_URL": "not a URL",
            "no_proxy": "*",
        }
        self.program = Path(sysconfig.get_path("scripts")) / "backtrail"
        self.result = self.shell(f"'{self.program}' demo --json")
        self.report = json.loads(self.result.stdout)
        self.about = self.report["demo"]
        self.home = Path(self.about["home"])

    def shell(self, script):
        result = subprocess.run(
            ["sh", "-ec", script], cwd=self.folder, env=self.env, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "my project"
    folder.mkdir()
    try:
        yield Demo(folder)
    finally:
        stop_embedded(folder)
