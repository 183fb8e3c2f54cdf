"""Who may do what."""

import asyncio
import json
import re
from contextlib import contextmanager

import httpx
import pytest
from fastapi.routing import iter_route_contexts

from backtrail import Engine
from backtrail.engine.runtime.backend import Backend
from backtrail.errors import InvalidInput
from backtrail.observability.console.app import create_app
from backtrail.observability.console.services import ConsoleServices
from backtrail.observability.console.tokens import TokenStore

DECISIONS = "approve|reject|resolve|send|pause|resume|cancel|verdict"


@contextmanager
def client(console, token=None, source="127.0.0.1", **headers):
    headers |= {"authorization": f"Bearer {token}"} if token else {}
    transport = httpx.HTTPTransport(local_address=source)
    with httpx.Client(
        base_url=console.address, headers=headers, transport=transport, timeout=60
    ) as made:
        yield made


@pytest.fixture(scope="module")
def routes(console):
    """Every route of the app itself, so that a new one is tried with no change here."""

    async def build():
        async with Engine(home=console.folder / "home", backend=Backend()) as engine:
            return create_app(ConsoleServices(engine), console.token)

    app = asyncio.run(build())
    found = [
        (method, route.path)
        for route in iter_route_contexts(app.routes)
        for method in (route.methods or set()) - {"HEAD"}
    ]
    assert {("GET", "/evals/cases"), ("POST", "/v1/logs"), ("GET", "/healthz")} < set(found)
    return found


def roles_of(method, path):
    if path == "/healthz":
        return {"ingest", "viewer", "approver", "admin"}
    if path.startswith("/v1/"):
        return {"ingest", "admin"}
    if method == "GET" or path == "/api/sql":
        return {"viewer", "approver", "admin"}
    if re.fullmatch(rf"/api/runs/{{run}}/({DECISIONS})|/api/modes/.*", path):
        return {"approver", "admin"}
    return {"admin"}


@pytest.mark.parametrize("role", ["ingest", "viewer", "approver", "admin"])
def test_every_route_with_every_role(console, routes, role):
    with client(console, console.add_token(f"any {role}", role)) as caller:
        for method, path in routes:
            address = path.format(run="none", mode="none", step=1, format="md")
            # A bad parameter is refused after the role is checked, and spares the real work.
            status = caller.request(method, address, params={"limit": 0, "all": "?"}).status_code
            assert status < 500, path
            assert (status != 403) == (role in roles_of(method, path)), (method, path, status)


def test_the_exporters_token_only_sends_traces(console):
    console.run("support", "18", "not-by-exporter")
    with client(console, console.ingest_token) as exporter:
        assert exporter.post("/v1/traces", json={}).status_code == 200
        approval = exporter.post("/api/runs/not-by-exporter/approve", json={"call_id": "c2-1"})
        assert approval.status_code == exporter.get("/api/openapi.json").status_code == 403
        assert exporter.get("/", params={"token": console.ingest_token}).status_code == 401


