"""Quality and speed of failure clustering, beside Drain3 where that is importable.

    python bench/clustering.py [--messages 100000]

Drain3 pins old dependencies, so install it in an environment of its own.
"""

import argparse
import json
import random
import re
import sys
import time
import uuid
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from backtrail.projections.clustering import cluster, signature

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.labelled_errors import RECORDED, b_cubed, modes_of, written_examples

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
WORKLOADS = {
    "one line each": SHAPES,
    "with JSON and tracebacks": [*SHAPES, BODY, TRACEBACK],
    "varying only in plain words": WORDY,
}
DRAIN_MASKS = [r"https?://\S+", r"'[^']*'", r"[\w./:-]*\d[\w./:-]*"]


def generated(shapes: list[str], count: int) -> list[str]:
    chance = random.Random(1)

    def made_up_word() -> str:
        return "".join(chance.choices("bcdfgklmnprstaiou", k=7))

    names = [made_up_word() for _ in range(500)]
    values = {
        "id": lambda: f"A{chance.getrandbits(40):x}1",
        "n": lambda: str(chance.randrange(10_000)),
        "uuid": lambda: str(uuid.UUID(int=chance.getrandbits(128))),
        "word": lambda: chance.choice(names),
        "unique": made_up_word,
    }
    messages: dict[str, None] = {}
    while len(messages) < count:
        messages[re.sub(r"\$(\w+)", lambda slot: values[slot[1]](), chance.choice(shapes))] = None
    return list(messages)


def backtrail_modes(messages: list[str]) -> int:
    return len(cluster(signature("shop", "unknown", message) for message in messages))


def drain_ids(messages: list[str], masks: list[str]) -> list[int]:
    """Drain3 at its best: it is fed only the last exception line, where there is one."""
    from drain3 import TemplateMiner
    from drain3.masking import MaskingInstruction
    from drain3.template_miner_config import TemplateMinerConfig

    config = TemplateMinerConfig()
    config.masking_instructions = [MaskingInstruction(mask, "VALUE") for mask in masks]
    miner = TemplateMiner(config=config)
    exception = re.compile(r"^\w+(?:Error|Exception):.*", re.MULTILINE)
    lines = (m if "\n" not in m else (exception.findall(m) or [m])[-1] for m in messages)
    return [miner.add_log_message(line)["cluster_id"] for line in lines]


def report_quality(has_drain: bool) -> None:
    sets = {f"written: {name}": written_examples(name) for name in ("causes", "agent_tools")}
    if RECORDED.exists():
        rows = [json.loads(line) for line in RECORDED.read_text().splitlines()]
        sets["recorded, all"] = rows
        for source in sorted({row["source"] for row in rows}):
            sets[f"  {source} alone"] = [row for row in rows if row["source"] == source]
    print(f"{'B-cubed':32}{'messages':>9}{'precision':>10}{'recall':>8}{'F1':>7}{'Drain3 F1':>11}")
    for name, rows in sets.items():
        labels = [row["mode"] for row in rows]
        precision, recall, f1 = b_cubed(modes_of(rows), labels)
        line = f"{name:32}{len(rows):9}{precision:10.3f}{recall:8.3f}{f1:7.3f}"
        if has_drain:
            line += (
                f"{b_cubed(drain_ids([r['message'] for r in rows], DRAIN_MASKS), labels).f1:11.3f}"
            )
        print(line)


def report_speed(count: int, has_drain: bool) -> None:
    contenders: dict[str, Callable[[list[str]], int]] = {"Backtrail": backtrail_modes}
    if has_drain:
        contenders["Drain3, three masks"] = lambda m: len(set(drain_ids(m, DRAIN_MASKS)))
        contenders["Drain3, no masks"] = lambda m: len(set(drain_ids(m, [])))
    for workload, shapes in WORKLOADS.items():
        messages = generated(shapes, count)
        print(f"\n{count:,} distinct messages of {len(shapes)} causes, {workload}")
        for name, count_modes in contenders.items():
            started = time.process_time()
            modes = count_modes(messages)
            print(f"  {name:22}{time.process_time() - started:7.2f} s of CPU{modes:8,} modes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=100_000)
    arguments = parser.parse_args()
    has_drain = find_spec("drain3") is not None
    report_quality(has_drain)
    report_speed(arguments.messages, has_drain)
