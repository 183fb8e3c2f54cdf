import pytest

from backtrail.projections.clustering import guess_kind
from support.labelled_errors import (
    RECORDED,
    b_cubed,
    captured_examples,
    modes_of,
    modes_within_tools,
    recorded_examples,
    written_examples,
)


@pytest.fixture(scope="module")
def recorded():
    if not RECORDED.exists():
        pytest.skip("the labelled errors are not beside this checkout")
    return recorded_examples()


def score(rows):
    return b_cubed(modes_of(rows), [row["mode"] for row in rows])


def test_b_cubed_of_a_worked_example():
    precision, recall, _ = b_cubed("aaab", "xxyy")
    assert (precision, recall) == pytest.approx((2 / 3, 3 / 4))


def test_recorded_errors_fall_into_their_labelled_modes(recorded):
    found = score(recorded)
    assert found.f1 >= 0.91
    assert found.precision >= 0.97


@pytest.mark.parametrize("label", ["", "Error: "])
@pytest.mark.parametrize("source", ["programs", "libraries", "wrappers", "providers"])
def test_captured_errors_fall_into_their_model_labelled_causes(source, label):
    rows = [row for row in captured_examples() if row["source"] == source]
    modes = modes_within_tools([row | {"message": label + row["message"]} for row in rows])
    found = b_cubed(modes, [row["mode"] for row in rows])
    assert found.f1 >= 0.91
    assert found.precision >= 0.97


def test_kinds_of_recorded_errors_are_mostly_guessed_right(recorded):
    right = sum(guess_kind(row["message"]) == row["kind"] for row in recorded)
    assert right / len(recorded) >= 0.9


def test_a_label_before_each_message_changes_little(recorded):
    assert score([row | {"message": f"Error: {row['message']}"} for row in recorded]).f1 >= 0.91


def test_the_same_cause_from_different_providers_is_one_mode(recorded):
    assert score([row for row in recorded if row["source"] == "pydantic_ai_provider"]).f1 >= 0.9


# `services` gives each provider's wording of a cause its own label, where the rules join them.
@pytest.mark.parametrize(
    ("name", "least"),
    [("causes", 0.97), ("agent_tools", 0.95), ("services", 0.93), ("held_out", 0.95)],
)
def test_written_examples_fall_into_their_causes(name, least):
    assert score(written_examples(name)).f1 >= least


@pytest.mark.parametrize("tool", sorted({row["tool"] for row in written_examples()}))
def test_no_mode_mixes_two_causes_of_one_tool(tool):
    rows = [row for row in written_examples() if row["tool"] == tool]
    causes = {}
    for row, mode in zip(rows, modes_of(rows), strict=True):
        assert causes.setdefault(mode, row["mode"]) == row["mode"]
