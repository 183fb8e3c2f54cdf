"""One real `backtrail demo --json` for the whole test run, and copies of it to work on."""

import fcntl
import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

from support.nats import stop_embedded

PLANTED = {
    "backtrail-demo/notes.txt": "mine",
    "tools.py": "raise SystemExit('the wrong module')",
    "engine.py": "raise SystemExit('the wrong module')",
}
PROGRAM = Path(sysconfig.get_path("scripts")) / "backtrail"


class PlayedDemo:
    """It is played in a folder, and an environment, that are in its way as far as they can be."""

    def __init__(self, tmp_path_factory):
        shared = tmp_path_factory.getbasetemp()
        if "PYTEST_XDIST_WORKER" in os.environ:
            shared = shared.parent
        self.folder, printed = shared / "my project", shared / "demo.json"
        self.env = {name: value for name, value in os.environ.items() if name != "UV"} | {
            "BACKTRAIL_HOME": str(self.folder / "my-home"),
            "BACKTRAIL_NATS_URL": "not a URL",
            "no_proxy": "*",
        }
        with (shared / "demo.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not printed.exists():
                printed.write_text(json.dumps(self._play()))
        stdout, self.stderr = json.loads(printed.read_text())
        self.report = json.loads(stdout)
        self.about = self.report["demo"]

    def copy_home(self, target):
        return shutil.copytree(self.about["home"], target)

    def _play(self):
        for name, text in PLANTED.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        options = {"cwd": self.folder, "env": self.env, "capture_output": True, "text": True}
        try:
            result = subprocess.run([PROGRAM, "demo", "--json"], **options)
        finally:
            stop_embedded(self.folder)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout, result.stderr
