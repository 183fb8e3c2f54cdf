import gzip

import httpx
import pytest

from backtrail.observability.console.api.body_limits import MAX_BODY, MAX_TRACES_BODY

JSON = {"content-type": "application/json"}


@pytest.fixture
def stranger(console):
    with httpx.Client(base_url=console.address, trust_env=False) as client:
        yield client


def test_every_route_needs_the_token(console, stranger):
    assert console.address.startswith("http://127.0.0.1:")
    api = console.read("/api/openapi.json")["paths"]
    routes = [(method, path) for path, methods in api.items() for method in methods]
    pages = "/", "/runs/x", "/inbox", "/report.csv", "/sql", "/api/openapi.json", "/?token=wrong"
    for method, path in (*routes, *(("get", page) for page in pages)):
        for headers in ({}, {"authorization": "Bearer wrong"}):
            assert stranger.request(method, path, headers=headers).status_code == 401, path
    assert stranger.get("/healthz").status_code == 200


def test_the_link_swaps_the_token_for_a_cookie(console, stranger):
    response = stranger.get(console.link)
    assert response.headers["location"] == "/"
    assert "HttpOnly" in response.headers["set-cookie"]
    assert console.token not in response.headers["set-cookie"]
    assert (
        "default-src 'none'"
        in stranger.get("/").raise_for_status().headers["content-security-policy"]
    )
    doubled = stranger.get(f"{console.address}//shop.invalid/?token={console.token}")
    assert doubled.headers["location"] == "/shop.invalid/"

    origins = {console.address: 404, "http://127.0.0.1:1": 403, "null": 403, None: 401}
    for origin, status in origins.items():
        headers = {"origin": origin} if origin else {}
        assert stranger.post("/api/runs/none/cancel", headers=headers).status_code == status


def test_only_its_own_names_are_answered(console):
    hosts = {"localhost:80": 200, "[::1]:80": 200, "shop.invalid": 403, "127.0.0.1.invalid": 403}
    for host, status in hosts.items():
        assert console.get("/healthz", headers={"host": host}).status_code == status


@pytest.mark.parametrize(
    ("path", "body", "encoding", "status"),
    [
        ("/api/runs", lambda: b" " * (MAX_BODY + 1), "identity", 413),
        ("/api/runs", lambda: iter([b" " * MAX_BODY, b" "]), "identity", 413),
        ("/api/runs", lambda: b'{"input":%b}' % (b"[" * 150 + b"]" * 150), "identity", 400),
        ("/api/runs", lambda: b"[" * 100_000, "identity", 400),
        ("/v1/traces", lambda: b"[" * 100_000, "identity", 400),
        ("/v1/traces", lambda: gzip.compress(b" " * (MAX_TRACES_BODY + 1), 1), "gzip", 413),
        ("/v1/traces", lambda: gzip.compress(b"{}")[:-3], "gzip", 400),
        ("/v1/traces", lambda: b"{}", "zstd", 415),
        ("/v1/traces", lambda: gzip.compress(b"{}"), "gzip", 200),
    ],
)
def test_limits(console, path, body, encoding, status):
    response = console.post(path, content=body(), headers=JSON | {"content-encoding": encoding})
    assert response.status_code == status


def test_a_busy_port_is_explained(console, cli):
    result = cli("serve", "--port", console.address.rpartition(":")[2])
    assert result.returncode == 1
    assert "--port" in result.stderr
