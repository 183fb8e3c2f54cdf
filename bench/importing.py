"""Speed and peak memory of `backtrail import` and `export`, by format and file size.

    python bench/importing.py [--events 40000 400000] [--formats lines claude-code ...]

Each figure is the whole command on a new home, with its start and the server's, and every commit
synced. A generated run has 8 tool calls with results of about 500 bytes, and one call in 20 fails.
The other formats are real files from ../shared/data, repeated under new ids.
"""

import argparse
import gzip
import json
import os
import random
import re
import subprocess
import sysconfig
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

COMMAND = Path(sysconfig.get_path("scripts")) / "backtrail"
DATA = Path(__file__).resolve().parents[2] / "shared/data"
STEPS = 8
BYTES_PER_EVENT = 4000
"""Caps a file: real traces take 20 to 80 KB an event, since their spans repeat the prompts."""
LINKING_ID = re.compile(r'("(?:session_id|uuid|trace_?id)": ?")[0-9a-f]{4}', re.IGNORECASE)

EXPORTS = {
    "langfuse": ("langfuse_trace.json", "7a38edd8123db47a", 14),
    "langsmith": ("langsmith_runs.jsonl.gz", "96c4-7b0763d22c39", 13),
    "mlflow": ("mlflow_trace.json.gz", "tr-d6010cdc5e36", 30),
    "inspect": ("inspect_tools.json.gz", "XSogYfcZrx876", 16),
    "atif": ("atif_trajectory.json", "NORMALIZED_SESSION_ID", 10),
    "adk": ("adk_session.json", "f7e81523", 41),
    "openhands": ("openhands_events.json", "20:29:13.519638", 15),
    "swe-agent": ("swe_text.traj.gz", "swe_main", 40),
    "mini-swe": ("mini_swe_tools.traj.json.gz", "sqlfluff-2419", 133),
    "codex": ("codex_rollout.jsonl", "019dbc00-a3c9", 26),
    "gemini": ("gemini_session.json", "981c87cb", 60),
    "pi": ("pi_session.jsonl.gz", "d703a1a9", 1300),
}
"""A real file of each tool, some text of its run's id, and about how many events it makes."""

Source = Iterator[tuple[str, float]]
"""Endless records as JSON text, each with about how many events it makes."""


def steps(run: int) -> Iterator[tuple[str, dict[str, int], str, bool]]:
    chance = random.Random(run)
    for step in range(STEPS):
        order, failed = chance.randrange(10**6), chance.random() < 0.05
        items = [{"sku": chance.randbytes(12).hex(), "price": chance.random()} for _ in range(8)]
        output = f"Error: order {order} not found" if failed else json.dumps(items)
        yield f"call_{run}_{step}", {"order": order}, output, failed


def chat(run: int) -> Iterator[object]:
    messages: list[object] = [{"role": "user", "content": f"Refund ticket {run}"}]
    for call, args, output, _ in steps(run):
        asked = {"id": call, "function": {"name": "lookup", "arguments": json.dumps(args)}}
        messages.append({"role": "assistant", "content": "Looking.", "tool_calls": [asked]})
        messages.append({"role": "tool", "tool_call_id": call, "content": output})
    yield {"id": f"r{run}", "success": run % 4 > 0, "messages": messages}


def stream(run: int) -> Iterator[object]:
    for call, args, output, failed in steps(run):
        use = {"type": "tool_use", "id": call, "name": "lookup", "input": args}
        result = {"type": "tool_result", "tool_use_id": call, "content": output, "is_error": failed}
        for role, part in (("assistant", use), ("user", result)):
            message = {"role": role, "content": [part]}
            yield {"type": role, "session_id": f"r{run}", "message": message}


