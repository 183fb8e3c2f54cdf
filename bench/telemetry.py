"""What traces, metrics and alerts cost a script's step, and what a collector that is down does.

python bench/telemetry.py

The CPU time is the whole process's: it includes sending, and the collector's stand-in.
"""

import asyncio
import json
import logging
import os
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import median
from unittest.mock import patch

from backtrail import Agent, Call, Engine, Reply, RunState, tool

RUNS, STEPS = 500, 10


class Collector(BaseHTTPRequestHandler):
    status = 200

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(self.status)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


@tool(effect="idempotent")
async def note(number: int) -> int:
    """Give the number back."""
    return number


async def model(run: RunState) -> Reply:
    done = len(run.steps)
    return Reply(answer="done") if done == STEPS else Reply(calls=[Call("note", {"number": done})])


async def measure() -> dict[str, float]:
    agent, laps = Agent("bench", model, tools=[note]), []
    with tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True) as home:
        async with Engine(home) as engine:
            cpu = time.process_time()
            for _ in range(RUNS):
                began = time.perf_counter()
                await engine.run(agent, "go")
                laps.append(time.perf_counter() - began)
            began = time.perf_counter()
        return {
            "median ms a step": round(median(laps) / STEPS * 1000, 2),
            "CPU ms a step": round((time.process_time() - cpu) / RUNS / STEPS * 1000, 3),
            "seconds to close": round(time.perf_counter() - began, 2),
        }


def main() -> None:
    logging.disable()
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        traces = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": url}
        metrics = {"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": url}
        alerts = {"BACKTRAIL_ALERT_WEBHOOK": url}
        for name, variables, status in (
            ("off", {}, 200),
            ("traces", traces, 200),
            ("metrics", metrics, 200),
            ("alerts", alerts, 200),
            ("all three", traces | metrics | alerts, 200),
            ("all three, collector down", traces | metrics | alerts, 503),
        ):
            Collector.status = status
            with patch.dict(os.environ, variables):
                print(json.dumps({"telemetry": name} | asyncio.run(measure())), flush=True)
        server.shutdown()


if __name__ == "__main__":
    main()
