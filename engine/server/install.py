"""Installing the distribution's signed nats-server in the user's cache, without root.

apt does the fetching and checks the signatures. It works on a private state in a temporary folder,
so the system's packages and lists are untouched, while its mirror and proxy settings apply.
"""

import platform
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from backtrail.engine.server import binary
from backtrail.engine.server.binary import Binary, NoBinary
from backtrail.errors import ServerError


@dataclass(frozen=True)
class Archive:
    """A distribution's release with nats-server 2.10. It needs only libc, so runs on others too."""

    keyring: Path
    suites: tuple[str, ...]
    component: str


KEYRINGS = Path("/usr/share/keyrings")
ARCHIVES = {
    "debian": Archive(KEYRINGS / "debian-archive-keyring.gpg", ("trixie",), "main"),
    "ubuntu": Archive(
        KEYRINGS / "ubuntu-archive-keyring.gpg", ("noble", "noble-updates"), "universe"
    ),
}
INSTALL_COMMANDS = {
    "alpine": "apk add nats-server",
    "darwin": "brew install nats-server",
    "fedora": "sudo dnf install nats-server",
}
ANYWHERE = "go install github.com/nats-io/nats-server/v2@latest"

# The system's hooks and pins are about its own packages. One hook empties its download cache.
APT_CONFIG = """
#clear APT::Update;
#clear APT::Default-Release;
APT::Update::Error-Mode "any";
APT::Get::AllowUnauthenticated "false";
Acquire::AllowInsecureRepositories "false";
Dir::State::status "/dev/null";
Dir::Etc::preferences "/dev/null";
Dir::Etc::preferencesparts "/dev/null";
Dir::Etc::sourceparts "/dev/null";
"""


def ensure_binary(announce: Callable[[str], object] = lambda message: None) -> Binary:
    """Return a usable nats-server. If one must be downloaded, `announce` is told first."""
    with suppress(NoBinary):
        return binary.find_binary()
    release = os_release()
    families = [release["ID"], *release.get("ID_LIKE", "").split()]
    archive = next((ARCHIVES[name] for name in families if name in ARCHIVES), None)
    if not archive or not shutil.which("apt-get"):
        command = next((INSTALL_COMMANDS[n] for n in families if n in INSTALL_COMMANDS), ANYWHERE)
        raise ServerError(
            f"No nats-server 2.10 or later was found. Install it with `{command}`, and have it on "
            f"PATH or name it in {binary.OVERRIDE}."
        )
    announce("Downloading the signed nats-server package from this system's apt mirror...")
    return download(archive, binary.cached_path())


def download(archive: Archive, target: Path) -> Binary:
    """Put the archive's nats-server at `target`, from the first apt mirror that has it."""
    problems = []
    for mirror in _system_mirrors(os_release()):
        try:
            return _install(archive, mirror, target)
        except (ServerError, OSError) as error:
            problems.append(str(error))
    found = "\n".join(problems) or "apt has no mirror for this system."
    raise ServerError(
        f"nats-server could not be installed:\n{found}\nCheck that `apt-get update` works, or "
        f"install it another way, such as `{ANYWHERE}`."
    )


def os_release() -> dict[str, str]:
    """Return the fields of /etc/os-release, or only the platform's name where there is none."""
    try:
        return platform.freedesktop_os_release()
    except OSError:
        return {"ID": sys.platform}


def _system_mirrors(release: dict[str, str]) -> list[str]:
    """Return the sources that serve this system's own release. Their lists need not be there."""
    own_suites = [value for key, value in release.items() if key.endswith("_CODENAME")]
    fields = "$(RELEASE) $(COMPONENT) $(REPO_URI)"
    targets = _run("apt-get", "indextargets", "--no-release-info", "--format", fields).splitlines()
    mirrors = (
        target.removeprefix(prefix)
        for suite in [*own_suites, "stable", "oldstable", "testing", "unstable", "sid"]
        for target in targets
        if target.startswith(prefix := f"{suite} main ")
    )
    return list(dict.fromkeys(mirrors))


def _install(archive: Archive, mirror: str, target: Path) -> Binary:
    target.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, so that it appears whole or not at all, and only once it has run.
    with TemporaryDirectory(dir=target.parent) as scratch:
        program = _download(archive, mirror, Path(scratch))
        version = binary.inspect_binary(program).version
        program.replace(target)
    return Binary(target, version)


def _download(archive: Archive, mirror: str, state: Path) -> Path:
    architecture = _run("dpkg", "--print-architecture").strip()
    source = f"deb [arch={architecture} target=Packages signed-by={archive.keyring}] {mirror}"
    (state / "sources.list").write_text(
        "".join(f"{source} {suite} {archive.component}\n" for suite in archive.suites)
    )
    (state / "apt.conf").write_text(APT_CONFIG)
    (state / "lists" / "partial").mkdir(parents=True)
    apt = [
        *("apt-get", "-qq", "-c", "apt.conf"),
        *("-o", f"Dir::Etc::sourcelist={state / 'sources.list'}"),
        *("-o", f"Dir::State::lists={state / 'lists'}"),
        *("-o", f"Dir::Cache={state}"),
    ]
    _run(*apt, "update", cwd=state)
    _run(*apt, "download", "nats-server", cwd=state)
    [package] = state.glob("*.deb")
    _run("dpkg-deb", "--extract", package.name, "files", cwd=state)
    return state / "files/usr/sbin/nats-server"


def _run(*command: str, cwd: Path | None = None) -> str:
    result = subprocess.run(
        command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if result.returncode:
        raise ServerError(f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout
