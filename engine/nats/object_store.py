"""Commits too large for one message, kept in the format of the NATS object store.

nats-py's own client is not used. After a timeout it deletes its chunks, yet its description of
them may still land, and replace that of the next try. Here every try sends the same messages.
"""

import hashlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable

from pydantic_core import from_json, to_json

from backtrail.engine.log.protocol import digest
from backtrail.engine.nats import fetch
from backtrail.engine.nats.compare_and_set import append_once
from backtrail.engine.nats.erasing import erase_subject, list_subjects
from backtrail.engine.nats.requests import Requester
from backtrail.errors import DamagedLog, ServerError

_WHAT = "the store of large values"


class Blobs:
    """Stores, reads and erases large commits, each as an object made of chunks."""

    def __init__(self, requester: Requester) -> None:
        self._requester = requester
        self._bucket, self._stream = requester.names.blob_bucket, requester.names.blob_stream

    async def put(self, name: str, data: bytes) -> None:
        requester, nuid = self._requester, _nuid(name)
        size = requester.client.max_payload // 2
        starts, seq = range(0, len(data), size), 0
        description = {
            "name": name,
            "bucket": self._bucket,
            "nuid": nuid,
            "size": len(data),
            "chunks": len(starts),
            "digest": _checksum(data),
        }
        try:
            for start in starts:
                chunk = data[start : start + size]
                seq = await append_once(
                    requester, self._stream, self._chunks(nuid), seq, chunk, _WHAT
                )
            await append_once(
                requester, self._stream, self._meta(name), 0, to_json(description), _WHAT
            )
        except ServerError:
            # No commit will name them, and the disk may be full.
            await erase_subject(requester, self._stream, self._chunks(nuid))
            raise

    async def get(self, name: str) -> bytes:
        if (data := await fetch.insisting(self._requester, lambda: self._read(name))) is None:
            raise DamagedLog(
                f"The log names the object {name}, which is missing or damaged. "
                f"Restore the stream {self._stream} from a backup."
            )
        return data

    async def _read(self, name: str) -> bytes | None:
        if found := await fetch.get(self._requester, self._stream, last_by_subj=self._meta(name)):
            end, description = found[0], from_json(found[1])
            chunks = self._chunks(description["nuid"])
            batches = fetch.between(self._requester, self._stream, chunks, 0, end)
            data = b"".join([chunk async for batch in batches for _, chunk in batch])
            if _checksum(data) == description.get("digest"):
                return data
        return None

    async def names(self) -> list[str]:
        subjects = await list_subjects(self._requester, self._stream, f"$O.{self._bucket}.M.>")
        return [urlsafe_b64decode(subject.rpartition(".")[2]).decode() for subject in subjects]

    async def erase(self, name: str) -> None:
        """Erase an object. Its description goes last, since a second try finds the chunks by it."""
        if found := await fetch.get(self._requester, self._stream, last_by_subj=self._meta(name)):
            await erase_subject(
                self._requester, self._stream, self._chunks(from_json(found[1])["nuid"])
            )
            await erase_subject(self._requester, self._stream, self._meta(name))

    async def erase_all_of(self, subjects: Iterable[str]) -> None:
        """Erase these journals' objects, even those of a failed commit or a killed writer."""
        owners = set(subjects)
        for name in await self.names():
            if owner_of(name) in owners:
                await self.erase(name)
        prefixes = tuple(self._chunks(digest(owner)) for owner in owners)
        for chunks in await list_subjects(self._requester, self._stream, self._chunks(">")):
            if chunks.startswith(prefixes):
                await erase_subject(self._requester, self._stream, chunks)

    def _chunks(self, nuid: str) -> str:
        return f"$O.{self._bucket}.C.{nuid}"

    def _meta(self, name: str) -> str:
        return f"$O.{self._bucket}.M.{urlsafe_b64encode(name.encode()).decode()}"


def blob_name(subject: str, commit_id: str) -> str:
    """Return the name of the object that holds a large commit."""
    return f"{subject}/{commit_id}"


def owner_of(name: str) -> str:
    """Return the subject of the journal that an object belongs to."""
    return name.partition("/")[0]


def _nuid(name: str) -> str:
    return digest(owner_of(name)) + digest(name)


def _checksum(data: bytes) -> str:
    return f"SHA-256={urlsafe_b64encode(hashlib.sha256(data).digest()).decode()}"
