"""Writes a file of any size in each format that `backtrail import` reads, for importing.py.

A generated run has 8 tool calls with results of about 500 bytes, and one call in 20 fails. The
other formats are real files from ../shared/data, repeated under new ids.
"""

import csv
import gzip
import json
import random
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import duckdb

DATA = Path(__file__).resolve().parents[2] / "shared/data"
STEPS = 8
BYTES_PER_EVENT = 2000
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

Record = dict[str, Any]
Source = Iterator[tuple[str, float]]
"""Endless records as JSON text, each with about how many events it makes."""


def steps(run: int) -> Iterator[tuple[str, dict[str, int], str, bool]]:
    chance = random.Random(run)
    for step in range(STEPS):
        order, failed = chance.randrange(10**6), chance.random() < 0.05
        items = [{"sku": chance.randbytes(12).hex(), "price": chance.random()} for _ in range(8)]
        output = f"Error: order {order} not found" if failed else json.dumps(items)
        yield f"call_{run}_{step}", {"order": order}, output, failed


def chat(run: int) -> Iterator[Record]:
    messages: list[object] = [{"role": "user", "content": f"Refund ticket {run}"}]
    for call, args, output, _ in steps(run):
        asked = {"id": call, "function": {"name": "lookup", "arguments": json.dumps(args)}}
        messages.append({"role": "assistant", "content": "Looking.", "tool_calls": [asked]})
        messages.append({"role": "tool", "tool_call_id": call, "content": output})
    yield {"id": f"r{run}", "success": run % 4 > 0, "messages": messages}


def stream(run: int) -> Iterator[Record]:
    for call, args, output, failed in steps(run):
        use = {"type": "tool_use", "id": call, "name": "lookup", "input": args}
        result = {"type": "tool_result", "tool_use_id": call, "content": output, "is_error": failed}
        for role, part in (("assistant", use), ("user", result)):
            message = {"role": role, "content": [part]}
            yield {"type": role, "session_id": f"r{run}", "message": message}


def trace(run: int) -> Iterator[Record]:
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


def second(number: int) -> str:
    return f"2026-12-28T09:00:{number:02}Z"


def work(run: int) -> Iterator[tuple[Record, str, object, object, bool]]:
    """Yield a trace's spans: the ids and times, the kind, the input and output, and if it failed.

    A model's span holds only the task and the latest result, which is the slower case by the byte.
    """
    task = {"role": "user", "content": f"Refund ticket {run}"}
    spans: list[tuple[str, object, object, bool]] = [("agent", task["content"], "Done.", False)]
    prompt: list[Record] = [task]
    for call, args, output, failed in steps(run):
        asked = {"id": call, "function": {"name": "lookup", "arguments": json.dumps(args)}}
        spans.append(("model", prompt, {"role": "assistant", "tool_calls": [asked]}, False))
        spans.append(("tool", json.dumps(args), output, failed))
        prompt = [task, {"role": "tool", "tool_call_id": call, "content": output}]
    for at, span in enumerate(spans):
        ids = {"id": f"{run}s{at}", "parent": f"{run}s0" if at else None}
        yield ids | {"start": second(at), "end": second(at + 1 if at else len(spans))}, *span


def langfuse_rows(run: int) -> Iterator[Record]:
    kinds = {"agent": "AGENT", "model": "GENERATION", "tool": "TOOL"}
    for span, kind, given, output, failed in work(run):
        yield {
            "id": span["id"],
            "trace_id": f"r{run}",
            "parent_observation_id": span["parent"],
            "type": kinds[kind],
            "name": kind,
            "start_time": span["start"],
            "end_time": span["end"],
            "input": json.dumps(given),
            "output": json.dumps(output),
            "level": "ERROR" if failed else "DEFAULT",
            "usage_details": '{"input": 900, "output": 20}' if kind == "model" else "{}",
        }


def phoenix(run: int) -> Iterator[Record]:
    kinds = {"agent": "AGENT", "model": "LLM", "tool": "TOOL"}
    for span, kind, given, output, failed in work(run):
        texts = (each if isinstance(each, str) else json.dumps(each) for each in (given, output))
        attributes: Record = dict(zip(("input.value", "output.value"), texts, strict=True))
        if kind == "model":
            attributes |= {
                "llm.input_messages.0.message.role": "user",
                "llm.input_messages.0.message.content": f"Refund ticket {run}",
                "llm.output_messages.0.message.role": "assistant",
                "llm.output_messages.0.message.content": "Looking.",
                "llm.token_count.prompt": 900,
            }
        yield {
            "name": kind,
            "context": {"trace_id": f"r{run}", "span_id": span["id"]},
            "span_kind": kinds[kind],
            "parent_id": span["parent"],
            "start_time": span["start"],
            "end_time": span["end"],
            "status_code": "ERROR" if failed else "OK",
            "attributes": attributes,
        }


def openai_agents(run: int) -> Iterator[Record]:
    kinds = {"agent": "agent", "model": "generation", "tool": "function"}
    yield {"object": "trace", "id": f"r{run}", "workflow_name": "refunds"}
    for span, kind, given, output, failed in work(run):
        yield {
            "object": "trace.span",
            "id": span["id"],
            "trace_id": f"r{run}",
            "parent_id": span["parent"],
            "started_at": span["start"],
            "ended_at": span["end"],
            "span_data": {"type": kinds[kind], "name": kind, "input": given, "output": output},
            "error": {"message": output} if failed else None,
        }


