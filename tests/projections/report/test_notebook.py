import subprocess
import sys

# DuckDB takes a process for a notebook if it has no main file and IPython has a kernel.
CELL = """
import asyncio, sys, types

shell = types.SimpleNamespace(config={"IPKernelApp": {}})
sys.modules["IPython"] = types.SimpleNamespace(get_ipython=lambda: shell)
sys.modules["ipywidgets"] = None

from backtrail import Agent, Engine, Reply, Review, run_sync

async def cell():
    run_sync(Agent("a", lambda run: Reply(answer=1)), "go", id="first", home=sys.argv[1])
    async with Engine(home=sys.argv[1]) as engine:
        assert await Review(engine).report()
        print(*(run.id for run in await Review(engine).runs()))

asyncio.run(cell())
"""


def test_run_sync_and_the_report_work_in_a_notebook_without_widgets(home):
    done = subprocess.run([sys.executable, "-c", CELL, home], capture_output=True, text=True)
    assert done.stdout == "first\n", done.stderr