def trace(run: int) -> Iterator[object]:
    spans = []
    for _, args, output, failed in steps(run):
        model = {"operation.name": "chat", "request.model": "m"}
        tool = {"operation.name": "execute_tool", "tool.name": "lookup"}
        tool |= {"tool.call.arguments": json.dumps(args), "tool.call.result": output}
        for attributes in (model, tool):
            start = (1_798_448_400 + len(spans)) * 10**9
            spans.append(
                {
                    "traceId": f"{run + 1:032x}",
                    "spanId": f"{len(spans) + 1:016x}",
                    "name": attributes["operation.name"],
                    "startTimeUnixNano": str(start),
                    "endTimeUnixNano": str(start + 10**8),
                    "status": {"code": 2 if failed and attributes is tool else 1},
                    "attributes": [
                        {"key": f"gen_ai.{key}", "value": {"stringValue": value}}
                        for key, value in attributes.items()
                    ],
                }
            )
    yield {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def generated(records: Callable[[int], Iterator[object]]) -> Source:
    for run in count():
        yield "\n".join(map(json.dumps, records(run))), 3 * STEPS + 2


def repeated(pattern: str, events: int) -> Source:
    """`events` is what one copy of the files makes."""
    records = [record for path in sorted(DATA.glob(pattern)) for record in records_of(path)]
    for copy in count():
        for number, record in enumerate(records):
            renamed, links = LINKING_ID.subn(rf"\g<1>{copy:04x}", record)
            text = renamed if links else f'{{"id":"{copy}-{number}",{record[1:]}'
            yield text, events / len(records)


def exported(file: str, marker: str, events: int) -> Source:
    """Copies of a tool's export that differ in the `marker`, which is part of its run's id."""
    path = DATA / "exports" / file
    records = records_of(path)
    is_list = file in ("openhands_events.json", "mini_swe_text.traj.json")
    text = f"[{','.join(records)}]" if is_list else "\n".join(records)
    for copy in count():
        yield text.replace(marker, f"{marker[:-6]}{copy:06}"), events


def records_of(path: Path) -> list[str]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        if ".jsonl" in path.suffixes:
            return [line.rstrip() for line in file]
        value = json.load(file)
    items = value if isinstance(value, list) else [value]
    return [json.dumps(item, separators=(",", ":")) for item in items]


FORMATS: dict[str, Callable[[], Source]] = {
    "lines": lambda: generated(chat),
    "array": lambda: generated(chat),
    "stream": lambda: generated(stream),
    "otlp": lambda: generated(trace),
}
if DATA.exists():
    FORMATS |= {
        name: partial(exported, file, marker, events)
        for name, (file, marker, events) in EXPORTS.items()
    }
    FORMATS |= {
        "tau-bench": lambda: repeated("transcripts/taubench_*.gz", 10_601),
        "mint": lambda: repeated("transcripts/mint/*", 20_281),
        "claude-code": lambda: repeated("transcripts/claude_code_github.jsonl.gz", 11_089),
        "request-logs": lambda: repeated("transcripts/pydantic_ai_*", 1016),
        "flat-spans": lambda: repeated("traces/halo_*", 56),
        "crewai-otlp": lambda: repeated("traces/crewai.*", 131),
        "jaeger": lambda: repeated("traces/kagent/*.jaeger.json", 22),
    }


def write(path: Path, name: str, events: float) -> None:
    room, as_array = events * BYTES_PER_EVENT, name == "array"
    with path.open("w", encoding="utf-8") as file:
        for number, (text, made) in enumerate(FORMATS[name]()):
            file.write(("," if number else "[") + text if as_array else text + "\n")
            events, room = events - made, room - len(text)
            if events <= 0 or room <= 0:
                break
        file.write("]" * as_array)


class Cost(NamedTuple):
    summary: dict[str, Any]
    seconds: float
    cpu_seconds: float
    peak_mb: int

    def __str__(self) -> str:
        events = self.summary["events"]
        return f"{events / self.seconds:10,.0f}{events / self.cpu_seconds:11,.0f}{self.peak_mb:9}"


def measure(home: Path, *arguments: str | Path) -> Cost:
    started = time.perf_counter()
    environment = os.environ | {"BACKTRAIL_HOME": str(home)}
    command = [COMMAND, *arguments, "--json"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        assert process.stdout
        summary = json.load(process.stdout)
        _, _, usage = os.wait4(process.pid, 0)
    assert not summary.get("refused"), summary
    seconds = time.perf_counter() - started
    return Cost(summary, seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024)


def report(name: str, events: int, folder: Path) -> None:
    file, backup = folder / "runs.json", folder / "backup.jsonl"
    with ProcessPoolExecutor(1) as apart:  # a command's peak memory starts at this process's
        apart.submit(write, file, name, events).result()
    imported = measure(folder / "home", "import", file)
    exported = measure(folder / "home", "export", backup)
    restored = measure(folder / "other", "import", backup)
    size = file.stat().st_size / 1e6
    print(
        f"{name:13}{imported.summary['events']:8,}{size:8.0f}{size / imported.seconds:6.0f}"
        f"{imported}{exported}{restored}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[40_000, 400_000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    arguments = parser.parse_args()
    print(f"{'':35}{'import':>30}{'export':>30}{'import of the export':>30}")
    print("format         events file MB  MB/s" + "  events/s  per CPU s  peak MB" * 3)
    for name in arguments.formats:
        for events in arguments.events:
            with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                report(name, events, Path(folder))


if __name__ == "__main__":
    main()
