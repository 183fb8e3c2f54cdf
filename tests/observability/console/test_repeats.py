"""A client sends a request again, as it does after a timeout."""

from support.nats import wait_until


def test_a_used_id_takes_only_the_same_task(console):
    console.run("support", "17", "repeat-1")
    first = {"agent": "support", "input": "17", "id": "repeat-1"}
    changes = {}, {"input": None}, {"input": "18"}, {"agent": "clerk"}, {"continues": "repeat-1"}
    replies = [console.post("/api/runs", json=first | change) for change in changes]
    assert [reply.status_code for reply in replies] == [202, 202, 409, 409, 409]


def test_did_not_happen_cannot_settle_a_later_attempt(console):
    def doubted(attempt):
        def waits():
            return [wait["attempt"] for wait in console.state("repeat-2")["waiting"]]

        return wait_until(lambda: waits() == [attempt], f"attempt {attempt} to be in doubt")

    def resolve(**fields):
        body = {"call_id": "c1-1", "happened": False} | fields
        return console.post("/api/runs/repeat-2/resolve", json=body)

    console.run("clerk", [["wire", {"amount": 5}]], "repeat-2")
    resolve().raise_for_status()
    doubted(2)
    assert '"attempt": 2' in resolve().json()["message"]
    resolve(attempt=2).raise_for_status()
    doubted(3)
    resolve(happened=True).raise_for_status()


def test_a_message_with_a_key_arrives_once(console):
    console.run("support", "18", "repeat-3")
    for _ in range(2):
        console.post("/api/runs/repeat-3/send", json={"text": "Hi", "key": "k"}).raise_for_status()
    console.post("/api/runs/repeat-3/cancel").raise_for_status()
    events = console.read("/api/runs/repeat-3/events")
    assert [event["text"] for event in events if event["type"] == "message"] == ["Hi"]
