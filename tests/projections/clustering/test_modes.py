import json
import random

import pytest

from backtrail.projections.clustering import cluster, signature


def modes(*messages, kind="unknown", type=""):
    return cluster(signature("shop", kind, message, type) for message in messages)


def titles(*messages, **failure):
    return sorted(mode.title for mode in modes(*messages, **failure))


def test_one_wrapper_with_many_causes_gives_a_mode_for_each_in_any_order():
    causes = [
        "connection refused by 10.0.0.{n}:80{n}",
        "timed out after {n}.5s at 2027-01-0{n}T10:00:0{n}Z",
        "HTTP 429",
        "HTTP 503",
        "user u_{n} not found",
        "seat {n}A not found",
        "flight F{n} not found",
        "invalid date",
        "invalid city",
        "invalid name",
        "card declined",
        "fraud check",
        "card_stolen",
        "billing_hold",
    ]
    signatures = [
        signature("book", "unknown", f"Failed to book trip {n}: {cause.format(n=n)}", "TripError")
        for cause in causes
        for n in range(1, 10)
    ]
    found = cluster(signatures)
    assert len(found) == len(causes)
    random.Random(0).shuffle(signatures)
    assert cluster(signatures * 2) == found


def test_a_plain_word_is_learned_to_vary_from_three_examples():
    messages = [f"user {name} not found" for name in ("ann", "bo", "cy")]
    assert len(modes(*messages[:2])) == 2
    [mode] = modes(*messages)
    assert mode.title == "user … not found"
    assert "ann, bo, cy" in mode.why


def test_the_ways_to_say_that_a_thing_is_absent_are_one_mode():
    wordings = ["{} 7 not found", "No such {}: 8", "{} 9 does not exist", "Could not find {} 1"]
    found = modes(*(wording.format(thing) for wording in wordings for thing in ("order", "user")))
    assert [len(mode.signature_ids) for mode in found] == [4, 4]
    assert all("in different words" in mode.why for mode in found)
    assert sorted(mode.title for mode in found) == ["order … not found", "user … not found"]


@pytest.mark.parametrize(("code", "expected"), [("card_expired", 1), ("resource_missing", 2)])
def test_a_code_joins_wordings_only_if_it_names_one_cause(code, expected):
    texts = ["Update the card on file", "The bank would not take it"]
    bodies = [f'{{"error": {{"code": "{code}", "message": "{text}"}}}}' for text in texts]
    assert len(modes(*bodies)) == expected


@pytest.mark.parametrize(
    ("code", "texts"),
    [
        ("INVALID_QUERY", ["no such column: foo", "syntax error near FROM"]),
        ("invalid_booking", ["The departure date is in the past", "Passenger name is missing"]),
        ("PERMISSION_DENIED", ["Billing is disabled", "The caller is not the owner of the file"]),
    ],
)
def test_a_code_for_a_family_of_causes_joins_none(code, texts):
    assert len(modes(*(json.dumps({"error": {"code": code, "message": t}}) for t in texts))) == 2


@pytest.mark.parametrize(
    ("leads", "ending", "expected"),
    [
        (["payments-db", "smtp relay"], "connection refused", 2),
        (["Cannot write the receipt", "Refund is over your limit"], "permission denied", 2),
        (["Cannot refund order 17", "Cannot delete user 3"], "permission denied", 2),
        (["mkdir: cannot create directory 'x'", "cat: /etc/y"], "Permission denied", 1),
    ],
)
def test_a_system_error_joins_only_programs_that_name_a_file(leads, ending, expected):
    assert len(modes(*(f"{lead}: {ending}" for lead in leads))) == expected


def test_tools_that_are_refused_by_different_services_share_no_mode():
    services = {"pay": "payments-db", "mail": "smtp relay", "cache": "redis"}
    refused = [signature(t, "network", f"{s}: connection refused") for t, s in services.items()]
    assert len(cluster(refused)) == 3


def test_a_wrong_guess_of_kind_does_not_split_a_cause():
    kinds = ["timeout", "not_found", "not_found", "unknown"]
    names = ["ann", "bo", "cy", "di"]
    [mode] = cluster(
        signature("shop", kind, f"user {name} not found")
        for kind, name in zip(kinds, names, strict=True)
    )
    assert mode.kind == "not_found"


def test_the_kind_separates_errors_that_say_nothing():
    assert len(cluster(signature("shop", kind, "failed") for kind in ("auth", "not_found"))) == 2


@pytest.mark.parametrize(
    ("kind", "message", "type", "tools", "expected"),
    [
        ("business_rule", "not enough seats on flight 7", "", 2, 1),
        ("timeout", "timed out after 30 s", "", 5, 5),
        ("unavailable", "503 Service Unavailable", "", 5, 5),
        ("auth", "the partner key has expired", "", 2, 2),
        ("auth", "the partner key has expired", "", 3, 1),
        ("internal", "'NoneType' object is not iterable", "TypeError", 3, 3),
    ],
)
def test_tools_share_a_mode_only_where_they_share_the_fix(kind, message, type, tools, expected):
    assert len(cluster(signature(f"t{n}", kind, message, type) for n in range(tools))) == expected


def test_statuses_and_exception_classes_separate():
    failures = [("ApiError", 500), ("ApiError", 502), ("DbError", 500)]
    assert len(cluster(signature("t", "internal", "no luck", *each) for each in failures)) == 3


@pytest.mark.parametrize("complaint", ["Field required", "Input should be a valid number"])
def test_each_faulty_field_of_a_reply_is_a_mode(complaint):
    fields = ["amount", "tax", "total_due", "items.0.price", "items.7.price"]
    messages = [f"lookup ran, but its result is invalid: {f}: {complaint}" for f in fields]
    found = titles(*messages, kind="bad_output", type="InvalidResult")
    assert len(found) == 4
    assert any("items.price" in title for title in found)


def test_a_missing_argument_is_one_mode_whatever_its_name():
    messages = [f"missing required argument '{name}'" for name in ("city", "date")]
    assert titles(*messages) == ["missing required argument …"]


def test_a_remark_does_not_split_giving_up():
    assert len(modes("I cannot find the order.", "This is too hard.", type="GaveUp")) == 1


@pytest.mark.parametrize(
    ("message", "title"),
    [
        ("Client error '429 Too Many Requests' for url 'http://a/1': too many requests", ""),
        ("429 Client Error: Too Many Requests for url: http://a/1", ""),
        ("Client error '429 Too Many Requests' for url 'http://a/1': slow down", ": slow down"),
    ],
)
def test_an_http_clients_wrapping_is_left_out_of_the_title(message, title):
    assert titles(message, type="HTTPStatusError") == [f"429 Too Many Requests{title}"]
