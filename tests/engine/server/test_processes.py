"""Backtrail in a process that forks, cannot fork, or is patched by gevent."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.tool_servers import http_server

UNDER_GEVENT = """
from gevent import monkey
monkey.patch_all({})
import asyncio
from backtrail import Engine
from support.ledger_app import payer

async def main():
    async with Engine() as engine:
        await engine.submit(payer, "order-1", id="r")
        print("submitted")
        print((await engine.run(payer, id="r")).status)

asyncio.run(main())
"""
WITHOUT_FORK = """
import os
del os.fork, os.register_at_fork
import backtrail.tools.execution.threads, backtrail.tools.processes.groups
import backtrail.tools.http.client
"""


@pytest.fixture
def python(home, tmp_path):
    """Returns the finished process, and the payments that it made."""
    (ledger := tmp_path / "ledger").touch()
    path = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {"BACKTRAIL_HOME": str(home), "LEDGER": str(ledger), "PYTHONPATH": os.pathsep.join(path)}
    options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 30}

    def run(*arguments):
        done = subprocess.run([sys.executable, *arguments], env=os.environ | env, **options)
        return done, ledger.read_text().split()

    return run


@pytest.mark.parametrize("program", ["http", "helper_processes", "held_lock"])
@pytest.mark.sweep
def test_a_child_neither_uses_nor_harms_what_its_parent_holds(python, program):
    with http_server() as url:
        done, _ = python("-m", "support.forking_app", program, url)
    assert done.returncode == 0, done.stderr


def test_a_child_is_refused_its_parents_engine_and_opens_its_own(python):
    done, paid = python("-m", "support.forking_app", "open_engine")
    assert done.returncode == 0, done.stderr
    assert paid == ["before", "child", "after"]


def test_imports_need_no_fork(python):
    done, _ = python("-c", WITHOUT_FORK)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("options", "printed"), [("", "submitted\n"), ("thread=False", "")])
def test_a_run_is_refused_under_gevents_threads(python, options, printed):
    done, paid = python("-c", UNDER_GEVENT.format(options))
    assert (done.stdout, paid) == (printed, [])
    assert "gevent has patched" in done.stderr


def test_a_run_works_under_the_rest_of_gevent(python):
    done, paid = python("-c", UNDER_GEVENT.format("thread=False, queue=False"))
    assert (done.stdout, paid) == ("submitted\ncompleted\n", ["order-1"]), done.stderr
