import pytest
from pydantic import BaseModel

from backtrail import Step, Workflow, failed, first, ref, tool
from backtrail.errors import InvalidInput


class Guest(BaseModel):
    name: str
    age: int


@tool
def book(city: str, nights: int = 1, guest: Guest | None = None) -> str:
    return city


def one():
    return 1


@pytest.mark.parametrize(
    ("define", "says"),
    [
        (lambda: Workflow("w", []), "1 to 1,000 steps"),
        (lambda: Workflow("w", [one]), "Expected a Step"),
        (lambda: Workflow("w", [Step("a", one), Step("a", one)]), "More than one step"),
        (lambda: Workflow("w", [Step("a", one, needs="b")]), "'b', which is no step"),
        (lambda: Workflow("w", [Step("a", one, when=lambda typo: typo)]), "'typo', which is no"),
        (lambda: Workflow("w", [Step("a", one)], answer=[first("a", "z")]), "answer depends on"),
        (lambda: Workflow("w", [Step("a", one, after="a")]), "a -> a"),
        (
            lambda: Workflow("w", [Step("a", one, when=failed("b")), Step("b", one, needs="a")]),
            "wait for each other",
        ),
        (
            lambda: Workflow("w", [Step("book", one), Step("b", book, {"city": "Oslo"})]),
            "different things named book",
        ),
        (lambda: Step("input", one), "reserved"),
        (lambda: Step("a.b", one), "no dot"),
        (lambda: Step("a", "book"), "a tool, a function or an Agent"),
        (lambda: Step("a", one, when="b"), "`when` is 'b'"),
        (lambda: Step("a", book), "city: missing"),
        (lambda: Step("a", book, {"city": "Oslo", "days": ref("input")}), "days: no such argument"),
        (lambda: Step("a", book, {"city": ref("input"), "nights": "many"}), "nights: Input should"),
        (lambda: Step("a", book, {"city": "Oslo", "guest": {"name": "A"}}), "guest.age: Field"),
        (lambda: failed("a", "timeouts"), "names the kind 'timeouts'"),
        (lambda: ref("a") and ref("b"), "no value until the workflow runs"),
    ],
)
def test_a_fault_is_named_when_the_workflow_is_defined(define, says):
    with pytest.raises(InvalidInput, match=says):
        define()


def test_arguments_that_are_not_known_yet_are_not_judged():
    step = Step("a", book, {"city": ref("input"), "guest": {"name": "A", "age": ref("input.age")}})
    assert step.sources == {"input"}


def test_the_drawing_shows_each_sort_of_step_and_edge():
    steps = [
        Step("a", book, {"city": ref("input")}),
        Step("b", one, when=failed("a", "timeout", "auth")),
        Step("c", one, when=lambda a: a, after="b"),
    ]
    assert Workflow("w", steps).mermaid().split("\n    ") == [
        "flowchart TD",
        's1["a<br>book"]',
        's2("b")',
        's3("c<br>if rule#40;a#41;")',
        's1 -. "timeout, auth" .-> s2',
        "s1 --> s3",
        "s2 -.-> s3",
    ]


def test_names_in_the_drawing_stay_text():
    steps = [Step("end", one), Step('"]-->x\n<b>`_é_`', one), Step("a_b", one)]
    assert Workflow("w", steps).mermaid().split("\n    ")[1:] == [
        's1("end")',
        's2("#34;#93;#45;#45;#62;x#10;#60;b#62;#96;#95;é#95;#96;")',
        's3("a_b")',
    ]
