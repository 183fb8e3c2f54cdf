import json
from functools import partial

import pytest

from backtrail import register_secret
from backtrail.engine.nats.consumers import consumer_info
from backtrail.engine.retention.retention import Retention
from backtrail.engine.runtime.cursors import Cursor
from backtrail.errors import InvalidInput, ServerError
from backtrail.events import Journal
from backtrail.observability.feed import mailbox, service
from backtrail.observability.feed.service import Feed
from backtrail.observability.feed.subjects import covers
from backtrail.observability.feed.triggers import Trigger
from support.agents import scripted
from support.feed import files_holding
from support.names import NAMES
from support.waiting import eventually

clerk, auditor = scripted(name="clerk"), scripted(name="auditor")
with_stream = partial(Trigger, create_stream=True)


def serving(engine, *triggers):
    return Feed(engine, triggers, events=False, commands=False)


async def publish(engine, subject, *bodies, headers=None):
    for body in bodies:
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        await engine.log.requester.client.jetstream().publish(subject, body, headers=headers)


async def first_events(engine, run_id):
    return (await engine.log.read(Journal(run_id))).events


async def runs_once_done(engine, *triggers):
    requester, ids = engine.log.requester, {}

    async def is_done():
        for trigger in triggers:
            [stream] = (await requester.api("STREAM.NAMES", {"subject": trigger.subject}))[
                "streams"
            ]
            info = await requester.api(f"CONSUMER.INFO.{stream}.{trigger.consumer(NAMES)}")
            if info["num_pending"] or info["num_ack_pending"]:
                return False
        return True

    async def collect(batch):
        commits = (entry.commit() for entry in batch)
        ids.update({commit.name: None for commit in commits if commit.space == "run"})

    await eventually(is_done)
    async with Cursor(engine.backend, "test") as cursor:
        await cursor.reset()
        await cursor.catch_up(collect)
    runs = [await engine.load(run_id) for run_id in ids]
    return sorted(runs, key=lambda run: (run.metadata["trigger"]["sequence"], run.agent))


