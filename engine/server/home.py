"""The home folder: the embedded server's store, and caches."""

import logging
import os
import re
from pathlib import Path
from pkgutil import resolve_name

from backtrail.errors import InvalidInput, ServerError

logger = logging.getLogger("backtrail.server")

NAME = ".backtrail"
FOLDER = "nats"
"""The embedded server's part of a home."""
MARKS = "marks"
"""Records of the newest commits. If they exist, a missing store means lost data, not a new home."""
GITIGNORE = b"# Backtrail's home holds recorded runs and a private token.\n*\n"


class HomeGone(ServerError):
    """The home was moved or deleted while in use, so its server cannot come back."""


def default_home() -> Path:
    """Return `BACKTRAIL_HOME`, or else the nearest `.backtrail` in this folder or above it.

    If there is none, return the place in this folder where it would be made.
    """
    if named := os.environ.get("BACKTRAIL_HOME"):
        return Path(named)
    try:
        here = Path.cwd()
        for folder in (here, *here.parents):
            # A link that leads nowhere counts: its disk may not be mounted.
            if os.path.lexists(home := folder / NAME):
                # Whoever owns a home can read and forge its runs.
                owners = {home.lstat().st_uid, home.stat().st_uid}
                if os.name == "posix" and owners != {os.geteuid()}:
                    raise PermissionError(f"{home} belongs to another user")
                return home
    except OSError as error:
        raise unusable_home(Path(NAME), error) from None
    return here / NAME


def open_home(given: str | Path | None, *, embedded: bool, create: bool) -> Path:
    """Return the home, ready for use, and say so if it is new.

    Without `create`, a home must already hold the embedded server's log, if that is to be used.
    """
    home = Path(given or default_home()).expanduser().resolve()
    signs = (home / FOLDER, home / MARKS) if embedded else (home,)
    is_new = not any(map(os.path.exists, signs))
    if is_new and embedded and not create:
        raise ServerError(
            f"There is no log in {home}. Go to your project's folder, or set BACKTRAIL_HOME or "
            "BACKTRAIL_NATS_URL. To begin a log, use `backtrail run`, `submit` or `import`."
        )
    prepare_home(home)
    if is_new:
        if os.environ.get("BACKTRAIL_LOG_FORMAT") == "json":  # this comes before telemetry starts
            resolve_name("backtrail.observability.logs:log_as_json")()
        # A program that gives the full path cannot be in the wrong folder.
        level = logging.INFO if given and Path(given).is_absolute() else logging.WARNING
        holding = "with an empty log" if embedded else "for caches and archives"
        logger.log(level, "Made a new home in %s, %s.", home, holding)
    return home


def chosen_namespace(given: str | None = None) -> str:
    """Return the namespace that is given, or else `BACKTRAIL_NAMESPACE`. The default is ""."""
    name = os.environ.get("BACKTRAIL_NAMESPACE", "") if given is None else given
    # Lower case only: it names folders, here and on the server, and some disks ignore case.
    if not (isinstance(name, str) and re.fullmatch(r"([a-z0-9][a-z0-9_-]{0,31})?", name)):
        raise InvalidInput(
            "A namespace (BACKTRAIL_NAMESPACE) is up to 32 of a-z, 0-9, - and _, and begins with "
            f"a letter or digit, such as 'staging'. Found {name!r:.80}."
        )
    return name


def namespace_folder(home: Path, namespace: str) -> Path:
    """Return the folder for a namespace's caches, archives and tokens, and make it if need be."""
    return prepare_home(home / "namespaces" / namespace) if namespace else home


def prepare_home(path: str | Path) -> Path:
    """Create the folder if need be. If it is Backtrail's own, keep it private and out of git."""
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
    """Return the error for a folder that cannot be used as a home."""
    return ServerError(
        f"{home} cannot be used as a home: {error}. Set BACKTRAIL_HOME to a folder that you own."
    )
