"""Whatever was done to the modes before, a merge or a split can be taken back exactly."""

import random

import pytest

from backtrail import InvalidInput
from backtrail.events.review import Anchor
from backtrail.projections.analytics.families import Family, Member
from backtrail.projections.review import edits
from backtrail.projections.review.catalog import Catalog
from backtrail.projections.review.settings import settings_from

FAMILIES = [
    Family(
        tuple(Member(f"{f}{m}" * 8, f"tool{f}", "internal", f"text {f}{m}") for m in range(size)),
        *(f"tool{f}", "internal", f"family {f}", "alike"),
    )
    for f, size in enumerate([1, 1, 1, 2, 3, 4])
]


class Editor:
    """The edits and the catalog, with no tables behind them."""

    settings = settings_from([])

    def __init__(self):
        self.events, self.catalog = [], Catalog(FAMILIES, [])

    def anchor(self, signature):
        return Anchor(signature=signature)

    def do(self, edit, *arguments):
        self.events.append(edit(self, *arguments, "", len(self.events)))
        self.catalog = Catalog(FAMILIES, self.events)

    def shown(self):
        return {
            m.id: (set(m.members), m.label, m.notes, m.mark, set(self.catalog.merged_in(m)))
            for m in self.catalog.modes.values()
        }


@pytest.mark.parametrize("seed", range(3))
def test_undoing_a_merge_or_a_split_restores_every_mode(seed):
    rng = random.Random(seed)
    for _ in range(40):
        editor = Editor()
        for turn in range(12):
            modes, before = editor.catalog.modes, editor.shown()
            mode, *others = rng.sample(sorted(modes), min(len(modes), rng.randint(2, 3)))
            members, undo = sorted(modes[mode].members), rng.random() < 0.4
            match rng.choice(["note", "mark", "merge", "merge", "split"]):
                case "note":
                    editor.do(edits.note, mode, {rng.choice(["cause", "owner"]): f"text {turn}"})
                    continue
                case "mark":
                    editor.do(edits.mark, mode, rng.choice(["resolved", "ignored", "open"]))
                    continue
                case "merge" if others:
                    editor.do(edits.merge, mode, others)
                    undo &= not any(modes[other].split_from is modes[mode] for other in others)
                    for other in rng.sample(others, len(others) * undo):
                        editor.do(edits.split, mode, [f"FM-{modes[other].anchor}"])
                case "split" if len(members) > 1:
                    parts = rng.sample(members, rng.randrange(1, len(members)))
                    try:
                        editor.do(edits.split, mode, parts)
                    except InvalidInput:  # it would leave notes with a mode that was merged in
                        assert all(map(modes[mode].merged_with, set(members) - set(parts)))
                        continue
                    if undo:
                        editor.do(edits.merge, mode, parts[:1])
            assert not undo or editor.shown() == before, editor.events


def test_a_merged_mode_says_so_until_the_merge_is_taken_back():
    editor = Editor()
    first, second, *_ = editor.catalog.modes

    def why():
        return editor.catalog.why(editor.catalog.find(first))

    editor.do(edits.merge, first, [second])
    assert why() == "A person merged these failures, which the rules take for 2 modes."
    editor.do(edits.split, first, [second])
    assert why() == "alike"
