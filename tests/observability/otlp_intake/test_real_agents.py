import asyncio
import json
import subprocess
import sys

import pytest

from backtrail import Review
from backtrail.observability.otlp_intake.intake import Intake
from backtrail.observability.otlp_intake.wire import PROTOBUF
from support import traced_agents
from support.traced_agents import ANSWER


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("framework", "tracer", "answer"),
    [
        ("pydantic_ai", "pydantic_ai", ANSWER),
        ("langgraph", "openinference.instrumentation.langchain", ANSWER),
        # Its spans do not say that the reply was to be read as JSON.
        ("openai_agents", "openinference.instrumentation.openai_agents", json.dumps(ANSWER)),
    ],
)
async def test_three_clean_exits_and_a_crash(engine, tmp_path, framework, tracer, answer):
    pytest.importorskip(tracer)
    spans = tmp_path / "spans"
    command = [sys.executable, "-P", traced_agents.__file__, framework, spans]
    await asyncio.to_thread(subprocess.run, command, check=True)
    intake = Intake(engine)
    await intake.receive(spans.read_bytes(), PROTOBUF)
    await intake.finish()

    review = Review(engine)
    runs = [await engine.load(run.id) for run in await review.runs(agent="desk")]
    clean = [(r.status, r.output, r.steps[0].observations[0].output) for r in runs if not r.error]
    assert clean == [("unknown", answer, "in Oslo")] * 3
    assert [run.input for run in runs if run.status == "failed"] == ["blue"]
    report = await review.report(agent="desk", all=True)
    assert [(mode.tool, mode.title) for mode in report.modes] == [("track", "KeyError: 'blue'")]
    assert report.runs.completion_rate is None
