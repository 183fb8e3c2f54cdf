"""The wheel, built from the sdist and installed in a clean environment."""

import importlib.metadata
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = ("engine", "observability", "projections", "tools")
EXTRAS = importlib.metadata.metadata("backtrail").get_all("Provides-Extra")
IMPORT_ALL = """
import importlib, sys
import backtrail

assert backtrail.__file__.startswith(sys.prefix), backtrail.__file__
for name in sys.argv[1:]:
    importlib.import_module(name)
from backtrail import *
"""
USE_THE_SERVER = """
import asyncio
from backtrail.engine.server import open_server

async def main():
    async with open_server() as server, await server.connect() as client:
        print((await client.jetstream().account_info()).streams)

asyncio.run(main())
"""


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def source_files():
    """The names that the wheel must hold. Hatchling leaves files out without a word."""
    return {
        Path(folder, name).relative_to(ROOT / "src").as_posix()
        for folder, _, names in os.walk(ROOT / "src/backtrail", followlinks=True)
        for name in names
        if not name.startswith(".") and "__pycache__" not in folder
    }


@pytest.mark.sweep
def test_the_wheel_is_whole_and_works_beside_the_users_modules(home, tmp_path):
    uv, environment, project = find_uv_bin(), tmp_path / "environment", tmp_path / "project"
    python = environment / "bin/python"
    run(uv, "build", "--python", sys.executable, "--out-dir", tmp_path / "dist", cwd=ROOT)
    [wheel] = (tmp_path / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = set(archive.namelist())
    assert source_files() - packed == set(), "List these in only-include, in pyproject.toml."
    assert {name.split("/")[0] for name in packed if ".dist-info/" not in name} == {"backtrail"}

    run(uv, "venv", "--python", sys.executable, environment, cwd=tmp_path)
    install = [uv, "pip", "install", "--python", python, "--constraint", "constraints.txt"]
    project.mkdir()
    for name in FOLDERS:
        (project / f"{name}.py").write_text(f"raise SystemExit('Imported the wrong {name}.py')")

    run(*install, wheel, cwd=ROOT)
    assert "setup" in run(environment / "bin/backtrail", "--help", cwd=project)
    assert run(python, "-c", USE_THE_SERVER, cwd=project) == "0\n"

    run(*install, f"{wheel}[{','.join(EXTRAS)}]", cwd=ROOT)
    modules = [
        name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        for name in packed
        if name.endswith(".py") and not name.endswith("__main__.py")
    ]
    run(python, "-c", IMPORT_ALL, *modules, cwd=project)
