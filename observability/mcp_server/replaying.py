"""Replays in a new process, so that each replay runs the code as it was last saved."""

import asyncio
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel

from backtrail.engine.agents.loader import load_agents
from backtrail.engine.debugging.debugger import Debugger
from backtrail.engine.engine import Engine
from backtrail.engine.replay.current_code import runnable
from backtrail.errors import BacktrailError, InvalidInput

_SECONDS = 300


class ReplayJob(BaseModel):
    """What to replay. The environment locates the log."""

    app: str
    runs: list[str] | None
    mode: str | None
    tools: list[str]
    run_model: bool


class _Outcome(BaseModel):
    text: str
    failed: bool = False


async def replay_apart(job: ReplayJob) -> str:
    """Return a replay's result as text. What the app prints goes to standard error."""
    with TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            "-P",
            "-B",
            "-m",
            __name__,
            result,
            stdin=asyncio.subprocess.PIPE,
            stdout=2,
        )
        try:
            await asyncio.wait_for(process.communicate(job.model_dump_json().encode()), _SECONDS)
        except TimeoutError:
            raise BacktrailError(f"The replay took over {_SECONDS} s. Name fewer runs.") from None
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        if not result.exists():
            raise BacktrailError(f"{job.app} ended its process, with code {process.returncode}.")
        outcome = _Outcome.model_validate_json(result.read_bytes())
    if outcome.failed:
        raise BacktrailError(outcome.text)
    return outcome.text


def _replay(job: ReplayJob) -> str:
    agents = load_agents(job.app)
    known = (runnable(member).values() for agent in agents for member in agent.family)
    writes = {tool.name for tools in known for tool in tools if tool.effect != "read"}
    if named := sorted(writes.intersection(job.tools)):
        raise InvalidInput(
            f"{named[0]} writes, and this server runs only tools that read. "
            "A person can run it with `backtrail replay --tool`."
        )

    async def main() -> str:
        async with Engine(telemetry=False, create=False) as engine:
            result = await Debugger(engine).replay_all(
                agents, runs=job.runs, mode=job.mode, tools=job.tools, model=job.run_model
            )
            return str(result)

    return asyncio.run(main())


def _main() -> None:
    job = ReplayJob.model_validate_json(sys.stdin.buffer.read())
    try:
        outcome = _Outcome(text=_replay(job))
    except BacktrailError as error:
        outcome = _Outcome(text=str(error), failed=True)
    except Exception:  # most likely in the code that has just been edited
        outcome = _Outcome(text=traceback.format_exc(limit=-5), failed=True)
    Path(sys.argv[1]).write_text(outcome.model_dump_json(), "utf-8")


if __name__ == "__main__":
    _main()
