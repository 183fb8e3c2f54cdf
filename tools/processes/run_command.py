"""Run a program: no shell, bounded output, and nothing left running afterwards."""

import asyncio
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from subprocess import DEVNULL, PIPE, CalledProcessError, CompletedProcess, TimeoutExpired
from typing import TypeAlias, cast

from backtrail.errors import InvalidInput
from backtrail.events import Kind
from backtrail.tools.errors import ToolError
from backtrail.tools.processes.groups import adopt_group, kill_group, require_groups
from backtrail.tools.secrets.masking import environment_without_secrets
from backtrail.tools.secrets.truncation import Capture

StrPath: TypeAlias = str | os.PathLike[str]

MAX_OUTPUT = 1 << 20
_DRAIN_SECONDS = 1.0

_supervisors: set[asyncio.Task[int]] = set()  # the loop holds tasks only weakly


async def run_command(
    argv: Sequence[StrPath],
    *,
    stdin: str | bytes | None = None,
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    max_output: int = MAX_OUTPUT,
    ok_codes: Collection[int] = (0,),
) -> CompletedProcess[str]:
    """Run a program without a shell, and return its exit code and output.

    An exit code outside `ok_codes` raises `CalledProcessError`, and a timeout `TimeoutExpired`.
    `env` adds to this process's environment, from which credentials have been removed. However
    the call or this process ends, the program's whole process group is killed.
    """
    if isinstance(argv, str | bytes) or not argv:
        raise InvalidInput("A command is a list, such as ['git', 'status']: no shell splits it.")
    require_groups()
    child = _Child(max_output)
    feed = stdin.encode() if isinstance(stdin, str) else stdin
    environment = {**environment_without_secrets(), **(env or {})}
    # Its own task, so that no cancellation can fall between the start and the cleanup.
    supervisor = asyncio.create_task(child.supervise(argv, feed, cwd, environment))
    _supervisors.add(supervisor)
    supervisor.add_done_callback(_supervisors.discard)
    try:
        finished, _ = await asyncio.wait([supervisor], timeout=timeout)
    finally:
        child.over.set()
        code = await asyncio.shield(supervisor)
    stdout, stderr = child.output[1].text(), child.output[2].text()
    if timeout is not None and not finished:
        raise TimeoutExpired(os.fspath(argv[0]), timeout, stdout, stderr)
    if code not in ok_codes:
        raise CalledProcessError(code, argv, stdout, stderr)
    return CompletedProcess(argv, code, stdout, stderr)


class _Child(asyncio.SubprocessProtocol):
    def __init__(self, max_output: int) -> None:
        self.output = {1: Capture(max_output), 2: Capture(max_output)}
        self.over = asyncio.Event()
        self.reaped = asyncio.Event()
        self.drained = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.output[fd].add(data)

    def process_exited(self) -> None:
        self.reaped.set()
        self.over.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()

    async def supervise(
        self, argv: Sequence[StrPath], feed: bytes | None, cwd: StrPath | None, env: dict[str, str]
    ) -> int:
        try:
            process, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: self,
                *(os.fspath(part) for part in argv),
                stdin=DEVNULL if feed is None else PIPE,
                cwd=cwd,
                env=env,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            kind: Kind = "not_found" if isinstance(error, FileNotFoundError) else "invalid_input"
            raise ToolError(f"{argv[0]} could not be started: {error}", kind) from error
        with closing(process):
            try:
                adopt_group(process.get_pid())
                if feed is not None:
                    stdin = cast(asyncio.WriteTransport, process.get_pipe_transport(0))
                    stdin.write(feed)
                    stdin.close()
                await self.over.wait()
            finally:
                kill_group(process.get_pid())
                await self.reaped.wait()
                # A process that has left the group could hold the pipes open for good.
                with suppress(TimeoutError):
                    async with asyncio.timeout(_DRAIN_SECONDS):
                        await self.drained.wait()
        return process.get_returncode() or 0
