"""Quality and speed of failure clustering, beside Drain3 where that is importable.

    python bench/clustering.py [--messages 100000]

Drain3 pins old dependencies, so install it apart and put it on the path:

    pip install --target .venv/drain drain3 && PYTHONPATH=.venv/drain python bench/clustering.py

Each timing runs in a new process, with empty caches. Drain3 is fed only the last exception line,
where there is one. It is timed with three masks, which it needs to cluster usefully, and with none.
"""

import argparse
import random
import re
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

from backtrail.projections.clustering import cluster, signature

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.labelled_errors import (
    RECORDED,
    WRITTEN_SETS,
    b_cubed,
    captured_examples,
    modes_of,
    modes_within_tools,
    recorded_examples,
    written_examples,
)

SHAPES = [
    "order $id not found",
    "payment of $n.$n USD declined for customer $id: insufficient funds",
    "connect ECONNREFUSED 10.0.$n.$n:$n",
    "GET https://shop.example/v2/items/$uuid: 503 Service Unavailable",
    "GET https://shop.example/v2/items/$uuid: 404 Not Found",
    "FileNotFoundError: [Errno 2] No such file or directory: '/data/$word/$id.csv'",
    "request $uuid timed out after $n ms",
    "user $word has no access to project $id",
    "no such column: $word (query $id)",
    "flight $id is not available on 2027-01-$n",
]
BODY = '429 {"error": {"message": "Rate limit of $n reached", "code": "slow_down"}, "id": "$uuid"}'
TRACEBACK = (
    'Traceback (most recent call last):\n  File "/app/$word.py", line $n, in main\n'
    '    total = price(item)\n  File "/app/$id.py", line $n, in price\n    return table[item]\n'
    "ValueError: item $id has no price"
)
WORDY = [
    "user $unique has no access to project $unique",
    "No results found for $unique $word $word",
    "NameError: name '$unique' is not defined",
    "Tool $unique not found in backend server",
    "no such column: $unique",
]
# Codes and statuses stay, since they tell causes apart, and so do the keys and values of JSON.
VARYING = re.compile(
    r"(?P<code>(?:(?i:error|code|errno|码)\W{0,3}|\bE|\bTS)\d+|\b[345]\d\d\b)"
    r"|(?P<name>(?<=[a-z] ['`])(?<!field .)\w+(?=['`]))|\d+"
)
DRAIN_MASKS = [r"https?://\S+", r"'[^']*'", r"[\w./:-]*\d[\w./:-]*"]

Rows = list[dict[str, str]]
chance = random.Random(1)


def made_up_word() -> str:
    return "".join(chance.choices("bcdfgklmnprstaiou", k=7))


def generated(shapes: list[str]) -> Iterator[tuple[str, str]]:
    names = [made_up_word() for _ in range(500)]
    values = {
        "id": lambda: f"A{chance.getrandbits(40):x}1",
        "n": lambda: str(chance.randrange(10_000)),
        "uuid": lambda: str(uuid.UUID(int=chance.getrandbits(128))),
        "word": lambda: chance.choice(names),
        "unique": made_up_word,
    }
    while True:
        shape = chance.choice(shapes)
        yield re.sub(r"\$(\w+)", lambda slot: values[slot[1]](), shape), shape


def varied(rows: Rows) -> Iterator[tuple[str, str]]:
    """Labelled messages with new numbers, ids and quoted names."""

    def other(found: re.Match[str]) -> str:
        if found["name"]:
            return made_up_word()
        return found["code"] or str(chance.randrange(1000, 100_000))

    while True:
        row = chance.choice(rows)
        yield VARYING.sub(other, row["message"]), row["mode"]


def backtrail_modes(messages: list[str]) -> list[int]:
    signatures = [signature("shop", "unknown", message) for message in messages]
    found = enumerate(cluster(signatures))
    modes = {each: number for number, mode in found for each in mode.signature_ids}
    return [modes[signed.id] for signed in signatures]


