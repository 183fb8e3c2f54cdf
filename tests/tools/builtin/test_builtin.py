import math
from contextlib import suppress
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail.tools.builtin.arithmetic import evaluate
from backtrail.tools.builtin.utilities import calculator, clock
from backtrail.tools.errors import ToolError


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("0.1 + 0.2", 0.3),
        (" 19.99 × 3\n", 59.97),
        ("round(2.675, 2)", 2.68),
        ("1 / 3 * 3", 1),
        ("2 * 3^2", 18),
        ("2 ** 100", 2**100),
        ("2 ** 500 % 7", 2**500 % 7),
        ("10 ** 299 + 1 - 10 ** 299", 1),
        ("-7 // 2 + -7 % 2", -3),
        ("sum([1, 2, 3]) + max(1, 2) + sqrt(16) + log(8, 2) + factorial(3)", 21),
        ("sin(pi / 2) + 1_000.5", 1001.5),
        ("1e200 * 10", 1e201),
    ],
)
async def test_arithmetic(expression, result):
    assert await calculator(expression) == result


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        ("9 ** 9 ** 9 ** 9", "over"),
        ("factorial(10 ** 9)", "over"),
        ("round(1, 10 ** 200)", "undefined"),
        ("1 / 0", "zero"),
        ("sqrt(-1)", "undefined"),
        ("1,000 + 1", "not arithmetic"),
        ("open('x')", "not arithmetic"),
        ("pi.real", "not arithmetic"),
        ("'a' * 9", "not arithmetic"),
        ("-" * 1900 + "1", "nested"),
        ("1+" * 5000, "characters"),
    ],
    ids=lambda text: text[:20],
)
def test_what_cannot_be_worked_out_is_refused(expression, complaint):
    with pytest.raises(ToolError, match=complaint) as raised:
        evaluate(expression)
    assert raised.value.kind == "invalid_input"


@given(st.lists(st.sampled_from([*"0129.+-*/%^(),e\0", "1e299", "exp(", "log(", "round("])))
def test_any_text_gives_a_number_or_a_tool_error(parts):
    with suppress(ToolError):
        assert math.isfinite(evaluate("".join(parts)))


async def test_clock():
    now = datetime.fromisoformat((await clock("Asia/Kolkata"))["time"])
    assert now.utcoffset() == timedelta(hours=5.5)
    for zone in ("Mars/Base", "../x", "Europe", ""):
        with pytest.raises(ToolError, match="IANA"):
            await clock(zone)
