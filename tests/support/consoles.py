"""A real `backtrail serve`, and a client for it."""

import json
import os
import subprocess
import sysconfig
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import httpx

from backtrail.observability.console.tokens import TokenStore
from support.nats import wait_until

APP = f"{Path(__file__).with_name('console_app.py')}:agents"
PROGRAM = Path(sysconfig.get_path("scripts")) / "backtrail"


class Console(httpx.Client):
    def __init__(self, folder, process, environment):
        about = json.loads(process.stdout.readline())
        self.folder, self.process, self.environment = folder, process, environment
        self.address, self.link, self.token = about["address"], about["link"], about["token"]
        self.ingest_token = about["ingest_token"]
        headers = {"authorization": f"Bearer {self.token}"}
        super().__init__(base_url=self.address, headers=headers, timeout=60, trust_env=False)

    def read(self, path, **query):
        return self.get(path, params=query).raise_for_status().json()

    def sql(self, query):
        return self.post("/api/sql", json={"query": query}).raise_for_status().json()

    def state(self, run_id):
        return self.read(f"/api/runs/{quote(run_id, safe='')}")

    def until(self, run_id, *statuses):
        def reached():
            run = self.get(f"/api/runs/{quote(run_id, safe='')}").json()
            return run.get("status") in statuses and run

        return wait_until(reached, f"{run_id} to be {statuses}", timeout=30)

    def add_token(self, name, role, tenant=None):
        return TokenStore(self.folder / "home").add(name, role, tenant)

    def start(self, agent, input, id, **options):
        body = {"agent": agent, "input": input, "id": id, **options}
        self.post("/api/runs", json=body).raise_for_status()

    def run(self, agent, input, id, **options):
        self.start(agent, input, id, **options)
        return self.until(id, "completed", "failed", "waiting")

    def failing(self, message, id=None, **options):
        """Fail a run with this error, and return the id of its mode."""
        self.run("clerk", [["complain", {"message": message}]], id or message, **options)
        return self.mode_of(id or message)

    def mode_of(self, run_id):
        reply = self.get(f"/runs/{quote(run_id, safe='')}/mode")
        return reply.headers["location"].removeprefix("/modes/")

    def paid(self, run_id):
        ledger = self.folder / "ledger"
        lines = ledger.read_text().splitlines() if ledger.exists() else []
        return [int(line.split()[-1]) for line in lines if line.startswith(f"{run_id} ")]


@contextmanager
def serving(folder, *arguments, **variables):
    """With its home in `folder`. The caller ends the embedded server."""
    environment = {k: v for k, v in os.environ.items() if k != "BACKTRAIL_NATS_URL"}
    environment |= {"BACKTRAIL_HOME": str(folder / "home")} | variables
    with subprocess.Popen(
        [PROGRAM, "serve", *arguments, "--port", "0", "--json"],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
    ) as process:
        try:
            with Console(folder, process, environment) as console:
                yield console
        finally:
            process.kill()
