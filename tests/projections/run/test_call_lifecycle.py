from itertools import product
from pathlib import Path
from typing import get_args

import pytest

from backtrail.events import Action, Approved, Intent, Observation, Then
from backtrail.projections.run.call_lifecycle import (
    TRANSITIONS,
    TRIGGERS,
    IllegalTransition,
    OpenCall,
    advance,
)

ABOUT = {"at": 0, "call_id": "c1-1"}
EVENTS = [("approved", Approved(**ABOUT)), ("intent", Intent(**ABOUT, tool="pay"))] + [
    (trigger, Observation(**ABOUT, tool="pay", final=trigger == "result", then=Then(do=do)))
    for do, trigger in TRIGGERS.items()
]


def test_every_choice_of_a_policy_has_a_trigger():
    assert {*TRIGGERS, "continue"} == set(get_args(Then.model_fields["do"].annotation))


def test_a_call_moves_by_the_table_and_in_no_other_way():
    action = Action(**ABOUT, step=1, tool="pay", effect="write")
    for (phase, row), (trigger, event) in product(TRANSITIONS.items(), EVENTS):
        if trigger in row:
            after = advance(OpenCall(action, phase, "pay"), event)
            assert (after.phase if after else "closed") == row[trigger]
        else:
            with pytest.raises(IllegalTransition, match=f"c1-1 is {phase}, so {trigger} cannot"):
                advance(OpenCall(action, phase, "pay"), event)


def test_only_a_call_that_is_ready_starts():
    assert [phase for phase, row in TRANSITIONS.items() if "started" in row.values()] == ["ready"]


def test_the_diagram_in_the_docs_is_drawn_from_the_table():
    lines = ["stateDiagram-v2", "[*] --> approval", "[*] --> ready"]
    for phase, row in TRANSITIONS.items():
        lines += [f"{phase} --> {after}: {trigger}" for trigger, after in row.items()]
    diagram = "```mermaid\n" + "\n    ".join(lines) + "\n```"
    page = Path(__file__).parents[3] / "docs/internals/architecture.md"
    assert diagram in page.read_text("utf-8"), f"Put this in {page}:\n{diagram}"