def drain_modes(masks: list[str], messages: list[str]) -> list[int]:
    from drain3 import TemplateMiner
    from drain3.masking import MaskingInstruction
    from drain3.template_miner_config import TemplateMinerConfig

    config = TemplateMinerConfig()
    config.masking_instructions = [MaskingInstruction(mask, "VALUE") for mask in masks]
    miner = TemplateMiner(config=config)
    exception = re.compile(r"^\w+(?:Error|Exception):.*", re.MULTILINE)
    lines = (m if "\n" not in m else (exception.findall(m) or [m])[-1] for m in messages)
    return [miner.add_log_message(line)["cluster_id"] for line in lines]


CONTENDERS: dict[str, Callable[[list[str]], list[int]]] = {"Backtrail": backtrail_modes}
if find_spec("drain3"):
    import drain3  # noqa: F401  (so that its import is not timed)

    CONTENDERS["Drain3, three masks"] = partial(drain_modes, DRAIN_MASKS)
    CONTENDERS["Drain3, no masks"] = partial(drain_modes, [])


def labelled_sets() -> dict[str, Rows]:
    sets = {f"written: {name}": written_examples(name) for name in WRITTEN_SETS}
    if RECORDED.exists():
        sets["recorded, all"] = rows = recorded_examples()
        for source in sorted({row["source"] for row in rows}):
            sets[f"recorded: {source}"] = [row for row in rows if row["source"] == source]
    return sets


def workloads() -> dict[str, Iterator[tuple[str, str]]]:
    return {
        "generated: one line each": generated(SHAPES),
        "generated: with JSON and tracebacks": generated([*SHAPES, BODY, TRACEBACK]),
        "generated: a new plain word in each": generated(WORDY),
    } | {f"{name}, varied": varied(rows) for name, rows in labelled_sets().items()}


def distinct(workload: Iterator[tuple[str, str]], count: int) -> dict[str, str]:
    labels: dict[str, str] = {}
    while len(labels) < count:
        labels.setdefault(*next(workload))
    return labels


def timed(contender: str, messages: list[str]) -> tuple[float, list[int]]:
    started = time.process_time()
    modes = CONTENDERS[contender](messages)
    return time.process_time() - started, modes


def report_quality() -> None:
    print("Precision, recall and F1 use each row's tool. 'text F1' and Drain3 get only its text.")
    scores = f"{'precision':>10}{'recall':>8}{'F1':>7}{'text F1':>9}{'Drain3 F1':>11}"
    print(f"{'B-cubed':32}{'messages':>9}{scores}")
    for name, rows in labelled_sets().items():
        labels, messages = [row["mode"] for row in rows], [row["message"] for row in rows]
        precision, recall, f1 = b_cubed(modes_of(rows), labels)
        line = f"{name:32}{len(rows):9}{precision:10.3f}{recall:8.3f}{f1:7.3f}"
        line += f"{b_cubed(backtrail_modes(messages), labels).f1:9.3f}"
        if drain := CONTENDERS.get("Drain3, three masks"):
            line += f"{b_cubed(drain(messages), labels).f1:11.3f}"
        print(line)
    rows = captured_examples()
    precision, recall, f1 = b_cubed(modes_within_tools(rows), [row["mode"] for row in rows])
    print(f"{'captured, within each tool':32}{len(rows):9}{precision:10.3f}{recall:8.3f}{f1:7.3f}")


def report_speed(count: int) -> None:
    print(f"\n{f'{count:,} distinct: CPU s (F1)':42}", *(f"{name:>20}" for name in CONTENDERS))
    for name, workload in workloads().items():
        labels = distinct(workload, count)
        figures = []
        for contender in CONTENDERS:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                seconds, modes = process.submit(timed, contender, list(labels)).result()
            figures.append(f"{seconds:13.2f} ({b_cubed(modes, labels.values()).f1:.2f})")
        print(f"{name:42}", *figures, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=100_000)
    count = parser.parse_args().messages
    report_quality()
    report_speed(count)
