import pytest

from backtrail import RunState, check
from backtrail.engine.agents.checks import run_checks
from backtrail.errors import InvalidInput


def asserts(run):
    raise AssertionError("no refund")


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (lambda run: True, [(True, "")]),
        (lambda run: None, [(True, "")]),
        (lambda run: False, [(False, "")]),
        (lambda run: "too rude", [(False, "too rude")]),
        (asserts, [(False, "no refund")]),
        (lambda run: 1 / 0, []),
        (lambda run: [], []),
    ],
)
def test_what_a_check_returns_becomes_its_verdict(rule, expected):
    problems = []
    verdicts = run_checks([check(name="c")(rule)], RunState("r"), 5, problems.append)
    assert [(verdict.passed, verdict.reason) for verdict in verdicts] == expected
    assert len(problems) == 1 - len(expected)


def test_an_async_check_is_refused():
    async def slow(run): ...

    with pytest.raises(InvalidInput, match="plain `def`"):
        check(slow)