def pydantic_ai(run: int) -> Iterator[Record]:
    messages: list[Record] = [
        {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": "Refund it"}]}
    ]
    for at, (call, args, output, failed) in enumerate(steps(run)):
        ids = {"tool_name": "lookup", "tool_call_id": call}
        asked = ids | {"part_kind": "tool-call", "args": json.dumps(args)}
        seen = ids | {"part_kind": "retry-prompt" if failed else "tool-return", "content": output}
        used = {"input_tokens": 900, "output_tokens": 20}
        messages += [
            {"kind": "response", "parts": [asked], "usage": used, "timestamp": second(at)},
            {"kind": "request", "parts": [seen]},
        ]
    yield {"id": f"r{run}", "messages": messages}


def gemini_lines(run: int) -> Iterator[Record]:
    yield {"sessionId": f"r{run}", "projectHash": "p", "startTime": second(0)}
    yield {"id": "u", "timestamp": second(0), "type": "user", "content": [{"text": "Refund it"}]}
    for at, (call, args, output, failed) in enumerate(steps(run)):
        result = [{"functionResponse": {"response": {"error" if failed else "output": output}}}]
        made = {"id": call, "name": "lookup", "args": args, "result": result}
        reply = {"id": call, "timestamp": second(at), "type": "gemini", "content": "Looking."}
        yield reply
        yield {"$set": {"lastUpdated": second(at)}}
        yield reply | {"toolCalls": [made | {"status": "error" if failed else "success"}]}


def openhands_sdk(run: int) -> Iterator[Record]:
    events = []
    for at, (call, args, output, failed) in enumerate(steps(run)):
        both = {"id": call, "timestamp": second(at), "tool_name": "lookup", "tool_call_id": call}
        seen = {"content": [{"type": "text", "text": output}], "is_error": failed}
        made = {"name": "lookup", "arguments": json.dumps(args)}
        events += [
            both | {"source": "agent", "kind": "ActionEvent", "tool_call": made},
            both | {"source": "environment", "kind": "ObservationEvent", "observation": seen},
        ]
    yield {"events": events}


def message_lines(run: int) -> Iterator[Record]:
    for record in chat(run):
        yield from (each | {"conversation_id": record["id"]} for each in record["messages"])


def chat_rows(run: int) -> Iterator[Record]:
    return (record | {"messages": json.dumps(record["messages"])} for record in chat(run))


def generated(records: Callable[[int], Iterator[Record]]) -> Source:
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


GENERATED = {
    "lines": chat,
    "array": chat,
    "chats.csv": chat_rows,
    "message-lines": message_lines,
    "stream": stream,
    "otlp": trace,
    "phoenix": phoenix,
    "openai-agents": openai_agents,
    "langfuse.csv": langfuse_rows,
    "langfuse.parquet": langfuse_rows,
    "pydantic-ai": pydantic_ai,
    "gemini-lines": gemini_lines,
    "openhands-sdk": openhands_sdk,
}
FORMATS: dict[str, Callable[[], Source]] = {
    name: partial(generated, records) for name, records in GENERATED.items()
}
if DATA.exists():
    FORMATS |= {
        name: partial(exported, file, marker, events)
        for name, (file, marker, events) in EXPORTS.items()
    }
    FORMATS |= {
        "inspect.eval": FORMATS["inspect"],
        "tau-bench": lambda: repeated("transcripts/taubench_*.gz", 10_601),
        "mint": lambda: repeated("transcripts/mint/*", 20_281),
        "claude-code": lambda: repeated("transcripts/claude_code_github.jsonl.gz", 11_089),
        "request-logs": lambda: repeated("transcripts/pydantic_ai_*", 1016),
        "flat-spans": lambda: repeated("traces/halo_*", 56),
        "crewai-otlp": lambda: repeated("traces/crewai.*", 131),
        "jaeger": lambda: repeated("traces/kagent/*.jaeger.json", 22),
    }


def write(folder: Path, name: str, events: float) -> tuple[Path, int]:
    """Write about this many events. Return the file, and its size before any compression."""
    path = folder / (name if "." in name else f"{name}.json")
    texts = limited(FORMATS[name](), events)
    if path.suffix == ".eval":
        return path, write_eval(path, texts)
    plain = path.with_suffix(".csv") if path.suffix == ".parquet" else path
    with plain.open("w", encoding="utf-8", newline="") as file:
        if plain.suffix == ".csv":
            rows = (json.loads(line) for text in texts for line in text.split("\n"))
            first = next(rows)
            csv.writer(file).writerows([first, first.values()])
            csv.writer(file).writerows(row.values() for row in rows)
        elif name == "array":
            file.write(f"[{','.join(texts)}]")
        else:
            file.writelines(f"{text}\n" for text in texts)
    if plain != path:
        duckdb.read_csv(str(plain)).write_parquet(str(path), row_group_size=10_000)
    return path, plain.stat().st_size


def limited(source: Source, events: float) -> Iterator[str]:
    room = events * BYTES_PER_EVENT
    while events > 0 and room > 0:
        text, made = next(source)
        events, room = events - made, room - len(text)
        yield text


def write_eval(path: Path, logs: Iterable[str]) -> int:
    """Write one Inspect log with the samples of all these."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for number, log in enumerate(map(json.loads, logs)):
            [sample] = log.pop("samples")
            archive.writestr(f"samples/{number}.json", json.dumps(sample | {"id": number}))
        archive.writestr("header.json", json.dumps(log))
        return sum(member.file_size for member in archive.infolist())
