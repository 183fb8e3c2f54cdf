import asyncio
import os
import sys
import threading

import httpx
import pytest

from backtrail.tools.classify import classify
from backtrail.tools.context import ToolContext
from backtrail.tools.errors import ToolError
from backtrail.tools.processes.pool import close_processes, run_in_process
from backtrail.tools.processes.run_command import run_command
from support.tool_processes import spin, until_gone, worker_pid, written_pid

SCRIPT = """
import asyncio
from pydantic import BaseModel
from backtrail.tools.context import ToolContext
from backtrail.tools.function import tool

class Box(BaseModel):
    size: int

def double(number):
    return number * 2

@tool(process=True)
def grow(box: Box) -> Box:
    return Box(size=double(box.size))

def main():
    grown = asyncio.run(grow.run(ToolContext(), {"box": Box(size=2)}))
    print(grown, isinstance(grown, Box))
"""
LOAD_BY_PATH = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location("loaded_app", "app.py")
sys.modules["loaded_app"] = module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
module.main()
"""


@pytest.fixture(scope="module", autouse=True)
def no_workers_left():
    yield
    close_processes()


async def test_a_worker_is_reused():
    pids = {await worker_pid.run(ToolContext(), {}) for _ in range(3)}
    assert len(pids - {os.getpid()}) == 1


async def test_cancelling_kills_the_work(tmp_path):
    task = asyncio.create_task(run_in_process(spin, {"pid_file": tmp_path / "pid"}))
    pid = await written_pid(tmp_path / "pid")
    task.cancel()
    await until_gone(pid)
    assert await worker_pid.run(ToolContext(), {}) != pid


async def test_a_built_in_function_runs_too():
    assert await run_in_process(dict, {"a": 1}) == {"a": 1}


def wrap_a_timeout():
    raise RuntimeError("no answer") from TimeoutError()


def refuse():
    raise ToolError("closed", "business_rule", happened=False)


def be_throttled():
    httpx.Response(429, request=httpx.Request("GET", "http://api.invalid")).raise_for_status()


@pytest.mark.parametrize(
    ("function", "kind", "end"),
    [
        (wrap_a_timeout, "timeout", "other"),
        (refuse, "business_rule", "nothing_done"),
        (be_throttled, "rate_limit", "refusal"),
        (lambda: threading.Lock(), "bad_output", "result"),
        (lambda: sys.exit(3), "internal", "other"),
        (lambda: os._exit(3), "in_doubt", "other"),
    ],
)
async def test_errors_keep_their_meaning(function, kind, end):
    [error] = await asyncio.gather(run_in_process(function, {}), return_exceptions=True)
    assert (classify(error).kind, classify(error).end) == (kind, end)


@pytest.mark.parametrize("arguments", [["main.py"], ["-c", LOAD_BY_PATH]], ids=["main", "by path"])
async def test_a_script_needs_no_guard(tmp_path, arguments):
    (tmp_path / "app.py").write_text(SCRIPT)
    (tmp_path / "main.py").write_text(SCRIPT + "main()")
    result = await run_command([sys.executable, "-W", "error", *arguments], cwd=tmp_path)
    assert (result.stdout, result.stderr) == ("size=4 True\n", "")


async def test_a_busy_worker_dies_with_its_parent(tmp_path):
    code = (
        f"import asyncio, sys; sys.path[:] = {sys.path}\n"
        "from backtrail.tools.processes.pool import run_in_process\n"
        "from support.tool_processes import spin\n"
        "asyncio.run(run_in_process(spin, {'pid_file': 'pid'}))"
    )
    parent = asyncio.create_task(run_command([sys.executable, "-c", code], cwd=tmp_path))
    pid = await written_pid(tmp_path / "pid")
    parent.cancel()
    await asyncio.wait([parent])
    await until_gone(pid)
