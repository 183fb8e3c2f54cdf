import json
from urllib.parse import quote

import pytest
from pydantic_core import to_jsonable_python as as_sent

from backtrail import Engine
from backtrail.engine.debugging.debugger import Debugger
from support.consoles import serving
from support.nats import wait_until


def frames(lines):
    position = None
    for line in lines:
        if line.startswith("id: "):
            position = int(line[4:])
        elif line.startswith("data: "):
            yield position, json.loads(line[6:])


def test_submit_follow_and_approve(console):
    console.start("support", "18", "api-1")
    seen = []
    with console.stream("GET", "/api/runs/api-1/stream") as stream:
        for position, event in frames(stream.iter_lines()):
            seen.append((position, event))
            if event["type"] == "run.suspended":
                console.post("/api/runs/api-1/approve", json={"call_id": "c2-1"}).raise_for_status()
    assert seen == list(enumerate(console.read("/api/runs/api-1/events"), 1))
    assert console.paid("api-1") == [400]

    resumed = console.get("/api/runs/api-1/stream", headers={"last-event-id": "5"})
    assert list(frames(resumed.iter_lines())) == seen[5:]
    assert console.get(f"/api/runs/api-1/stream?after={len(seen)}").status_code == 204
    conflicting = console.post("/api/runs/api-1/reject", json={"call_id": "c2-1"})
    assert conflicting.status_code == 400
    assert "final" in conflicting.json()["message"]


def test_a_sub_agents_decision_is_listed_once(console):
    console.run("clerk", [["delegate", {"task": "18"}]], "api-parent")
    [item] = [each for each in console.read("/api/inbox") if "api-parent" in each["run_id"]]
    assert (item["run_id"], item["args"]) == ("api-parent/c1-1", {"order": "18", "amount": 400})
    assert console.read("/api/status")["inbox"] == len(console.read("/api/inbox"))
    assert "A sub-agent waits" in console.get("/runs/api-parent").text
    console.post("/api/runs/api-parent%2Fc1-1/approve", json={"call_id": item["call_id"]})
    assert console.until("api-parent", "completed")["output"] == "Refunded."


@pytest.mark.parametrize("run_id", ["a/events", "50%25 ?#&", "订单\n7", "..", "", "=x"])
def test_any_text_is_an_id(console, run_id):
    console.start("support", "17", run_id)
    segment = f"={run_id}" if run_id in ("..", "") else quote(run_id, safe="")
    assert console.read(f"/api/runs/{segment}")["id"] == run_id
    assert console.get(f"/runs/{segment}").status_code == 200
    assert f'href="/runs/{segment}"' in console.get("/").text


def test_searching_and_filtering(console):
    console.run("support", "Gone-4711", "find-1")
    console.run("clerk", [["echo", {"value": "gone-4711"}]], "find-2")

    def ids(**query):
        return [run["id"] for run in console.read("/api/runs", search="GONE-4711", **query)]

    assert ids() == ids(status="") == ["find-2", "find-1"]
    assert ids(status="failed") == ids(agent="support") == ids(version="1.4") == ["find-1"]
    assert ids(limit=1, offset=1) == ["find-1"]
    assert ids(until="2001-01-01") == []


def test_debugging(console):
    console.run("support", "17", "api-2")
    assert len(console.read("/api/runs/api-2/at/2")["prompt"]["messages"]) == 3
    assert console.post("/api/runs/api-2/replay").json()["status"] == "same"
    fork = console.post("/api/runs/api-2/fork", json={"at": 2, "id": "api-3"})
    assert (fork.status_code, fork.json()["status"]) == (201, "completed")
    assert console.paid("api-3") == []
    assert console.read("/api/diff", a="api-2", b="api-3")["same"]
    again = console.post("/api/runs/api-2/fork?wait=false", json={"at": 2, "id": "api-3"})
    assert again.status_code == 409


def test_merging_and_splitting_modes(console):
    for message in ("the parcel is frozen", "customs wants more paperwork"):
        console.run("clerk", [["complain", {"message": message}]], f"merge {message}")
    one, other = (run["mode_id"] for run in console.read("/api/runs", search="merge "))
    assert console.post(f"/api/modes/{one}/merge", json={"ids": [other]}).json()["failed_runs"] == 2
    assert console.post(f"/api/modes/{one}/split", json={"ids": [other]}).json()["id"] == other


@pytest.mark.parametrize(
    ("path", "body", "status", "said"),
    [
        ("/api/runs/nowhere", None, 404, "no run 'nowhere'"),
        ("/api/runs/nowhere/stream", None, 404, "no run"),
        ("/api/modes/FM-00000000", None, 404, "FM-00000000"),
        ("/api/report?week=soon", None, 400, "ISO week"),
        ("/api/report?since=soon", None, 400, "Expected `since` as a date"),
        ("/api/runs?limit=0", None, 422, "limit"),
        ("/api/runs", {"agent": "nobody"}, 400, "no agent 'nobody'"),
        ("/api/runs", {"agent": "support", "inptu": "17"}, 422, "inptu"),
        ("/api/runs/x/resolve", {"call_id": "c1-1", "happened": "no"}, 422, "happened"),
        ("/api/sql", {"query": "DROP VIEW runs"}, 400, "one SELECT"),
        ("/api/sql", {"query": "FROM read_text('home/console.token')"}, 400, "no file"),
    ],
)
def test_refusals_say_why(console, path, body, status, said):
    response = console.post(path, json=body) if body else console.get(path)
    assert response.status_code == status
    assert said in response.json()["message"]


def test_the_api_is_described(console):
    document = console.read("/api/openapi.json")
    assert "post" in document["paths"]["/api/runs/{run}/approve"]
    refused = document["paths"]["/api/runs/{run}"]["get"]["responses"]["4XX"]["content"]
    schema = refused["application/json"]["schema"]["$ref"].rpartition("/")[2]
    fields = document["components"]["schemas"][schema]["required"]
    assert fields == list(console.get("/api/runs/nowhere").json())
    assert "/api/runs/{run}/approve" in console.get("/reference").text


async def test_every_reply_has_a_schema_and_a_run_loses_no_field(console):
    paths = console.read("/api/openapi.json")["paths"]
    for path, methods in paths.items():
        for operation in methods.values():
            reply = next(each for code, each in operation["responses"].items() if code < "3")
            content = reply.get("content", {}).get("application/json")
            assert not (path.startswith("/api") and content) or {"$ref", "items"} & {
                *content["schema"]
            }

    console.run("support", "17", "typed")
    console.post(
        "/api/runs/typed/fork", json={"at": 1, "id": "typed-2", "args": {"lookup": {"order": "18"}}}
    )
    async with Engine(home=console.folder / "home") as engine:
        for run_id in ("typed", "typed-2"):
            run = await engine.load(run_id)
            assert console.state(run_id) == as_sent(run.to_json() | {"outcome": run.outcome})
        moment = await Debugger(engine).at("typed", 2)
        assert console.read("/api/runs/typed/at/2") == as_sent(moment.to_json())


def test_an_id_is_not_taken_for_another_task(console):
    for _ in range(2):
        console.start("support", "17", "taken")
    for other in ({"agent": "support", "input": "18"}, {"agent": "clerk", "input": "17"}):
        assert console.post("/api/runs", json=other | {"id": "taken"}).status_code == 409


def test_json_is_taken_as_curl_and_editors_send_it(console):
    form = {"content-type": "application/x-www-form-urlencoded"}
    body = '{"query": "SELECT 1 AS n"}'.encode("utf-8-sig")
    assert console.post("/api/sql", content=body, headers=form).json() == [{"n": 1}]


def test_the_inbox_links_to_its_next_page(console):
    for number in range(2):
        console.run("support", "18", f"paged-{number}")
    page, seen = console.get("/api/inbox?limit=1"), []
    while "next" in page.links:
        seen += page.json()
        page = console.get(page.links["next"]["url"])
    assert seen
    assert seen + page.json() == console.read("/api/inbox")


@pytest.mark.sweep
def test_an_empty_home_without_an_app_and_a_restart(home, tmp_path):
    times = {"startTimeUnixNano": 1798000000 * 10**9, "endTimeUnixNano": 1798000001 * 10**9}
    span = {"traceId": "ab", "spanId": "1", "name": "x", "attributes": {"gen_ai.tool.name": "x"}}
    with serving(tmp_path) as first:
        for path in ("/", "/inbox", "/report", "/modes", "/sql", "/compare", "/report.md"):
            assert first.get(path).status_code == 200, path
        assert "serve APP" in first.post("/api/runs", json={}).json()["message"]
        first.post("/v1/traces", json=span | times).raise_for_status()
    assert first.process.returncode == -9
    assert (home / "console.token").stat().st_mode & 0o077 == 0

    with serving(tmp_path) as second:
        assert second.token == first.token
        assert len(second.until("ab", "unknown")["steps"]) == 1
        assert "serve APP" in second.get("/runs/ab?tab=fork").text
        second.process.terminate()
        wait_until(lambda: second.process.poll() == 0, "a clean exit", timeout=30)
