"""The newest commit seen in each log stream, noted in a file outside NATS.

A stream that has lost its end, or was set back, looks whole from the inside. A mark shows it.
The file is never synced: after a power cut it is only older, which raises no alarm.
"""

import logging
import struct
import weakref
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple
from zlib import crc32

from backtrail.engine.log.protocol import PARTITIONS

logger = logging.getLogger("backtrail")

_FIELDS = struct.Struct("<QId")
_SLOT_BYTES = _FIELDS.size + 4


class Mark(NamedTuple):
    """The newest commit seen in one stream, and when it was seen."""

    seq: int = 0
    crc: int = 0
    """The commit's checksum, which tells it from a later commit with the same sequence."""
    at: float = 0.0


class Marks:
    """A file with one mark for each partition. All processes of a home share it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        weakref.finalize(self, file.close)

    @classmethod
    def at(cls, path: Path | None) -> "Marks":
        try:
            if path:
                path.parent.mkdir(0o700, exist_ok=True)
                path.touch(0o600)
                return cls(path.open("r+b", buffering=0))
        except OSError as error:
            logger.warning("A loss of the newest commits may go unnoticed: %s.", error)
        return cls(BytesIO())

    def get(self, partition: int) -> Mark:
        """Return the mark, or an empty one if its slot is unused, damaged, or being written."""
        self._file.seek(partition * _SLOT_BYTES)
        slot = self._file.read(_SLOT_BYTES)
        fields = slot[: _FIELDS.size]
        is_whole = len(slot) == _SLOT_BYTES and slot == _checksummed(partition, fields)
        return Mark(*_FIELDS.unpack(fields)) if is_whole else Mark()

    def put(self, partition: int, mark: Mark) -> None:
        with suppress(OSError):  # a full disk must not fail a commit that NATS has taken
            self._file.seek(partition * _SLOT_BYTES)
            self._file.write(_checksummed(partition, _FIELDS.pack(*mark)))

    def __bytes__(self) -> bytes:
        self._file.seek(0)
        return self._file.read(PARTITIONS * _SLOT_BYTES)


def _checksummed(partition: int, fields: bytes) -> bytes:
    return fields + crc32(fields, partition).to_bytes(4)
