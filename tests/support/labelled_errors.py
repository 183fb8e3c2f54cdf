"""Error messages with known causes, and the score that compares modes with those causes."""

import json
import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from backtrail.projections.clustering import cluster, guess_kind, signature

_TESTS = Path(__file__).parents[1]
RECORDED = _TESTS.parents[1] / "shared/data/errors/agent_errors.jsonl"
WRITTEN_SETS = ("causes", "agent_tools", "services", "held_out")
_CHOICES = re.compile(r"\{\{(?!\{)(.*?)\}\}", re.DOTALL)


class Score(NamedTuple):
    precision: float
    recall: float
    f1: float


def recorded_examples():
    return [json.loads(line) for line in RECORDED.read_text(encoding="utf-8").splitlines()]


def captured_examples():
    """What real programs and libraries printed when a script provoked each cause in several ways.

    The causes are model-labelled. A model also wrote the providers' replies and the shop's words.
    """
    path = _TESTS / "projections/clustering/captured.jsonl"
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def written_examples(name="causes"):
    """Rows of `tool`, `mode` and `message`, like the recorded ones."""
    tools = tomllib.loads(
        (_TESTS / f"projections/clustering/{name}.toml").read_text(encoding="utf-8")
    )
    return [
        {"tool": tool, "mode": f"{tool}.{cause}", "message": message}
        for tool, causes in tools.items()
        for cause, patterns in causes.items()
        for pattern in patterns
        for message in _expand(pattern)
    ]


def _expand(pattern):
    pieces = _CHOICES.split(pattern)
    options = [piece.split("|") if index % 2 else [piece] for index, piece in enumerate(pieces)]
    for turn in range(max(map(len, options))):
        yield "".join(choices[turn % len(choices)] for choices in options)


def modes_of(rows):
    """Each row's mode, as an import would find it: from the tool's name and the text alone."""
    signatures = [signature(r["tool"], guess_kind(r["message"]), r["message"]) for r in rows]
    modes = {each: mode for mode in cluster(signatures) for each in mode.signature_ids}
    return [modes[signed.id].signature_ids[0] for signed in signatures]


def modes_within_tools(rows):
    """Like `modes_of`, for labels that do not say which causes two tools share."""
    return [(row["tool"], mode) for row, mode in zip(rows, modes_of(rows), strict=True)]


def b_cubed(found, labels):
    both = Counter(zip(found, labels, strict=True))
    found_sizes, label_sizes = Counter(found), Counter(labels)
    precision = sum(n * n / found_sizes[mode] for (mode, _), n in both.items()) / len(labels)
    recall = sum(n * n / label_sizes[label] for (_, label), n in both.items()) / len(labels)
    return Score(precision, recall, 2 * precision * recall / (precision + recall))
