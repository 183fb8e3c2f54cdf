import pytest

from backtrail.projections.clustering import RULES_VERSION, explain, guess_kind, signature

TRACEBACK = """Traceback (most recent call last):
  File "/app/pay.py", line 12, in charge
    raise ValueError(f"card {card} has expired")
ValueError: card 4242 has expired
You have 3 steps left."""


def test_ids_stay_as_they_are_within_a_version_of_the_rules():
    failures = [
        ("lookup", "not_found", "order 17 not found"),
        ("python", "unknown", TRACEBACK),
        ("lookup", "internal", "'amount'", "KeyError"),
        ("fetch", "rate_limit", '{"error": {"message": "Slow down", "code": "busy"}}', "", 429),
        ("查询", "not_found", "订单12345不存在"),
    ]
    assert (RULES_VERSION, [signature(*failure).id for failure in failures]) == (
        4,
        [
            "34553f9e5fefaf74",
            "7d5ed5c10aff3440",
            "c6af2ef3940c8c5b",
            "7b47e52fce89fa30",
            "570191307e22d8cf",
        ],
    )


@pytest.mark.parametrize(
    ("message", "template"),
    [
        (TRACEBACK, "ValueError: card <*> has expired"),
        (repr(TRACEBACK), "ValueError: card <*> has expired"),
        (TRACEBACK.replace("\n", "\r\n"), "ValueError: card <*> has expired"),
        ("Exit code 2\nwarning: slow\n\x1b[31merror:\x1b[0m disk is full", "disk is full"),
        ("Exit code 3\nred\ngreen\nblue", "exit code 3"),
        ("<tool_error>Seat 4A is taken</tool_error>", "Seat <*> is taken"),
        ('402 {"id": "r7", "error": {"message": "Plan 9 has ended"}}', "Plan <*> has ended (402)"),
        ("<html><title>504 Gateway Time-out</title></html>", "504 Gateway Time-out"),
        ("GET https://a.example/1 returned 503", "GET <*> returned 503"),
        ("order 503 is closed", "order <*> is closed"),
        ("order 404 not found", "order <*> not found"),
        ("no such order: 404", "no such order: <*>"),
        ("User 'o'neil' not found. Did you mean Neil?", "User <*> not found"),
        ("Error: Exit code 2\nfatal: disk is full", "disk is full"),
        ("Exit code 127\nif not x:\nsh: jq: command not found", "sh: jq: command not found"),
        ("Text `except KeyError:` occurs twice", "Text <*> occurs twice"),
        ("请求超时，请稍后重试", "请求超时"),
    ],
)
def test_template(message, template):
    assert signature("tool", "unknown", message).template == template


def test_an_error_at_the_end_of_20_mb_of_output_is_found():
    message = "row 1 of the output\n" * 1_000_000 + TRACEBACK
    assert signature("bash", "unknown", message) == signature("bash", "unknown", TRACEBACK)


def test_escapes_in_a_body_cannot_smuggle_in_control_characters():
    message = r'{"error": "\u001b[2Jseat \ud800 is taken"}'
    assert signature("tool", "unknown", message).template == "seat is taken"


def test_the_explanation_names_the_line_the_values_and_the_marks():
    line, masked, kept, *_ = explain("python", "unknown", TRACEBACK)
    assert "ValueError: card 4242 has expired" in line
    assert "last exception" in line
    assert masked.endswith("4242")
    assert kept.endswith("ValueError.")


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("HTTP 429", "rate_limit"),
        ("httpx.ReadTimeout", "timeout"),
        ("connect ECONNREFUSED 127.0.0.1:80", "network"),
        ('{"status": 401, "message": "Who are you?"}', "auth"),
        ("File 'timeout' does not exist", "not_found"),
        ("order 429 is already shipped", "business_rule"),
        ("missing field 'amount' in response", "bad_output"),
        ("Ungültiges Datum", "invalid_input"),
        ("服务不可用", "unavailable"),
        ("Пользователь не найден", "not_found"),
        ("", "unknown"),
    ],
)
def test_guess_kind(message, kind):
    assert guess_kind(message) == kind
