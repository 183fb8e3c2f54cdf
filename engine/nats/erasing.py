"""Removing messages so that their bytes are gone. A purge would leave them on disk."""

from collections.abc import Iterable

from pydantic_core import to_json

from backtrail.engine.nats import fetch
from backtrail.engine.nats.audit.absences import announce_erasure
from backtrail.engine.nats.requests import Requester, error_code, refusal
from backtrail.engine.nats.streams import stream_info
from backtrail.errors import ServerError


async def refuse_compressed(requester: Requester, streams: Iterable[str]) -> None:
    """Raise if a stream is compressed, since `erase` would then destroy a whole block."""
    for stream in streams:
        info = await stream_info(requester, stream)
        if info and info["config"].get("compression", "none") != "none":
            raise ServerError(
                f"The stream {stream} is compressed, so erasing one message would destroy its "
                "neighbours. Nothing was changed. Turning compression off leaves old blocks "
                "compressed: run `backtrail backup`, and restore into a new server or home."
            )


async def erase(requester: Requester, stream: str, *seqs: int) -> None:
    """Overwrite messages, after recording that they are erased on purpose."""
    await announce_erasure(requester, stream, seqs)
    for seq in seqs:
        await erase_announced(requester, stream, seq)


async def erase_announced(requester: Requester, stream: str, seq: int) -> None:
    """Overwrite one message, for which `announce_erasure` has been called."""
    reply = await requester.request(
        f"{requester.api_prefix}.STREAM.MSG.DELETE.{stream}", to_json({"seq": seq})
    )
    # It may be gone already: to another process, or to a try whose answer was lost.
    if error_code(reply) and await fetch.get(requester, stream, seq=seq):
        raise refusal(reply, f"to erase message {seq} of {stream}")


async def erase_subject(
    requester: Requester, stream: str, subject: str, before: int | None = None
) -> None:
    """Erase a subject's messages, oldest first: without its newest, a stale append would pass."""
    seqs = [0]
    while found := await fetch.get(requester, stream, seq=seqs[-1] + 1, next_by_subj=subject):
        if before is not None and found[0] >= before:
            break
        seqs.append(found[0])
    await erase(requester, stream, *seqs[1:])


async def list_subjects(requester: Requester, stream: str, pattern: str) -> list[str]:
    """Return the subjects of a stream that match a pattern."""
    subjects: list[str] = []
    while True:
        page = {"subjects_filter": pattern, "offset": len(subjects)}
        info = await requester.api(f"STREAM.INFO.{stream}", page)
        subjects += (found := info["state"].get("subjects") or ())
        if not found or len(subjects) >= info["total"]:
            return subjects
