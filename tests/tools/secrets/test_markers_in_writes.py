"""No write or undo sends a marker outside."""

from urllib.parse import quote

import pytest

from backtrail import (
    Agent,
    Call,
    Debugger,
    Reply,
    Step,
    ToolError,
    Workflow,
    ref,
    register_secret,
    tool,
)
from backtrail.tools.secrets import masking
from support.agents import reasons, results, scripted

TOKEN = "eyJhbGciOiJIUzI1.eyJzdWIiOiIxMjM0.Zq8Lm3Vx7Rt2Kd9Wb4Hn"
PASSWORD = "c0rrect@horse"


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send(sent):
    def send(body: object) -> str:
        sent.append(body)
        return "sent"

    return send


def error_of(run):
    return run.steps[-1].observations[0].error.message


def then_gives_up(*calls, tools):
    def model(run):
        if len(run.steps) < len(calls):
            return Reply(calls=[calls[len(run.steps)]])
        return Reply(gave_up=True)

    return Agent("quitter", model, tools=tools)


@pytest.mark.parametrize(
    ("line", "declared", "fix"),
    [
        ("url=postgres://app:Zq8Lm3Vx7@db", ["DB_PASSWORD"], "register_secret(NAME, value)"),
        (f"password={PASSWORD}", [], 'secrets=["DB_PASSWORD"]'),
        (f"password={quote(PASSWORD)}", ["DB_PASSWORD"], "encoded form"),
        (f"password={PASSWORD}", ["DB_PASSWORD"], None),
    ],
)
async def test_a_config_file_is_written_back_whole_or_not_at_all(
    memory, tmp_path, monkeypatch, line, declared, fix
):
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    masking.refresh()
    (config := tmp_path / "app.ini").write_text(f"{line}\ndebug=1")

    @tool(effect="read")
    def read() -> str:
        return config.read_text()

    @tool(secrets=declared)
    def write(text: str) -> None:
        config.write_text(text)

    def model(run):
        if len(run.steps) == 1:
            text = results(run)[0].replace("debug=1", "debug=0")
            return Reply(calls=[Call("write", {"text": text})])
        return Reply(answer="done") if run.steps else Reply(calls=[Call("read")])

    run = await memory.run(Agent("editor", model, tools=[read, write]))
    assert config.read_text() == f"{line}\ndebug={1 if fix else 0}"
    assert not fix or fix in error_of(run)


@pytest.mark.parametrize("effect", ["write", "idempotent"])
@pytest.mark.parametrize(
    "body",
    [
        {"[masked:api_key]": 1},
        [{"a": ["see [masked:credential]."]}],
        "[secret:never-registered]",
        "[secret:declared-but-unset]",
        f"[secret:declared-but-unset:{'0' * 32}]",
        quote("https://example.test/?t=[masked:token]"),
        "&#91;masked:private_key&#93;",
    ],
)
async def test_a_marker_is_found_anywhere_in_the_arguments(memory, send, sent, body, effect):
    tools = [tool(send, effect=effect, secrets=["declared-but-unset"])]
    run = await memory.run(scripted(Call("send", {"body": body}), tools=tools))
    assert (sent, results(run)) == ([], ["InvalidArguments"])


async def test_other_brackets_and_reads_pass(memory, send, sent):
    calls = Call("send", {"body": "[masked:ball] [secret]"}), Call("find", {"body": "[secret:a]"})
    await memory.run(scripted(*calls, tools=[tool(send), tool(send, name="find", effect="read")]))
    assert sent == ["[masked:ball] [secret]", "[secret:a]"]


async def test_a_workflow_mails_no_masked_link_nor_does_its_redrive(memory, send, sent):
    def link() -> str:
        return f"https://example.test/reset?t={TOKEN}"

    steps = [Step("link", link), Step("mail", tool(send), {"body": ref("link")})]
    agent = Workflow("reset", steps).agent()
    run = await memory.run(agent)
    assert (run.status, "[masked:token]" in run.error.message) == ("failed", True)
    debugger = Debugger(memory)
    [again] = await debugger.redrive(agent, await debugger.plan_redrive(agent, runs=[run.id]))
    assert (again.status, sent) == ("failed", [])


async def test_a_sub_agent_is_handed_a_marker_but_cannot_send_it(memory, send, sent):
    reference = register_secret("crm", PASSWORD)
    tools = [tool(send), tool(send, name="log_in", secrets=["crm"])]

    def model(run):
        if len(run.steps) < 2:
            return Reply(calls=[Call(tools[len(run.steps)].name, {"body": run.input})])
        return Reply(answer=results(run))

    helper = Agent("helper", model, tools=tools).as_tool()
    run = await memory.run(scripted(Call("helper", {"task": reference}), tools=[helper]))
    assert (results(run), sent) == ([["InvalidArguments", "sent"]], [PASSWORD])


async def test_a_fallback_must_declare_the_secret_too(memory, send, sent):
    @tool(secrets=["crm"], fallback=[tool(send)])
    def first(body: object) -> str:
        raise ToolError("down", kind="unavailable", happened=False)

    call = Call("first", {"body": register_secret("crm", PASSWORD)})
    run = await memory.run(scripted(call, tools=[first]))
    assert (sent, results(run)) == ([], ["InvalidArguments"])


async def test_an_undo_that_would_revoke_a_marker_waits_for_a_person(memory, sent):
    @tool(undo=lambda result: sent.append(result))
    def grant() -> str:
        return TOKEN

    agent = then_gives_up(Call("grant"), tools=[grant])
    run = await memory.run(agent)
    assert (sent, reasons(run)) == ([], ["in_doubt"])
    assert "ctx.keep_secret" in run.waiting[0].detail
    await memory.resolve(run, "undo-c1-1", happened=True)
    assert ((await memory.run(agent, id=run.id)).status, sent) == ("failed", [])


async def test_an_undo_that_does_not_take_the_masked_result_goes_ahead(memory, sent):
    @tool(undo=lambda user: sent.append(user))
    def grant(user: str) -> str:
        return TOKEN

    run = await memory.run(then_gives_up(Call("grant", {"user": "ann"}), tools=[grant]))
    assert (run.status, sent) == ("failed", ["ann"])
