"""Events a second and peak memory of `backtrail import`, by format and file size.

    python bench/importing.py [--runs 2000 20000] [--formats lines array stream otlp]

Each figure is the whole command on a new home, with its start and the server's, and every commit
synced. A run has 8 tool calls with results of about 500 bytes, and one call in 20 fails.
"""

import argparse
import json
import os
import random
import subprocess
import sysconfig
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

COMMAND = Path(sysconfig.get_path("scripts")) / "backtrail"
STEPS = 8


def steps(run: int) -> Iterator[tuple[str, dict[str, int], str, bool]]:
    chance = random.Random(run)
    for step in range(STEPS):
        order, failed = chance.randrange(10**6), chance.random() < 0.05
        items = [{"sku": chance.randbytes(12).hex(), "price": chance.random()} for _ in range(8)]
        output = f"Error: order {order} not found" if failed else json.dumps(items)
        yield f"call_{run}_{step}", {"order": order}, output, failed


def chat(run: int) -> object:
    messages: list[object] = [{"role": "user", "content": f"Refund ticket {run}"}]
    for call, args, output, _ in steps(run):
        asked = {"id": call, "function": {"name": "lookup", "arguments": json.dumps(args)}}
        messages.append({"role": "assistant", "content": "Looking.", "tool_calls": [asked]})
        messages.append({"role": "tool", "tool_call_id": call, "content": output})
    return {"id": f"r{run}", "success": run % 4 > 0, "messages": messages}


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


def as_lines(records: Callable[[int], Iterator[object]], runs: int) -> Iterator[str]:
    return (json.dumps(record) + "\n" for run in range(runs) for record in records(run))


def as_array(runs: int) -> Iterator[str]:
    yield from (("," if run else "[") + json.dumps(chat(run)) for run in range(runs))
    yield "]"


FORMATS: dict[str, Callable[[int], Iterator[str]]] = {
    "lines": lambda runs: as_lines(lambda run: iter([chat(run)]), runs),
    "array": as_array,
    "stream": lambda runs: as_lines(stream, runs),
    "otlp": lambda runs: as_lines(trace, runs),
}


def measure(file: Path, home: Path) -> tuple[int, float, float, int]:
    """Events, seconds, CPU seconds and peak MB."""
    started = time.perf_counter()
    environment = os.environ | {"BACKTRAIL_HOME": str(home)}
    command = [COMMAND, "import", file, "--json"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        assert process.stdout
        summary = json.load(process.stdout)
        _, _, usage = os.wait4(process.pid, 0)
    assert not summary["refused"], summary
    seconds = time.perf_counter() - started
    return summary["events"], seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[2000, 20000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    arguments = parser.parse_args()
    print("format    file MB    events  events/s  per CPU s  peak MB")
    for name in arguments.formats:
        for runs in arguments.runs:
            with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                file = Path(folder, "runs.json")
                with file.open("w") as text:
                    text.writelines(FORMATS[name](runs))
                events, seconds, cpu, peak = measure(file, Path(folder, "home"))
                print(
                    f"{name:8} {file.stat().st_size / 1e6:8.0f} {events:9,} "
                    f"{events / seconds:9,.0f} {events / cpu:10,.0f} {peak:8}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
