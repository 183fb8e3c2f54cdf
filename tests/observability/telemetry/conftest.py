import os
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from backtrail import Engine
from backtrail.engine.runtime.backend import Backend
from backtrail.observability.telemetry.attach import attach
from support.receivers import receiving


@pytest.fixture(autouse=True)
def _no_telemetry_of_the_developers(monkeypatch, home):
    for name in list(os.environ):
        if name.startswith("OTEL_") or name == "TRACEPARENT":
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server


@pytest.fixture
def collector(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{receiver.url}/v1/traces")
    return receiver


@pytest.fixture
def webhook(receiver, monkeypatch):
    monkeypatch.setenv("BACKTRAIL_ALERT_WEBHOOK", f"{receiver.url}/hook?key=hush")
    return receiver


@pytest.fixture
def process(tmp_path):
    """`async with process() as engine` is one more engine on the same log in memory."""
    backend = Backend()
    return lambda **options: Engine(tmp_path, backend=replace(backend, **options))


@pytest.fixture
def observed(process):
    """Like `process`, with the telemetry that the environment asks for."""

    @asynccontextmanager
    async def open_engine(resident=False, **options):
        async with process(**options) as engine, attach(engine, resident=resident):
            yield engine

    return open_engine
