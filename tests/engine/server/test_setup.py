"""Finding nats-server, and installing it with the real apt from a signed mirror in a folder."""

import hashlib
import json
import shutil
import subprocess
from dataclasses import replace
from email.utils import formatdate

import pytest

from backtrail.engine.server import binary, install, open_server
from backtrail.errors import ServerError

RELEASES = {
    "debian": {"ID": "debian", "VERSION_CODENAME": "bookworm"},
    "ubuntu": {"ID": "pop", "ID_LIKE": "ubuntu debian", "UBUNTU_CODENAME": "bookworm"},
}


def write_program(folder, version):
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / "nats-server"
    program.write_text(f"#!/bin/sh\necho 'nats-server: v{version}'\n")
    program.chmod(0o755)
    return program


def output_of(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """An empty cache and PATH, as far as nats-server goes."""
    cache, path = tmp_path / "the cache", tmp_path / "bin"
    monkeypatch.delenv(binary.OVERRIDE, raising=False)
    monkeypatch.setattr(binary, "cached_path", lambda: cache / "nats-server")
    monkeypatch.setattr(binary, "search_folders", lambda: [cache, path])
    return cache, path


@pytest.fixture(scope="module")
def gpg(tmp_path_factory):
    if not all(map(shutil.which, ["apt-get", "gpg"])):
        pytest.skip("A signed mirror needs apt and gpg.")
    keys = tmp_path_factory.mktemp("gpg")
    command = ["gpg", "--homedir", keys, "--batch", "--passphrase", ""]
    for name in ("archive", "stranger"):
        output_of(*command, "--quick-generate-key", name, "ed25519")
    yield lambda *arguments: output_of(*command, *arguments)
    output_of("gpgconf", "--homedir", keys, "--kill", "gpg-agent")


@pytest.fixture
def mirror(gpg, folders, tmp_path, monkeypatch):
    """Make this a system of `family`, whose mirror has one package. Return that package."""

    def make(family="debian", signer="archive"):
        archive = replace(install.ARCHIVES[family], keyring=tmp_path / "archive.gpg")
        gpg("--output", archive.keyring, "--export", "archive")
        monkeypatch.setitem(install.ARCHIVES, family, archive)
        monkeypatch.setattr(install, "os_release", lambda: RELEASES[family])
        root, tree = tmp_path / "mirror", tmp_path / "tree"
        architecture = output_of("dpkg", "--print-architecture").strip()
        control = f"Package: nats-server\nVersion: 2.10.99\nArchitecture: {architecture}\n"
        write_program(tree / "usr/sbin", "2.10.99")
        (tree / "DEBIAN").mkdir()
        (tree / "DEBIAN").chmod(0o755)
        (tree / "DEBIAN/control").write_text(control)
        root.mkdir()
        package = root / "nats-server.deb"
        output_of("dpkg-deb", "--build", tree, package)
        digest, size = hashlib.sha256(package.read_bytes()).hexdigest(), package.stat().st_size
        index = f"{control}Filename: {package.name}\nSize: {size}\nSHA256: {digest}\n".encode()
        for suite in archive.suites:
            folder, name = root / "dists" / suite, f"{archive.component}/binary-{architecture}"
            (folder / name).mkdir(parents=True)
            (folder / name / "Packages").write_bytes(index)
            (folder / "Release").write_text(
                f"Codename: {suite}\nDate: {formatdate(usegmt=True)}\nSHA256:\n"
                f" {hashlib.sha256(index).hexdigest()} {len(index)} {name}/Packages\n"
            )
            gpg("-u", signer, "-o", folder / "InRelease", "--clearsign", folder / "Release")
        (tmp_path / "sources.list").write_text(
            f"deb copy:{tmp_path}/third-party bookworm main\ndeb copy:{root} bookworm main\n"
        )
        (tmp_path / "apt.conf").write_text(
            f'Dir::Etc::sourcelist "{tmp_path}/sources.list"; Dir::Etc::sourceparts "/dev/null";'
            f'APT::Update::Post-Invoke {{ "touch {tmp_path}/hook-ran"; }};'
            'APT::Default-Release "bookworm"; Dir::Cache::pkgcache ""; Dir::Cache::srcpkgcache "";'
        )
        monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
        return package

    return make


def test_an_old_or_broken_program_is_passed_over(folders):
    cache, path = folders
    write_program(cache, "2.9.10")
    assert write_program(path, "2.11.0-RC.1") == binary.find_binary().path
    (cache / "nats-server").write_bytes(b"\x7fELF cut short")
    assert binary.find_binary().version == "2.11.0-RC.1"


def test_the_override_wins_and_is_never_passed_over(folders, tmp_path, monkeypatch):
    write_program(folders[0], "2.10.27")
    monkeypatch.setenv(binary.OVERRIDE, str(write_program(tmp_path, "3.0.0")))
    assert install.ensure_binary().version == "3.0.0"
    write_program(tmp_path, "2.9.10")
    with pytest.raises(ServerError, match=r"BACKTRAIL_NATS_SERVER.*version 2\.9\.10"):
        install.ensure_binary()


async def test_the_library_names_setup_and_downloads_nothing(folders, home):
    cache, path = folders
    write_program(path, "2.9.10")
    with pytest.raises(ServerError, match=r"is version 2\.9\.10.*`backtrail setup`"):
        async with open_server(home):
            pass
    assert not cache.exists()


@pytest.mark.parametrize("family", RELEASES)
def test_it_installs_once_from_the_systems_mirror(mirror, folders, tmp_path, family):
    mirror(family)
    announced = []
    installed = install.ensure_binary(announced.append)
    assert installed == install.ensure_binary(announced.append)
    assert (installed.version, len(announced)) == ("2.10.99", 1)
    assert list(folders[0].iterdir()) == [installed.path]
    assert not (tmp_path / "hook-ran").exists()


def test_a_strangers_signature_is_refused(mirror, folders):
    mirror(signer="stranger")
    with pytest.raises(ServerError, match="not signed"):
        install.ensure_binary()
    assert not any(folders[0].iterdir())


def test_a_changed_package_is_refused(mirror, folders):
    package = mirror()
    package.write_bytes(package.read_bytes().replace(b"100644", b"100755"))
    with pytest.raises(ServerError, match="Hash Sum mismatch"):
        install.ensure_binary()
    assert not any(folders[0].iterdir())


@pytest.mark.parametrize(("system", "command"), [("darwin", "brew install"), ("plan9", "install")])
def test_other_systems_are_told_the_command(folders, monkeypatch, system, command):
    monkeypatch.setattr(install, "os_release", lambda: {"ID": system})
    with pytest.raises(ServerError, match=f"{command} .*nats-server"):
        install.ensure_binary()


def test_the_command(cli, tmp_path):
    program = write_program(tmp_path, "2.10.27")
    result = cli("setup", "--json", env={binary.OVERRIDE: str(program)})
    assert json.loads(result.stdout) == {"path": str(program), "version": "2.10.27"}
    result = cli("setup", env={binary.OVERRIDE: str(tmp_path / "missing")})
    assert (result.returncode, result.stderr[:6]) == (1, "Error:")
