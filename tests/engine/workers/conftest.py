from contextlib import ExitStack
from pathlib import Path

import pytest

from backtrail.engine.nats import presence
from backtrail.engine.workers import queue_consumer, relay
from support.waiting import eventually
from support.workers import WorkerProcess

APP = Path(__file__).parents[2] / "support" / "worker_app.py"


@pytest.fixture(autouse=True)
def short_leases(monkeypatch):
    monkeypatch.setattr(queue_consumer, "ACK_WAIT", 0.3)
    monkeypatch.setattr(relay, "REST_SECONDS", 0.05)
    monkeypatch.setattr(presence, "ABSENT_SECONDS", 0.25)


class Fleet:
    app = APP

    def __init__(self, folder, home, cleanup):
        self._folder, self._cleanup, self.workers = folder, cleanup, []
        self.env = {"BACKTRAIL_HOME": str(home), "TRACE": str(folder / "trace")}
        (folder / "trace").touch()

    async def start(self, count=1, **env):
        for _ in range(count):
            log = self._folder / f"worker{len(self.workers)}.log"
            self.workers.append(WorkerProcess(f"{APP}:agent", log, self.env | env))
            self._cleanup.callback(self.workers[-1].kill)
        new = self.workers[-count:]
        await eventually(lambda: all(worker.is_serving for worker in new), "workers")
        return new

    def trace(self):
        """What the tools have noted, as (pid, run, what)."""
        lines = (self._folder / "trace").read_text().splitlines()
        return [(int(pid), run, what) for pid, run, what in map(str.split, lines)]

    async def noted(self, count):
        await eventually(lambda: len(self.trace()) >= count, f"{count} notes")
        return self.trace()

    def with_pid(self, pid):
        return next(worker for worker in self.workers if worker.pid == pid)

    def open_gate(self):
        (self._folder / "gate").touch()

    def close_gate(self):
        (self._folder / "gate").unlink()


@pytest.fixture
def fleet(tmp_path, home):
    with ExitStack() as cleanup:
        yield Fleet(tmp_path, home, cleanup)
