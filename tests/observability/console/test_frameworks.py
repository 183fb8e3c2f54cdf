import os
import subprocess
import sys

import pytest

from support import other_frameworks
from support.nats import wait_until


@pytest.mark.parametrize(
    ("framework", "tool", "compression"),
    [("pydantic_ai", "track", "none"), ("langgraph", "find_parcel", "gzip")],
)
def test_a_failing_tool_shows_up_in_the_report(console, framework, tool, compression):
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": console.address,
        "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{console.token}",
        "OTEL_EXPORTER_OTLP_COMPRESSION": compression,
        "OTEL_SERVICE_NAME": framework,
    }
    command = [sys.executable, "-P", other_frameworks.__file__, framework]
    subprocess.run(command, env=os.environ | variables, check=True)
    [run] = wait_until(lambda: console.read("/api/runs", agent=framework), "the run", timeout=30)

    report = console.read("/api/report", agent=framework, all=True)
    assert (report["runs"]["total"], report["tool_calls"], report["tool_errors"]) == (1, 1, 1)
    [mode] = report["modes"]
    assert mode["tool"] == tool
    assert "the carrier did not answer" in mode["samples"][0]["message"]
    state = console.state(run["id"])
    assert (state["input"], state["output"]) == ("Where is parcel 71?", "I cannot find it.")
