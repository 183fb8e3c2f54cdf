"""Answer a prompt that was asked before with the reply that it got then."""

import time
from collections import OrderedDict
from copy import deepcopy
from dataclasses import replace
from hashlib import sha256
from threading import Lock

from pydantic_core import to_json

from backtrail.engine.models.protocol import BadReply, Provider, Request
from backtrail.engine.models.reply import Reply
from backtrail.errors import InvalidInput
from backtrail.events import Usage
from backtrail.events.values import as_text
from backtrail.per_process import per_process
from backtrail.tools.execution.durations import Seconds, seconds

MAX_REPLIES = 4_096


class Cached(Provider):
    """Caches a provider's replies in memory. A copy on disk would outlive a run's erasure."""

    def __init__(self, model: Provider, keep: Seconds) -> None:
        if not seconds(keep) > 0:
            raise InvalidInput(f"Model {model.name}: cache must be a time above zero.")
        self.name, self._model, self._keep = model.name, model, seconds(keep)
        self.prompt_tokens, self.settings = model.prompt_tokens, model.settings
        self._replies: OrderedDict[bytes, tuple[float, Reply]] = OrderedDict()
        self._lock = per_process(Lock)

    async def reply(self, request: Request) -> Reply | BadReply:
        if request.run.fork and request.run.fork.eval:  # each of its trials must ask anew
            return await self._model.reply(request)
        key = _key(request)
        with self._lock():
            self._evict()
            kept = self._replies.get(key)
        if kept:
            hit = replace(deepcopy(kept[1]), usage=Usage(), cost=0.0)
            if text := hit.thought or as_text(hit.answer or ""):
                request.on_text(text)
            return hit
        reply = await self._model.reply(request)
        if isinstance(reply, Reply):
            with self._lock():
                self._replies.setdefault(key, (time.monotonic() + self._keep, deepcopy(reply)))
        return reply

    def _evict(self) -> None:
        replies, now = self._replies, time.monotonic()
        while replies and (len(replies) > MAX_REPLIES or next(iter(replies.values()))[0] <= now):
            replies.popitem(last=False)


def _key(request: Request) -> bytes:
    """Hash the tenant and all that the model reads, without the ids and times of the run."""
    prompt = request.prompt
    messages = [
        (
            m.role,
            m.text,
            m.is_error,
            m.images,
            m.documents,
            [(call.tool, call.args) for call in m.calls],
        )
        for m in prompt.messages
    ]
    asked = request.run.tenant, prompt.instructions, prompt.tools, request.output_schema, messages
    return sha256(to_json(asked)).digest()
