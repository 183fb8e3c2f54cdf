import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from backtrail import Engine
from backtrail.engine.runtime.backend import Backend
from backtrail.engine.server.binary import OVERRIDE
from backtrail.tools.secrets import masking
from support.agents import Clock
from support.nats import stop_embedded
from support.refund_service import refund_service

settings.register_profile(
    "quick",
    max_examples=50,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    """Loading an app puts its folder on the path."""
    monkeypatch.setattr(sys, "path", sys.path[:])


@pytest.fixture
def no_secrets(monkeypatch):
    """For tests that count commits: a secret's fingerprint is one more."""
    for name in os.environ.keys() - masking.environment_without_secrets().keys():
        monkeypatch.delenv(name)
    monkeypatch.setattr(masking, "_registry", masking._Registry())


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A home that does not exist yet. Every embedded server under `tmp_path` ends with the test."""
    for name in list(os.environ):
        if name.startswith("BACKTRAIL_") and name != OVERRIDE:
            monkeypatch.delenv(name)
    yield tmp_path / "home"
    stop_embedded(tmp_path)


@pytest.fixture
async def engine(home):
    async with Engine(home=home) as engine:
        yield engine


@pytest.fixture
def cli(home, tmp_path):
    """`cli("runs", "--json")` runs the real command on `home`, in `tmp_path`."""

    def run(*arguments, cwd=tmp_path, env=None, **options):
        return subprocess.run(
            [Path(sysconfig.get_path("scripts")) / "backtrail", *map(str, arguments)],
            cwd=cwd,
            env=os.environ | {"BACKTRAIL_HOME": str(home)} | (env or {}),
            capture_output=True,
            text=True,
            **options,
        )

    return run


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("The real transcripts are not in ../shared/data.")
    return folder


@pytest.fixture
def payments():
    with refund_service() as service:
        yield service


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def timeless(clock):
    """An engine whose clock moves only when the test moves it."""
    async with Engine(backend=Backend(clock=clock)) as engine:
        yield engine
