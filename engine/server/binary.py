"""Finding the nats-server program. Nothing here downloads."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from backtrail.errors import ServerError

OVERRIDE = "BACKTRAIL_NATS_SERVER"


class NoBinary(ServerError):
    """No usable nats-server is installed."""


@dataclass(frozen=True)
class Binary:
    """A nats-server program and its version."""

    path: Path
    version: str


def is_supported(version: str) -> bool:
    """Tell whether this is 2.10 or later. Earlier releases cannot sync each write to disk."""
    return [int(part) for part in re.findall(r"\d+", version)[:2]] >= [2, 10]


def cached_path() -> Path:
    """Return where `backtrail setup` installs nats-server."""
    return user_cache_path("backtrail") / "nats-server"


def search_folders() -> list[Path]:
    """Return the folders in which to look for nats-server, in order."""
    # Debian's package puts it in /usr/sbin, which is not on a user's PATH.
    return [cached_path().parent, *map(Path, os.get_exec_path()), Path("/usr/sbin")]


def inspect_binary(path: Path) -> Binary:
    """Ask the program for its version, and raise unless it is a supported nats-server."""
    try:
        answer = subprocess.run([path, "--version"], capture_output=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ServerError(f"{path} does not run: {error}.") from None
    match = re.match(rb"nats-server: v(\d+\.\d+[\w.-]*)", answer)
    if not match:
        raise ServerError(f"{path} does not answer --version as nats-server does.")
    version = match[1].decode()
    if not is_supported(version):
        raise ServerError(f"{path} is version {version}.")
    return Binary(path, version)


def find_binary() -> Binary:
    """Return the override if there is one, else the first usable program in the folders."""
    if override := os.environ.get(OVERRIDE):
        try:
            return inspect_binary(Path(override).expanduser().absolute())
        except ServerError as error:
            raise ServerError(
                f"{OVERRIDE} must name nats-server 2.10 or later. {error} "
                "Correct it, or unset it and run `backtrail setup`."
            ) from None
    rejected = []
    for folder in dict.fromkeys(search_folders()):
        if found := shutil.which("nats-server", path=folder):
            try:
                return inspect_binary(Path(found).absolute())
            except ServerError as error:
                rejected.append(f"{error} ")
    raise NoBinary(
        f"No nats-server 2.10 or later was found. {''.join(rejected)}"
        "Run `backtrail setup` to install one, or set BACKTRAIL_NATS_URL to a server of your own."
    )
