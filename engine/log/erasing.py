"""Removing messages so that their bytes are gone. A purge would leave them on disk."""

from collections.abc import Iterable

from pydantic_core import to_json

from backtrail.engine.log import fetch
from backtrail.engine.log.absences import announce_erasure
from backtrail.engine.log.link import Link, error_code, refusal
from backtrail.engine.log.streams import STREAM_NOT_FOUND
from backtrail.errors import ServerError


async def refuse_compressed(link: Link, streams: Iterable[str]) -> None:
    """Call this before `erase`, which on a compressed stream destroys a whole block."""
    for stream in streams:
        info = await link.api(f"STREAM.INFO.{stream}", missing=STREAM_NOT_FOUND)
        if info and info["config"].get("compression", "none") != "none":
            raise ServerError(
                f"The stream {stream} is compressed, so erasing one message would destroy its "
                "neighbours. Nothing was changed. Turning compression off leaves old blocks "
                "compressed: run `backtrail backup`, and restore into a new server or home."
            )


async def erase(link: Link, stream: str, *seqs: int) -> None:
    await announce_erasure(link, stream, seqs)
    for seq in seqs:
        await erase_announced(link, stream, seq)


async def erase_announced(link: Link, stream: str, seq: int) -> None:
    reply = await link.request(f"$JS.API.STREAM.MSG.DELETE.{stream}", to_json({"seq": seq}))
    # It may be gone already: to another process, or to a try whose answer was lost.
    if error_code(reply) and await fetch.get(link, stream, seq=seq):
        raise refusal(reply, f"to erase message {seq} of {stream}")


async def erase_subject(link: Link, stream: str, subject: str, before: int | None = None) -> None:
    """Oldest first, since a subject that lost its newest message would let a stale append pass."""
    seqs = [0]
    while found := await fetch.get(link, stream, seq=seqs[-1] + 1, next_by_subj=subject):
        if before is not None and found[0] >= before:
            break
        seqs.append(found[0])
    await erase(link, stream, *seqs[1:])


async def list_subjects(link: Link, stream: str, pattern: str) -> list[str]:
    subjects: list[str] = []
    while True:
        page = {"subjects_filter": pattern, "offset": len(subjects)}
        info = await link.api(f"STREAM.INFO.{stream}", page)
        subjects += (found := info["state"].get("subjects") or ())
        if not found or len(subjects) >= info["total"]:
            return subjects
