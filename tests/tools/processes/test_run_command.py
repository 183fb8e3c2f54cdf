import asyncio
import json
import sys
from subprocess import PIPE, CalledProcessError, Popen, TimeoutExpired

import psutil
import pytest
from pydantic import BaseModel

from backtrail.errors import InvalidInput
from backtrail.tools.classify import classify
from backtrail.tools.context import ToolContext
from backtrail.tools.errors import ToolError
from backtrail.tools.invoke import invoke
from backtrail.tools.processes.command_tool import command_tool
from backtrail.tools.processes.run_command import run_command
from support.tool_processes import until_gone, written_pid

SHOW_ARGUMENTS = [sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]


async def call(tool, **arguments):
    return await tool.run(ToolContext(), tool.parse(arguments))


async def test_input_and_output():
    assert (await run_command(["cat"], stdin="é" * 200_000)).stdout == "é" * 200_000
    assert (await run_command(["true"], stdin="unread" * 200_000)).returncode == 0


async def test_output_is_capped():
    result = await run_command(["head", "-c", "5000000", "/dev/zero"], max_output=10)
    assert result.stdout == "\0" * 10 + "\n[cut: 5,000,000 bytes in all]"


async def test_a_failure_carries_its_code_and_complaint():
    with pytest.raises(CalledProcessError) as raised:
        await run_command(["sh", "-c", "echo no entry >&2; exit 77"])
    failure = classify(raised.value)
    assert failure[:4] == ("auth", "CalledProcessError", "sh exited with code 77: no entry", 77)
    with pytest.raises(ToolError, match="could not be started"):
        await run_command(["no-such-program"])


async def test_credentials_are_inherited_only_on_request(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hush")
    monkeypatch.setenv("DATABASE_URL", "postgres://app:hush9@db/x")
    monkeypatch.setenv("REGION", "north")
    seen = (await run_command(["env"], env={"GH_TOKEN": "given"})).stdout
    assert "hush" not in seen
    assert {"REGION=north", "GH_TOKEN=given"} <= set(seen.splitlines())


@pytest.mark.parametrize("ending", ["wait", "exit"])
async def test_the_whole_group_ends_with_the_call(tmp_path, ending):
    script = f"sleep 600 & echo $! > pid; {ending}"
    task = asyncio.create_task(run_command(["sh", "-c", script], cwd=tmp_path))
    grandchild = await written_pid(tmp_path / "pid")
    if ending == "wait":
        task.cancel()
    await asyncio.wait([task])
    await until_gone(grandchild)


async def test_the_whole_group_ends_with_a_killed_engine_though_a_fork_of_it_lives_on(tmp_path):
    code = (
        "import asyncio, os\n"
        "from backtrail.tools.processes.run_command import run_command\n"
        "asyncio.run(run_command(['true']))\n"
        "if not os.fork(): os.read(0, 1); os._exit(0)\n"
        "script = 'read go; sleep 600 & echo $! > pid; wait'\n"
        "asyncio.run(run_command(['sh', '-c', script], stdin='go'))"
    )
    command = sys.executable, "-c", code
    with Popen(command, cwd=tmp_path, stdin=PIPE) as engine:  # noqa: ASYNC220
        grandchild = await written_pid(tmp_path / "pid")
        engine.kill()
        await until_gone(grandchild)


async def test_many_calls_with_timeouts_leave_nothing():
    await run_command(["true"])  # the first call opens the pipe to the watcher
    me = psutil.Process()
    before = me.num_fds(), set(me.children())
    for batch in range(10):
        calls = [run_command(["echo", "hi"]) for _ in range(10)]
        calls += [run_command(["sleep", "600"], timeout=batch / 500) for _ in range(3)]
        calls += [asyncio.wait_for(run_command(["sleep", "600"]), batch / 5000) for _ in range(3)]
        kinds = [type(end) for end in await asyncio.gather(*calls, return_exceptions=True)]
        assert kinds[10:] == [TimeoutExpired] * 3 + [TimeoutError] * 3
    assert me.num_fds() <= before[0]
    assert set(me.children()) <= before[1]


async def test_a_value_is_one_argument_and_never_an_option():
    argv = [*SHOW_ARGUMENTS, "{json}", "--to={to}", "{{to}}", "{}", "--", "{rest}"]
    show = command_tool("show", argv, description="")
    assert show.parameters["required"] == ["json", "to", "rest"]
    shown = json.loads(await call(show, json="a b; $(c) {to}", to="-x", rest="-5"))
    assert shown == ["a b; $(c) {to}", "--to=-x", "{to}", "{}", "--", "-5"]
    for bad in ("--output=x", "a\0b"):
        with pytest.raises(ValueError, match="json must not"):
            show.parse({"json": bad, "to": "", "rest": ""})


async def test_typed_arguments():
    class Search(BaseModel):
        paths: list[str]
        limit: int | None = None

    argv = [*SHOW_ARGUMENTS, "--limit={limit}", "{paths}"]
    show = command_tool("show", argv, description="", arguments=Search)
    assert json.loads(await call(show, paths=["a", "b"])) == ["a", "b"]
    assert json.loads(await call(show, paths=[], limit=3)) == ["--limit=3"]
    assert json.loads(await call(show, paths='["a", "b"]')) == ["a", "b"]
    with pytest.raises(ValueError, match="paths must not"):
        show.parse({"paths": ["a", "-r"]})


@pytest.mark.parametrize(
    "argv", ["ls {path}", ["{program}"], ["ls", "--{flag}"], ["/bin/bash", "-ec", "ls {path}"]]
)
def test_an_unsafe_template_is_refused(argv):
    with pytest.raises(InvalidInput):
        command_tool("bad", argv, description="")


@pytest.mark.parametrize(
    ("argv", "failed", "happened", "in_doubt"),
    [
        (["sh", "-c", "exit 1"], False, None, False),
        (["sh", "-c", "exit 3"], True, False, False),
        (["sh", "-c", "exit 2"], True, None, True),
        (["sh", "-c", "exit 77"], True, None, True),
        (["no-such-program"], True, False, False),
    ],
)
async def test_exit_codes_are_results_refusals_or_doubts(argv, failed, happened, in_doubt):
    codes = {"ok_codes": [0, 1], "refusal_codes": [3]}
    ended = await invoke(command_tool("pay", argv, description="", **codes), ToolContext(), {})
    assert (bool(ended.error), ended.happened, ended.in_doubt) == (failed, happened, in_doubt)
