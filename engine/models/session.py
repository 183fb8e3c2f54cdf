"""Requests to one model on one server."""

import math
from collections.abc import Iterator
from dataclasses import replace
from threading import Lock
from typing import Any

from backtrail.engine.models.draft import Draft, Piece
from backtrail.engine.models.failures import failure_of, refuses
from backtrail.engine.models.live_text import LiveText
from backtrail.engine.models.protocol import FEATURE_REFUSED, BadReply, Request
from backtrail.engine.models.reading import billed, read
from backtrail.engine.models.reply import Reply
from backtrail.engine.models.settings import Settings
from backtrail.engine.models.signed import Signer, is_first_release
from backtrail.engine.models.transcript import Form, Transcript, transcribe
from backtrail.engine.models.wires.base import Options, Wire
from backtrail.engine.models.wording import Style, Wording
from backtrail.per_process import per_process
from backtrail.projections.prompt.results import READ_RESULT
from backtrail.tools.classify import ClassifiedError, Failure

_MOST_FORMS = 256
_WITHOUT = {
    "signatures": "without that thinking",
    "thinking": "without its earlier thinking",
    "no_thinking": "with blank thinking where a reply has none",
    "unsigned_calls": "with a stand-in signature where a call has none",
    "user_after_results": "with a reply between results and the user's next message",
    "stream": "for whole replies",
    "tools": "in the JSON mode",
    "schema": "without a schema for its reply",
}


def _ends_in_call(pieces: list[Piece]) -> bool:
    return bool(pieces) and pieces[-1].kind == "call" and not pieces[-1].is_whole


class Session:
    """Makes one request for each reply, and remembers which features its server refuses."""

    def __init__(
        self, wire: Wire[Any], signer: Signer, settings: Settings, host: str, advice: str = ""
    ) -> None:
        """`advice` is added to the error when the server knows no such path or model."""
        self._wire, self._signer, self._settings = wire, signer, settings
        self._host, self._advice = host, advice
        if settings.mode == "json":
            wire.lacks |= {"tools"}
        self._refused_signatures: set[str] = set()
        self._blanks: dict[object, tuple[Transcript, object]] = {}
        self._lock = per_process(Lock)

    async def reply(self, request: Request, key: str) -> Reply | BadReply:
        """Request a reply. A feature that the server refuses is left out from then on."""
        style, lacks = self._style(request), self._wire.lacks
        request.on_wording(style)
        transcript = transcribe(self._blank(request, style), request.prompt.messages)
        wording = transcript.form.wording
        mode, has_schema = wording.json, "schema" in self._wire.optional and "schema" not in lacks
        options = Options(
            key=key,
            max_tokens=self._max_tokens(transcript.tokens),
            timeout=request.timeout,
            may_think=transcript.opened_with_thinking is not False,
            streams="stream" not in lacks,
            response_schema=mode.schema if mode and has_schema else None,
        )
        live = mode.answer_stream(request.on_text) if mode else LiveText(request.on_text)
        draft = Draft(live.add, [t.name for t in wording.tools])
        try:
            await self._wire.exchange(transcript.head, transcript.items, options, draft)
            if not draft.stop:
                raise ConnectionError("the stream ended before the reply did")
        except Exception as error:
            failure = failure_of(error, self._host)
            raise ClassifiedError(self._learn(failure, transcript, options, lacks)) from None
        finally:
            live.flush()
        pieces = draft.finished()
        if draft.tokens.output >= (options.max_tokens or math.inf) and _ends_in_call(pieces):
            draft.stop_for("length")  # vLLM says `tool_calls` even so
        reply = read(draft, pieces, request.output_schema, mode.read if mode else None)
        if isinstance(reply, Reply) and not mode:
            reply.provider = self._signer.keep(pieces, transcript.digest)
        reply = billed(reply, draft, self._settings.price, self._wire.list_price)
        return replace(reply, model=self._signer.name)

    def _style(self, request: Request) -> Style:
        if "tools" in self._wire.lacks:
            return "json"
        if not self._wire.binds_thinking:
            return "fixed_tools"
        # A conversation that the first release began keeps the tools that its thinking is bound to.
        replies = (message for message in request.prompt.messages if message.role == "assistant")
        first = next(replies, None)
        return "native" if first and is_first_release(first.provider) else "fixed_tools"

    def _blank(self, request: Request, style: Style) -> Transcript:
        """Return the transcript with only the instructions and tools, converted once."""
        prompt, schema = request.prompt, request.output_schema
        is_unchanged = not request.run.data and prompt.withheld in ((), (READ_RESULT,))
        is_unchanged = is_unchanged and not any(tool is READ_RESULT for tool in prompt.tools)
        sources = schema, *prompt.tools, None, *prompt.withheld
        key = style, is_unchanged, prompt.instructions, *map(id, sources)
        with self._lock():
            kept = self._blanks.pop(key, None)
            if kept is None:
                signer = None if "thinking" in self._wire.lacks else self._signer
                wording = Wording(prompt, schema, style)
                form = Form(self._wire, wording, signer, self._refused_signatures, is_unchanged)
                kept = Transcript(form), sources  # held, so that their ids stay theirs
            self._blanks[key] = kept
            if len(self._blanks) > _MOST_FORMS:
                del self._blanks[next(iter(self._blanks))]
        return kept[0]

    def _max_tokens(self, prompt_tokens: int) -> int | None:
        """Servers such as vLLM refuse a request whose prompt and longest reply do not both fit."""
        wanted, context = self._settings.max_tokens or self._wire.max_tokens, self._settings.context
        if context is None:
            return wanted
        if (room := context - prompt_tokens) <= 0:
            message = (
                f"The prompt has about {prompt_tokens:,} tokens, and the context of "
                f"{self._wire.model} is taken to be {context:,}. If the server has more, "
                "say so with provider(..., context=TOKENS)."
            )
            raise ClassifiedError(Failure("limit", "ContextWindowExceeded", message))
        room -= min(prompt_tokens // 4 + 64, room // 2)  # the prompt's size is only an estimate
        return min(wanted or context // 4 or 1, room)

    def _learn(
        self, failure: Failure, sent: Transcript, options: Options, lacks: frozenset[str]
    ) -> Failure:
        """Note a feature that the server has refused, and return the failure to record."""
        used = self._features(sent, options, lacks)
        feature = next((each for each in used if refuses(failure, each)), None)
        if feature is None:
            advice = self._advice if failure.status in (404, 405) else ""
            return failure._replace(message=f"{failure.message} {advice}".strip())
        if feature == "tools" and self._settings.mode == "native":
            advice = f'{failure.message} For a model without tool calls, set mode="json".'
            return Failure("invalid_input", "ToolsRefused", advice, failure.status)
        with self._lock():
            if feature == "signatures":
                self._refused_signatures.update(sent.signed)
            else:
                self._wire.lacks |= {feature}
            self._blanks.clear()
        message = f"{failure.message} The model is asked again {_WITHOUT[feature]}."
        return Failure("invalid_input", FEATURE_REFUSED, message, failure.status)

    def _features(self, sent: Transcript, options: Options, lacks: frozenset[str]) -> Iterator[str]:
        """Yield what a request may have used that it could do without."""
        used = {
            "signatures": sent.signed,
            "thinking": sent.signed,
            "tools": sent.form.wording.tools,
            "schema": options.response_schema,
        }
        features = "signatures", *self._wire.optional, "tools"
        return (each for each in features if each not in lacks and used.get(each, True))