def test_a_tenants_token_reaches_nothing_of_another(console, routes):
    console.run("support", "18", "acme-1", tenant="acme")
    console.run("support", "18", "zeta-hidden", tenant="zeta")
    mode = console.failing("zeta-hidden", "zeta-2", tenant="zeta")
    before = console.state("zeta-hidden")
    query = {"a": "acme-1", "b": "zeta-hidden", "all": 1, "q": "FROM runs"}
    with client(console, console.add_token("acme admin", "admin", "acme")) as acme:
        for method, path in routes:
            address = path.format(run="zeta-hidden", mode=mode, step=1, format="md")
            body = {"call_id": "c2-1"} if method == "POST" else None
            for more in ({}, {"tenant": "zeta"}):
                reply = acme.request(method, address, params=query | more, json=body)
                if "{run}" in path or "{mode}" in path or path in ("/compare", "/api/diff"):
                    assert reply.status_code in (403, 404), path
                else:
                    assert "zeta-" not in reply.text, path
        assert [each["run_id"] for each in acme.get("/api/inbox").json()] == ["acme-1"]
        assert acme.get("/api/status").json()["inbox"] == 1
        assert "acme-1" in acme.get("/").text
        assert "zeta" not in acme.get("/").text + acme.get("/compare?a=acme-1").text
        start = {"agent": "support", "input": "17"}
        refused = (
            {"tenant": "zeta"},
            {"continues": "zeta-2"},
            {"id": "zeta-hidden"},
            {"id": "zeta-2/c9-1"},
        )
        statuses = [acme.post("/api/runs", json=start | each).status_code for each in refused]
        assert statuses == [403, 404, 409, 403]
        assert acme.post("/api/runs", json=start).json()["tenant"] == "acme"
        joining = {"passed": False, "mode": mode}
        assert acme.post("/api/runs/acme-1/verdict", json=joining).status_code == 403
        for fork_id in ("zeta-2/c9-1", "acme-1.fork-1/c1-1"):
            fork = {"at": 1, "id": fork_id}
            assert acme.post("/api/runs/acme-1/fork", json=fork).status_code == 403
        acme.post("/api/runs/acme-1/approve", json={"call_id": "c2-1"}).raise_for_status()
    assert console.state("zeta-hidden") == before


def test_a_decision_bears_the_name_of_its_token(console, team):
    cases = {
        "bo": (team["bo"], "eve"),
        "eve": (console.token, "eve"),
        "owner": (console.token, " "),
    }
    for name, (token, claimed) in cases.items():
        console.run("support", "18", f"signed-{name}")
        with client(console, token) as caller:
            body = {"call_id": "c2-1", "by": claimed}
            run = caller.post(f"/api/runs/signed-{name}/reject", json=body).json()
        assert run["decisions"][0]["by"] == name


def test_a_token_is_stored_hashed_and_revoked_at_once(console, cli):
    def token(*arguments):
        home = {"BACKTRAIL_HOME": str(console.folder / "home")}
        return json.loads(cli("token", *arguments, "--json", env=home).stdout)

    made = token("add", "cy", "--role", "viewer")["token"]
    stored = console.folder / "home" / "tokens.json"
    assert made not in stored.read_text()
    assert stored.stat().st_mode & 0o077 == 0
    assert "cy" in [each["name"] for each in token("list")]
    console.run("support", "18", "watched")
    with client(console, made) as program, client(console) as person:
        person.get("/", params={"token": made})
        assert person.get("/api/status").status_code == 200
        with program.stream("GET", "/api/runs/watched/stream") as stream:
            token("revoke", "cy")
            console.post("/api/runs/watched/approve", json={"call_id": "c2-1"})
            assert b"approved" not in stream.read()
        assert "revoked" in program.get("/api/status").json()["message"]
        assert person.get("/api/status").status_code == 401


@pytest.mark.parametrize(
    "token",
    [
        ("", "viewer"),
        ("a\nb", "viewer"),
        ("Owner", "admin"),
        ("ANA", "viewer"),
        ("x", "viewer", ""),
        ("x", "ingest", "acme"),
    ],
)
def test_a_bad_token_is_refused(tmp_path, token):
    store = TokenStore(tmp_path)
    store.add("ana", "admin")
    with pytest.raises(InvalidInput):
        store.add(*token)
    assert len(store.all()) == 1


def test_a_user_is_taken_only_from_the_trusted_proxy(console):
    console.add_token("di@example.com", "approver")
    console.run("support", "18", "proxied")
    user = {"x-forwarded-email": "Di@example.com", "x-forwarded-for": "127.0.0.2"}
    with client(console, **user) as direct, client(console, source="127.0.0.2", **user) as proxy:
        assert direct.get("/api/status").status_code == 401
        assert proxy.get("/", headers={"x-forwarded-email": "ed@example.com"}).status_code == 403
        reject, body = "/api/runs/proxied/reject", {"call_id": "c2-1"}
        assert proxy.post(reject, json=body).status_code == 401  # it shows no origin
        run = proxy.post(reject, json=body, headers={"origin": console.address}).json()
    assert run["decisions"][0]["by"] == "di@example.com"
