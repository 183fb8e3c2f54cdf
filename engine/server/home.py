"""The home folder: the embedded server's store, and caches."""

import os
from pathlib import Path

from backtrail.errors import ServerError

GITIGNORE = b"# Backtrail's home holds recorded runs and a private token.\n*\n"


def default_home() -> Path:
    return Path(os.environ.get("BACKTRAIL_HOME") or ".backtrail")


def prepare_home(path: str | Path) -> Path:
    home = Path(path).expanduser().resolve()
    gitignore = home / ".gitignore"
    try:
        home.mkdir(0o700, parents=True, exist_ok=True)
        # A folder that already holds the user's files, such as a project, is not ours to hide.
        if not any(home.iterdir()):
            gitignore.write_bytes(GITIGNORE)
        if gitignore.is_file() and gitignore.read_bytes() == GITIGNORE:
            home.chmod(0o700)
    except OSError as error:
        raise unusable_home(home, error) from None
    return home


def unusable_home(home: Path, error: OSError) -> ServerError:
    return ServerError(
        f"{home} cannot be used as a home: {error}. Set BACKTRAIL_HOME to a folder that you own."
    )
