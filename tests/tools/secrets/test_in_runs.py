import pytest

from backtrail import Agent, Call, Reply, register_secret, tool
from backtrail.tools.secrets import masking
from support.agents import results, scripted

SECRET = "hunter2-correct-horse"
REFERENCE = "[secret:SHOP_PASSWORD]"


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(masking, "_registry", masking._Registry())
    register_secret("SHOP_PASSWORD", SECRET)


async def test_a_secret_is_nowhere_in_the_home(engine, home, cli):
    @tool(effect="read", cache=60)
    def leaky(size: int) -> dict:
        return {SECRET: "x" * size + SECRET}

    @tool(effect="read")
    def broken() -> int:
        raise ValueError(f"cannot log in with {SECRET!r}")

    @tool(effect="read")
    def invalid() -> int:
        return "x" * 20 + SECRET + "x" * 100

    def model(run):
        calls = [
            Call("leaky", {"size": 1}),
            Call("leaky", {"size": 2**21}),
            Call("broken"),
            Call("invalid"),
        ]
        return Reply(
            thought=f"I know {SECRET}",
            calls=[] if run.steps else calls,
            answer=SECRET,
            gave_up=bool(run.steps),
        )

    agent = Agent("leaky", model, instructions=f"Use {SECRET}.", tools=[leaky, broken, invalid])
    run = await engine.run(agent, f"My password is {SECRET}", metadata={"note": SECRET})
    await engine.verdict(run, False, reason=SECRET)
    assert cli("report", "--all", "-o", home / "report.html").returncode == 0
    tables = cli("sql", "SELECT * FROM events", "--json").stdout

    assert (run.output, results(run)[0]) == (REFERENCE, {REFERENCE: f"x{REFERENCE}"})
    assert REFERENCE in tables
    assert "hunter2" not in tables + repr(run)
    assert [
        path for path in home.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()
    ] == []


@pytest.mark.parametrize(
    ("given", "declared", "received", "outcome"),
    [
        (REFERENCE, ["SHOP_PASSWORD"], [SECRET], None),
        (SECRET, ["SHOP_PASSWORD"], [SECRET], None),
        (REFERENCE, [], [], "InvalidArguments"),
        (SECRET, [], [], "SecretInArguments"),
    ],
)
async def test_only_a_tool_that_declares_a_secret_gets_it(
    timeless, given, declared, received, outcome
):
    got = []

    @tool(secrets=declared)
    def log_in(password: str) -> None:
        got.append(password)

    run = await timeless.run(scripted(Call("log_in", {"password": given}), tools=[log_in]))
    assert (got, results(run)) == (received, [outcome])
