"""A process's share in the embedded server of a home. keeper.py describes the locks."""

import asyncio
import fcntl
import json
import os
import secrets
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from backtrail.engine.server import keeper
from backtrail.engine.server.binary import find_binary
from backtrail.engine.server.home import unusable_home
from backtrail.errors import ServerError

FOLDER = "nats"


def new_config() -> dict[str, object]:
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


class EmbeddedServer:
    """While one of these is open, in any process, the home's server runs."""

    url: str
    token: str

    def __init__(self, folder: Path, users: int) -> None:
        self._folder = folder
        self._users = users

    async def join(self) -> None:
        async with self._gate() as gate:
            if not self._is_running():
                self._launch(gate, new_address=not self._is_in_use())
            fcntl.flock(self._users, fcntl.LOCK_SH)
            os.utime(self._users)
        await self._wait_until_running()
        config = json.loads((self._folder / keeper.CONFIG).read_bytes())
        self.url = f"nats://{config['host']}:{config['port']}"
        self.token = config["authorization"]["token"]

    async def revive(self) -> None:
        """Start the server again, on the same address, if it has died."""
        if not keeper.is_still_at(self._users, self._folder / keeper.USERS):
            raise ServerError(
                f"The home {self._folder.parent} was moved or deleted while in use. "
                "Start this program again."
            )
        if not self._is_running():
            await self.join()

    def _is_running(self) -> bool:
        return all(keeper.is_held(self._folder / name) for name in (keeper.KEEPER, keeper.STORE))

    def _is_in_use(self) -> bool:
        return keeper.is_held(self._folder / keeper.STORE) or keeper.is_held(
            self._folder / keeper.USERS, by_anyone=True
        )

    @asynccontextmanager
    async def _gate(self) -> AsyncIterator[int]:
        gate = keeper.open_private(self._folder / keeper.GATE)
        try:
            # Polled, since a thread that blocks on the lock could not be cancelled.
            while not keeper.try_lock(gate):  # noqa: ASYNC110
                await asyncio.sleep(keeper.WAIT_SECONDS)
            yield gate
        finally:
            os.close(gate)

    def _launch(self, gate: int, *, new_address: bool) -> None:
        binary = find_binary()
        if new_address:
            keeper.write_config(self._folder, new_config())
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

    async def _wait_until_running(self) -> None:
        async with self._gate():
            if self._is_running():
                return
        logs = sorted(self._folder.glob("*.log"))
        last_lines = [log.read_text(errors="replace").strip().rpartition("\n")[2] for log in logs]
        raise ServerError(
            f"The embedded nats-server did not start: {' '.join(filter(None, last_lines))}. "
            f"Its logs are in {self._folder}."
        )


@asynccontextmanager
async def open_embedded(home: Path) -> AsyncIterator[EmbeddedServer]:
    folder = home / FOLDER
    try:
        folder.mkdir(0o700, exist_ok=True)
        folder.chmod(0o700)
        (folder / keeper.STORE).mkdir(0o700, exist_ok=True)
        users = keeper.open_private(folder / keeper.USERS)
    except OSError as error:
        raise unusable_home(home, error) from None
    try:
        server = EmbeddedServer(folder, users)
        await server.join()
        yield server
    finally:
        os.close(users)
