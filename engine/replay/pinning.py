"""Turns a run into a pytest file and its fixture."""

import json
import os
import re
from pathlib import Path
from secrets import token_hex

from backtrail.engine.log.protocol import digest
from backtrail.engine.replay.current_code import CurrentCode, has_function_model, runnable
from backtrail.engine.replay.fixtures import fixture_text
from backtrail.engine.replay.recording import Recording
from backtrail.engine.replay.replaying import replay, retest
from backtrail.engine.replay.results import Replay, Result
from backtrail.errors import InvalidInput
from backtrail.events import Observation
from backtrail.projections.run.blame import failed

_NAME_CHARS = 60
_TEST = '''"""{about}"""

from pathlib import Path

from backtrail.testing import {assertion}

HERE = Path(__file__).parent


def test_{name}():
    {assertion}(
{arguments}    )
'''


class Pinned(Result):
    """The test that was written for a run, and whether it passes."""

    run: str
    test_file: Path
    fixture: Path
    test: str
    """The text of the test file."""
    mode: str | None
    passes: bool
    """Whether the test passes with the current code."""
    replay: Replay


async def pin(
    recording: Recording,
    earlier: list[Recording],
    code: CurrentCode,
    app: str,
    folder: Path,
    mode: str | None,
    overwrite: bool,
) -> Pinned:
    """Write a run's test and fixture into a folder."""
    if failed(recording.state):
        result = await retest(recording, code)
        assertion, passes = "assert_fixed", result.cured
        about = f"Fails while the fault of a recorded run is there{f' ({mode})' if mode else ''}."
    else:
        code = await _with_all_that_replays(recording, code)
        result = await replay(recording, code)
        assertion, passes = "assert_same", not result.divergences
        about = "Holds the agent to the behaviour of a recorded run."
    name = _name(recording.id)
    test_file, fixture = folder / f"test_{name}.py", folder / f"{name}.json"
    arguments = [
        f"HERE / {_literal(fixture.name)}",
        _literal(_relative_app(folder, app)),
        *([f"tools=[{', '.join(map(_literal, sorted(code.tools)))}]"] if code.tools else []),
        *(["model=True"] if code.model else []),
    ]
    listed = "".join(f"        {argument},\n" for argument in arguments)
    test = _TEST.format(about=about, assertion=assertion, name=name, arguments=listed)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f".{token_hex(8)}"  # another process may be reading the fixture
        draft.write_bytes(fixture_text(recording, earlier).encode())
        try:
            _write_test(test_file, test.encode(), overwrite)
            draft.replace(fixture)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InvalidInput(f"The test cannot be written to {folder}: {error.strerror}.") from None
    return Pinned(
        run=recording.id,
        test_file=test_file,
        fixture=fixture,
        test=test,
        mode=mode,
        passes=passes,
        replay=result,
    )


def _write_test(path: Path, test: bytes, overwrite: bool) -> None:
    """Create the file exclusively, so that of two different pins at once, one is refused."""
    try:
        with path.open("wb" if overwrite else "xb") as file:
            file.write(test)
    except FileExistsError:
        if path.read_bytes() != test:
            raise InvalidInput(
                f"{path} exists with other content. To replace it, choose to overwrite."
            ).advising("That is --force.") from None


async def _with_all_that_replays(recording: Recording, code: CurrentCode) -> CurrentCode:
    """Add each read that used `ctx.http`, and a model function, if they replay the same."""
    agent, run = code.agent, recording.state
    reads = {name for name, tool in runnable(agent).items() if tool.effect == "read"}
    reads -= {a.tool for step in run.steps for a in step.actions if a.effect != "read"}
    with_http = {e.tool for e in recording.events if isinstance(e, Observation) and e.exchanges}
    additions = [({name}, False) for name in sorted(reads & with_http)]
    for tools, model in [*additions, (set(), has_function_model(agent))]:
        wider = CurrentCode(agent, code.tools | tools, code.model or model)
        if not (await replay(recording, wider)).divergences:
            code = wider
    return code


def _name(run_id: str) -> str:
    """Return a name fit for a file and a function. A hash keeps unusual ids apart."""
    if re.fullmatch(rf"[a-z0-9-]{{1,{_NAME_CHARS}}}", run_id):
        return run_id.replace("-", "_")
    words = re.sub(r"[^a-z0-9]+", "_", run_id[:_NAME_CHARS].lower()).strip("_")
    return f"{words}_{digest(run_id)[:8]}".lstrip("_")


def _relative_app(folder: Path, app: str) -> str:
    """Make the app's path relative to the test, so that it works in any checkout."""
    source, _, name = app.rpartition(":")
    if not source.endswith(".py"):
        return app
    return f"{Path(os.path.relpath(Path(source).resolve(), folder.resolve())).as_posix()}:{name}"


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
