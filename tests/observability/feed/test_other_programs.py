"""The manual's app and Node client, against real processes."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock
from markdown_it import MarkdownIt
from platformdirs import user_cache_path

from support.nats import wait_until
from support.workers import COMMAND, WorkerProcess

PAGE = Path(__file__).parents[3] / "docs/integrate/feed.md"
PACKAGES = "@nats-io/transport-node", "@nats-io/jetstream"
VERSION = "3.4.0"


def save_example(folder, name):
    blocks = (
        block for block in MarkdownIt().parse(PAGE.read_text("utf-8")) if block.type == "fence"
    )
    [text] = [block.content for block in blocks if block.content.split()[1:2] == [name]]
    (folder / name).write_text(text, "utf-8")


@pytest.fixture
def node_modules():
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("Node.js and npm are not installed.")
    folder = user_cache_path("backtrail-tests", ensure_exists=True) / f"nats-js-{VERSION}"
    with FileLock(f"{folder}.lock"):
        if not (folder / "installed").exists():
            options = "--no-package-lock", "--ignore-scripts", "--no-audit", "--fetch-retries=0"
            pinned = (f"{name}@{VERSION}" for name in PACKAGES)
            command = ["npm", "install", "--prefix", folder, *options, *pinned]
            if (result := subprocess.run(command, capture_output=True, text=True)).returncode:
                pytest.skip(f"npm could not install the NATS client: {result.stderr[-300:]}")
            (folder / "installed").touch()
    return folder / "node_modules"


@pytest.mark.sweep
def test_a_node_client_starts_a_run_sees_its_events_and_approves(node_modules, home, tmp_path):
    save_example(tmp_path, "app.py")
    save_example(tmp_path, "client.mjs")
    (tmp_path / "node_modules").symlink_to(node_modules)
    env = {"BACKTRAIL_HOME": str(home), "PATH": f"{COMMAND.parent}{os.pathsep}{os.environ['PATH']}"}
    worker = WorkerProcess(f"{tmp_path}/app.py:app", tmp_path / "log", env, "--feed")
    try:
        wait_until(lambda: worker.is_serving or worker.is_dead, "the worker")
        assert not worker.is_dead, worker.log
        options = {"cwd": tmp_path, "env": os.environ | env, "text": True, "timeout": 120}
        *types, output = subprocess.check_output(["node", "client.mjs"], **options).splitlines()
        worker.process.terminate()
        assert worker.process.wait() == 0
    finally:
        worker.kill()
    story = ["run.started", "action", "approved", "intent", "observation", "run.ended"]
    assert [name for each in types if (name := each.removeprefix("backtrail.")) in story] == story
    assert output == "Refunded 250 for order 17."


@pytest.mark.sweep
def test_the_feed_alone_keeps_the_server_up_for_clients(cli, home, tmp_path):
    env = os.environ | {"BACKTRAIL_HOME": str(home)}
    with subprocess.Popen([COMMAND, "feed"], env=env, stderr=subprocess.PIPE, text=True) as feed:
        try:
            assert "new home" in feed.stderr.readline()
            assert "Serving" in feed.stderr.readline()
            assert json.loads(cli("connection", "--json").stdout).keys() == {"servers", "token"}
        finally:
            feed.terminate()
    assert feed.returncode == 0
    assert "would not last" in cli("connection").stderr
