"""Starts or joins the embedded server of a home. keeper.py describes the locks."""

import asyncio
import fcntl
import json
import os
import secrets
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from io import FileIO
from pathlib import Path
from typing import Any

from backtrail.engine.server import keeper
from backtrail.engine.server.binary import find_binary
from backtrail.engine.server.client import Endpoint
from backtrail.engine.server.home import FOLDER as FOLDER
from backtrail.engine.server.home import HomeGone, prepare_home, unusable_home
from backtrail.errors import ServerError
from backtrail.per_process import keep_from_children


def _new_config() -> dict[str, object]:
    return {
        "host": "127.0.0.1",
        "port": -1,
        # The default of 2 s drops a client whose event loop is busy.
        "authorization": {"token": secrets.token_hex(32), "timeout": 60},
        "jetstream": {
            "store_dir": keeper.STORE,
            "sync_interval": "always",
            # The default is a share of the space that is free at start, so a store that had grown
            # past it would refuse writes after a restart.
            "max_file_store": 1 << 60,
        },
    }


class _EmbeddedServer:
    """One use of a home's server, which runs while any process has one of these open."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files = {name: (folder / name).stat() for name in (keeper.USERS, keeper.STORE)}
        self._is_open = True
        self._has_launched = False

    async def join(self, users: int) -> dict[str, Any]:
        """Become a user of the server, starting it if need be. Return how to reach it."""
        async with self._gate() as gate:
            if not self._is_running():
                if not self._is_in_use():
                    # The old port may be taken by now, and a copied home has its original's token.
                    keeper.write_config(self._folder, _new_config())
                self._launch(gate)
            fcntl.flock(users, fcntl.LOCK_SH)
            os.utime(users)
        await self._confirm_start()
        config = json.loads((self._folder / keeper.CONFIG).read_bytes())
        return {
            "servers": [f"nats://{config['host']}:{config['port']}"],
            "token": config["authorization"]["token"],
        }

    async def revive(self) -> None:
        """Start the server again, on the same address, if it has died."""
        if not self._is_open:
            return
        if not all(keeper.is_still_at(was, self._folder / at) for at, was in self._files.items()):
            raise HomeGone(
                f"The home {self._folder.parent} was moved or deleted while in use. "
                "Put it back or restore a backup, and start this program again."
            )
        async with self._gate() as gate:
            if not self._is_running():
                self._launch(gate)
        await self._confirm_start()

    def close(self) -> None:
        self._is_open = False

    def _is_running(self) -> bool:
        return all(keeper.is_held(self._folder / name) for name in (keeper.KEEPER, keeper.STORE))

    def _is_in_use(self) -> bool:
        return keeper.is_held(self._folder / keeper.STORE) or keeper.is_held(
            self._folder / keeper.USERS, by_anyone=True
        )

    @asynccontextmanager
    async def _gate(self) -> AsyncIterator[int]:
        # Polled, since a thread that blocks on the lock could not be cancelled. The file is not
        # left open over a sleep, where a fork would come to share the lock.
        while not keeper.try_lock(gate := keeper.open_private(self._folder / keeper.GATE)):
            os.close(gate)
            await asyncio.sleep(keeper.WAIT_SECONDS)
        try:
            yield gate
        finally:
            has_launched, self._has_launched = self._has_launched, False
            if not has_launched:  # a child that another thread forked would keep the lock
                fcntl.flock(gate, fcntl.LOCK_UN)
            os.close(gate)

    def _launch(self, gate: int) -> None:
        """Hand the gate lock to a new keeper, which frees it once the server is up or failed."""
        binary = find_binary()
        with (self._folder / "keeper.log").open("wb") as log:
            subprocess.run(
                [sys.executable, "-I", "-S", keeper.__file__, binary.path, str(gate)],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[gate],
                start_new_session=True,
            )
        self._has_launched = True

    async def _confirm_start(self) -> None:
        async with self._gate():
            if self._is_running():
                return
        logs = sorted(self._folder.glob("*.log"))
        last_lines = [log.read_text(errors="replace").strip().rpartition("\n")[2] for log in logs]
        raise ServerError(
            f"The embedded nats-server did not start: {' '.join(filter(None, last_lines))}. "
            f"Its logs are in {self._folder}."
        )


def _prepare_folder(home: Path) -> Path:
    folder = prepare_home(home / FOLDER)
    if folder.stat().st_uid != os.geteuid():
        # Under sudo, the server would leave files in the store that its owner cannot write.
        raise PermissionError(f"{folder} belongs to another user")
    folder.chmod(0o700)
    (folder / keeper.STORE).mkdir(0o700, exist_ok=True)
    return folder


@asynccontextmanager
async def open_embedded(home: Path) -> AsyncIterator[Endpoint]:
    """Yield the endpoint of the home's server, starting the server if it is not running."""
    with ExitStack() as cleanup:
        try:
            folder = _prepare_folder(home)
            users = cleanup.enter_context(FileIO(keeper.open_private(folder / keeper.USERS)))
            keep_from_children(users)
            server = _EmbeddedServer(folder)
            cleanup.callback(server.close)
            access = await server.join(users.fileno())
        except OSError as error:
            raise unusable_home(home, error) from None
        yield Endpoint(access, f"Its logs are in {folder}.", server.revive)
