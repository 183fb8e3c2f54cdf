"""How often the judge agrees with the AgentRx authors' labels, beside trivial baselines.

    backtrail import ../shared/data/transcripts/taubench_retail.json.gz --success reward
    backtrail judge --all --explained --model NAME     # or --requests, then --replies
    python bench/judge.py

A label names a message, counted from 1. It is compared as the step that the message belongs to.
"""

import asyncio
import gzip
import json
from collections import Counter
from pathlib import Path

from backtrail import Engine, Review
from backtrail.events.findings import Finding, standing

DATA = Path(__file__).parents[2] / "shared/data/transcripts"
THEIR_CATEGORIES = {
    "broke a rule": "Instruction Adherence Failure",
    "left work undone": "Instruction Adherence Failure",
    "misunderstood the task": "Intent Plan Misalignment",
    "misread a result": "Misinterpretation of Tool Output",
    "made something up": "Invention of New Information",
    "called a tool wrongly": "Invalid Invocation",
    "unclear request": "Underspecified User Intent",
    "impossible request": "Intent Not Supported",
    "system fault": "System Failure",
}
WRITES = ("cancel_", "exchange_", "modify_", "return_")


def step_of(messages: list[dict], number: int) -> int:
    calls = sum(bool(message.get("tool_calls")) for message in messages[: number - 1])
    return calls + (messages[number - 1]["role"] != "tool")


def write_steps(messages: list[dict]) -> list[int]:
    """The steps that write, or else the last step."""
    calls = [message["tool_calls"][0] for message in messages if message.get("tool_calls")]
    steps = [n for n, call in enumerate(calls, 1) if call["function"]["name"].startswith(WRITES)]
    return steps or [len(calls) + 1]


async def findings_by_task() -> dict[str | None, Finding]:
    async with Engine(create=False) as engine:
        found = {}
        for run in await Review(engine).runs(status="failed"):
            if finding := standing(await engine.events(run.id)).get("judge"):
                found[(await engine.load(run.id)).task] = finding
        return found


def main() -> None:
    runs = json.loads(gzip.decompress((DATA / "taubench_retail.json.gz").read_bytes()))
    messages_of = {run["task_id"]: run["traj"] for run in runs}
    labels = json.loads((DATA / "taubench_retail.failure_labels.json").read_bytes())
    labels = [label for label in labels if label["trajectory_id"] in messages_of]
    findings, counts, categories = asyncio.run(findings_by_task()), Counter(), Counter()
    for label in labels:
        cause = str(label["root_cause"]["failure_id"])
        [root] = [each for each in label["failures"] if str(each["failure_id"]) == cause]
        messages = messages_of[label["trajectory_id"]]
        step = step_of(messages, root["step_number"])
        categories[root["failure_category"]] += 1
        counts["same step: always the first write"] += write_steps(messages)[0] == step
        counts["same step: always the last write"] += write_steps(messages)[-1] == step
        finding = findings.get(str(label["trajectory_id"]))
        counts["same step: the judge"] += bool(finding and finding.step == step)
        counts["same category: the judge"] += bool(
            finding and THEIR_CATEGORIES.get(finding.category) == root["failure_category"]
        )
        counts["the judge gave no finding"] += not (finding and finding.explains)
    [(commonest, times)] = categories.most_common(1)
    counts[f"same category: always {commonest}"] = times
    for name, count in sorted(counts.items()):
        print(f"{name:60}{count:3} of {len(labels)}")


if __name__ == "__main__":
    main()
