"""The console's API, the inbox and the spans of wrapped agents, through `backtrail serve`."""

import json
from collections import Counter
from pathlib import Path

import pytest

from support.consoles import serving
from support.nats import stop_embedded, wait_until
from support.receivers import receiving
from support.wrapped_agents import FRAMEWORKS

APP = """
import sys
from dataclasses import replace

from pydantic_ai import Agent

sys.path.insert(0, {tests!r})
from support.wrapped_agents import FRAMEWORKS, Shop

Agent.instrument_all()
agents = [replace(f({url!r}, deps=lambda run: Shop()), name=key) for key, f in FRAMEWORKS.items()]
"""


@pytest.fixture(scope="module")
def served(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wrapped")
    (folder / "app.py").write_text(APP.format(tests=str(Path(__file__).parents[1]), url=server.url))
    with receiving() as collector:
        traces = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{collector.url}/v1/traces"}
        with serving(folder, "app.py:agents", no_proxy="*", **traces) as console:
            yield console, collector
    stop_embedded(folder)


@pytest.mark.sweep
@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_run_is_approved_forked_and_traced_like_any_other(served, provider, name):
    console, collector = served
    assert console.run(name, "Refund me.", name)["status"] == "waiting"
    (waiting,) = wait_until(lambda: console.read("/api/inbox", agent=name), "the inbox")
    assert '"order_id": "1", "amount": 40' in json.dumps(waiting)
    console.post(f"/api/runs/{name}/approve", json={"call_id": "c2-1"}).raise_for_status()
    assert console.until(name, "completed")["output"] == "Done: order 1 | order 2 | paid 40"
    assert console.read(f"/api/runs/{name}/at/2")
    console.post(f"/api/runs/{name}/replay", json={}).raise_for_status()

    root = f"invoke_agent {name}"
    wait_until(lambda: root in [span.name for span in collector.spans], "the root span", timeout=30)
    spans = {s.id: s.name for s in collector.spans if s.trace == collector.span(root).trace}
    kinds = Counter(each.split()[0] for each in spans.values())
    assert kinds == {"invoke_agent": 1, "chat": 3, "execute_tool": 3, "wait": 1, "approved": 1}
    assert all("backtrail.run.id" in span.attributes for span in collector.spans)

    change = {"at": 3, "instructions": "Be rude."}
    fork = console.post(f"/api/runs/{name}/fork", json=change).raise_for_status().json()
    assert (fork["status"], provider.requests[-1]["messages"][0]["content"]) == (
        "completed",
        "Be rude.",
    )
