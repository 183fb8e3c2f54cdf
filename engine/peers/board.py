"""The board as a NATS KV bucket."""

from pydantic_core import from_json, to_json

from backtrail.engine.log import fetch
from backtrail.engine.log.link import Link, error_code, refusal
from backtrail.engine.log.streams import EXPECTED_HEADER, WRONG_SEQUENCE
from backtrail.events import Json

_BUCKET = "backtrail_board"
_DAYS_KEPT = 30
BOARD_CONFIG = {
    "name": f"KV_{_BUCKET}",
    "subjects": [f"$KV.{_BUCKET}.>"],
    "max_msgs_per_subject": 1,
    "max_age": _DAYS_KEPT * 86_400 * 10**9,
    "allow_rollup_hdrs": True,
}


class NatsBoard:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def get(self, key: str) -> tuple[int, Json]:
        found = await fetch.get(self._link, f"KV_{_BUCKET}", last_by_subj=f"$KV.{_BUCKET}.{key}")
        # An operator's `nats kv del` leaves an empty message.
        return (found[0], from_json(found[1] or "null")) if found else (0, None)

    async def put(self, key: str, value: Json, revision: int | None = None) -> int | None:
        body = to_json(value)
        if not self._link.fits(body):
            return None
        headers = None if revision is None else {EXPECTED_HEADER: str(revision)}
        reply = await self._link.request(f"$KV.{_BUCKET}.{key}", body, headers)
        if error_code(reply) in WRONG_SEQUENCE:
            return None
        if "error" in reply:
            raise refusal(reply, f"the shared value {key}")
        return int(reply["seq"])
