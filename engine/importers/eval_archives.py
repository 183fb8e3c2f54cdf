"""The samples in one of Inspect's .eval files, which is a ZIP archive of JSON files."""

import json
import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path

import zstandard

from backtrail.engine.importers.fields import as_object
from backtrail.engine.importers.scanner import DAMAGE, MAX_RECORD_SIZE, Broken, Record
from backtrail.events import Json

SUFFIX = ".eval"

_ZSTANDARD = 93  # zipfile reads this method only from Python 3.14
_LOCAL_HEADER = struct.Struct("<26xHH")
_UNREADABLE = (
    *(ValueError, KeyError, RuntimeError, struct.error, *DAMAGE),
    *(zipfile.BadZipFile, zstandard.ZstdError),
)


def read_samples(path: Path) -> Iterator[Record | Broken]:
    """Yield each sample with the log's header as its wrapper. Its `line` is its number."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = dict.fromkeys(archive.namelist())
            # An eval that is still running, or was killed, has only the start of its header.
            header = "header.json" if "header.json" in names else "_journal/start.json"
            wrapper = as_object(_member(path, archive, header))
            samples = (n for n in names if n.startswith("samples/") and n.endswith(".json"))
            for number, name in enumerate(samples, 1):
                try:
                    yield Record(_member(path, archive, name), number, wrapper=wrapper)
                except _UNREADABLE as error:
                    yield Broken(f"{name} cannot be read: {error}", number)
    except _UNREADABLE as error:
        yield Broken(f"expected an Inspect log, which is a ZIP archive with a header: {error}", 1)


def _member(path: Path, archive: zipfile.ZipFile, name: str) -> Json:
    member = archive.getinfo(name)
    if member.file_size > MAX_RECORD_SIZE:
        raise ValueError(f"it is over the limit of {MAX_RECORD_SIZE >> 20} MiB")
    if member.compress_type != _ZSTANDARD:
        return json.loads(archive.read(member))
    with path.open("rb") as file:
        file.seek(member.header_offset)
        file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), 1)
        packed = file.read(member.compress_size)
    reader = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
    return json.loads(reader.read(member.file_size))