async def test_one_run_for_each_message_across_processes_and_redeliveries(engine, monkeypatch):
    finish = mailbox.finish

    async def lose_two_acknowledgements(message):
        await (message.nak() if message.metadata.num_delivered < 3 else finish(message))

    monkeypatch.setattr(mailbox, "finish", lose_two_acknowledgements)
    trigger = with_stream("orders.*", clerk)
    async with serving(engine, trigger), serving(engine, trigger):
        await publish(engine, "orders.new", *({"n": n // 2} for n in range(20)))
        runs = await runs_once_done(engine, trigger)
    assert [(run.input, run.events) for run in runs] == [({"n": n // 2}, 1) for n in range(20)]
    assert runs[0].metadata["trigger"]["subject"] == "orders.new"


async def test_messages_wait_for_every_trigger_and_are_then_overwritten(engine, home):
    secret = "heron-quartz-9920-meadow"
    register_secret("TRIGGER_KEY", secret)
    narrow, wide = with_stream("orders.new", clerk), with_stream("orders.>", auditor)
    async with serving(engine, narrow, wide):
        pass
    await publish(engine, "orders.new", {"key": secret})
    await publish(engine, "orders.old.paid", b"other")
    async with serving(engine, wide):
        await runs_once_done(engine, wide)
    async with serving(engine, narrow):
        runs = await runs_once_done(engine, narrow)
    assert [run.agent for run in runs] == ["auditor", "clerk", "auditor"]
    assert files_holding(home, secret) == []


@pytest.mark.parametrize(
    ("retention", "backlog", "inputs"),
    [
        ("limits", False, ["new"]),
        ("limits", True, ["old", "new"]),
        ("workqueue", False, ["old", "new"]),
    ],
)
async def test_a_users_stream_is_read_and_left_as_it_is(engine, retention, backlog, inputs):
    requester, config = (
        engine.log.requester,
        {"name": "SHOP", "subjects": ["shop.>"], "retention": retention},
    )
    before = await requester.api("STREAM.CREATE.SHOP", config)
    await publish(engine, "shop.returns", b"old")
    trigger = Trigger("shop.returns", clerk, backlog=backlog)
    async with serving(engine, trigger):
        await publish(engine, "shop.sales", b"not ours")
        await publish(engine, "shop.returns", b"new")
        assert [run.input for run in await runs_once_done(engine, trigger)] == inputs
    after = await requester.api("STREAM.INFO.SHOP")
    assert after["config"] == before["config"]
    assert after["state"]["messages"] == (3 if retention == "limits" else 1)


async def test_a_stream_that_is_made_again_starts_new_runs(engine):
    trigger = with_stream("orders", clerk)
    for _ in range(2):
        async with serving(engine, trigger):
            await publish(engine, "orders", b"first")
            runs = await runs_once_done(engine, trigger)
        await engine.log.requester.api(f"STREAM.DELETE.{runs[0].metadata['trigger']['stream']}")
    assert [run.metadata["trigger"]["sequence"] for run in runs] == [1, 1]


async def test_a_trigger_outlives_its_stream(engine, monkeypatch):
    monkeypatch.setattr(service, "_TIDY_EVERY", 0.02)
    requester, trigger = engine.log.requester, with_stream("orders", clerk)

    async def streams():
        return (await requester.api("STREAM.NAMES", {"subject": "orders"}))["streams"]

    async with serving(engine, trigger):
        [name] = await streams()
        await requester.api(f"STREAM.DELETE.{name}")
        await eventually(streams)
        await eventually(lambda: consumer_info(requester, name, trigger.consumer(NAMES)))
        await publish(engine, "orders", b"after")
        assert [run.input for run in await runs_once_done(engine, trigger)] == ["after"]


async def test_a_mirror_is_read_by_its_name(engine):
    requester = engine.log.requester
    await requester.api("STREAM.CREATE.SHOP", {"name": "SHOP", "subjects": ["shop.>"]})
    await requester.api("STREAM.CREATE.COPY", {"name": "COPY", "mirror": {"name": "SHOP"}})
    async with serving(engine, Trigger("shop.returns", clerk, id=str, stream="COPY")):
        await publish(engine, "shop.returns", b"r")
        [start] = await eventually(lambda: first_events(engine, "r"))
    assert start.metadata["trigger"]["stream"] == "COPY"


async def test_bodies_and_poison(engine):
    good = {
        b"17": "17",
        b"": "",
        b"[urgent] Call me": "[urgent] Call me",
        b'\xef\xbb\xbf {"a": [1]}\r\n': {"a": [1]},
        b"[1]": [1],
        b"x" * (2**20 - 100): "x" * (2**20 - 100),
    }
    poison = [b'{"cut": ', b"caf\xe9", b"[" * 150 + b"]" * 150, b'{"a":' * 100_000]
    trigger = with_stream("in", clerk)
    async with serving(engine, trigger):
        await publish(engine, "in", *poison, *good)
        runs = await runs_once_done(engine, trigger)
    failed, started = runs[: len(poison)], runs[len(poison) :]
    assert [(run.status, run.error.type) for run in failed] == [("failed", "BadMessage")] * 4
    assert [run.input for run in failed[:2]] == ['{"cut": ', "caf\\xe9"]
    assert [(run.status, run.input) for run in started] == [("running", v) for v in good.values()]


async def test_the_users_functions_choose_filter_and_may_fail(engine):
    trigger = with_stream(
        "in", clerk, when=lambda m: m["n"] > 0, id=lambda m: m["id"], input=lambda m: m["n"]
    )
    async with serving(engine, trigger):
        bodies = {"n": 0}, {"n": 1, "id": "a"}, {"n": 1, "id": "a"}, {"n": 2}, {"n": 3, "id": None}
        await publish(engine, "in", *bodies)
        chosen, no_id, bad_id = await runs_once_done(engine, trigger)
    assert (chosen.id, chosen.input) == ("a", 1)
    assert "KeyError: 'id'" in no_id.error.message
    assert "A run id must be" in bad_id.error.message


async def test_an_id_that_another_agent_has_taken_is_a_failure_not_a_silence(engine):
    triggers = [with_stream("in", agent, id=str) for agent in (clerk, auditor)]
    async with serving(engine, *triggers):
        await publish(engine, "in", b"same")
        runs = await runs_once_done(engine, *triggers)
    assert sorted(run.status for run in runs) == ["failed", "running"]


async def test_a_forgotten_run_is_not_started_again(engine):
    await engine.run(clerk, "x", id="gone")
    await Retention(engine).forget("gone")
    trigger = with_stream("in", clerk, id=str)
    async with serving(engine, trigger):
        await publish(engine, "in", b"gone", b"new")
        assert [run.id for run in await runs_once_done(engine, trigger)] == ["new"]


async def test_a_message_comes_again_if_the_log_refused_it(engine, monkeypatch):
    submit, failures = engine.submit, [ServerError("The disk is full.")]

    async def failing_once(*args, **options):
        if failures:
            raise failures.pop()
        return await submit(*args, **options)

    monkeypatch.setattr(engine, "submit", failing_once)
    monkeypatch.setattr(mailbox, "_LONGEST_RETRY", 0.01)
    trigger = with_stream("in", clerk)
    async with serving(engine, trigger):
        await publish(engine, "in", b"x")
        assert [run.status for run in await runs_once_done(engine, trigger)] == ["running"]
    assert not failures


async def test_a_service_keeps_its_replies_since_no_stream_is_made_unasked(engine):
    client = engine.log.requester.client

    async def quote(request):
        await request.respond(b"42")

    await client.subscribe("prices.quote", cb=quote)
    with pytest.raises(InvalidInput, match="create_stream=True"):
        async with serving(engine, Trigger("prices.quote", clerk)):
            pass
    assert not (await engine.log.requester.api("STREAM.NAMES", {"subject": "prices.quote"}))[
        "streams"
    ]
    assert (await client.request("prices.quote", b"", timeout=30)).data == b"42"


async def test_a_stream_that_was_asked_for_once_serves_other_triggers(engine):
    triggers = Trigger("in", auditor), with_stream("in", clerk)
    async with serving(engine, *triggers):
        await publish(engine, "in", b"x")
        assert [run.agent for run in await runs_once_done(engine, *triggers)] == [
            "auditor",
            "clerk",
        ]


async def test_a_subject_that_is_only_partly_kept_is_refused(engine):
    await engine.log.requester.api("STREAM.CREATE.a", {"name": "a", "subjects": ["s.a"]})
    with pytest.raises(InvalidInput, match="Only part of"):
        async with serving(engine, Trigger("s.*", clerk)):
            pass


async def test_messages_with_one_id_share_a_run_and_a_difference_is_told(engine, caplog):
    trigger = with_stream("in", clerk, id=lambda body: body["id"])
    async with serving(engine, trigger):
        for n in (1, 2):
            await publish(engine, "in", {"id": "a", "n": n})
            runs = await runs_once_done(engine, trigger)
    assert [run.input for run in runs] == [{"id": "a", "n": 1}]
    assert "run 'a' exists, with another input" in caplog.text


async def test_a_subject_in_two_streams_is_refused(engine):
    for name in "ab":
        await engine.log.requester.api(
            f"STREAM.CREATE.{name}", {"name": name, "subjects": [f"s.{name}"]}
        )
    with pytest.raises(InvalidInput, match="in a and b"):
        async with serving(engine, Trigger("s.*", clerk)):
            pass
    with pytest.raises(InvalidInput, match="Two triggers"):
        serving(engine, Trigger("s.a", clerk), Trigger("s.a", clerk, backlog=True))


@pytest.mark.parametrize(
    "subject",
    ["", "a b", "a..b", "a.>.b", "a*", "a\r\n", ">", "*.x", "$JS.>", "backtrail.log.>", 7],
)
def test_bad_subjects_are_refused(subject):
    with pytest.raises(InvalidInput, match="subject"):
        Trigger(subject, clerk)


def test_covers():
    assert all(covers("a.>", narrow) for narrow in ("a.b", "a.*", "a.b.>", "a.>"))
    assert not any(covers("a.*", other) for other in ("a", "a.>", "a.b.c", "b.b"))
    assert not covers("a.>", "a")
    assert not covers("a.b", "a.*")


async def test_two_tenants_messages_with_one_id_are_two_runs(engine):
    trigger = with_stream("orders", clerk, id=lambda body: body["id"])
    async with serving(engine, trigger):
        for tenant in ("acme", "b:c", "acme"):
            await publish(engine, "orders", {"id": "17"}, headers={"backtrail-tenant": tenant})
            await runs_once_done(engine, trigger)
        await publish(engine, "orders", {"id": "17"}, {"id": "acme:17"})
        *runs, taken = await runs_once_done(engine, trigger)
    expected = [("acme:17", "acme"), ("b%3Ac:17", "b:c"), ("17", None)]
    assert [(run.id, run.tenant) for run in runs] == expected
    assert (taken.error.type, taken.tenant) == ("BadMessage", None)


async def test_a_named_tenant_header_is_required_and_a_bad_message_keeps_its_tenant(engine):
    trigger = with_stream("orders", clerk, tenant_header="X-Org")
    async with serving(engine, trigger):
        await publish(engine, "orders", {}, b"{", headers={"X-Org": "acme"})
        await publish(engine, "orders", {})
        await publish(engine, "orders", {}, headers={"X-Org": "x" * 201})
        runs = await runs_once_done(engine, trigger)
    assert [(run.tenant, run.status) for run in runs] == [
        ("acme", "running"),
        ("acme", "failed"),
        (None, "failed"),
        (None, "failed"),
    ]
