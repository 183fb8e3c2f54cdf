"""Delivery to the user's webhook, spaced by cooldowns that all processes share."""

import logging
from dataclasses import dataclass, field
from typing import Literal

import httpx

from backtrail.engine.log.protocol import digest
from backtrail.engine.resilience.periods import is_within
from backtrail.engine.runtime.backend import Backend
from backtrail.errors import ServerError
from backtrail.events import Json
from backtrail.events.values import map_text
from backtrail.observability.telemetry.settings import Settings
from backtrail.projections.report.formats.as_digest import inert
from backtrail.projections.run.state import iso
from backtrail.tools.secrets.masking import mask

logger = logging.getLogger("backtrail")

_FORMAT_OF_HOST = {"hooks.slack.com": "slack", "qyapi.weixin.qq.com": "wecom"}
_WECOM_BYTES = 2048
_ANSWER_WITHIN = 5
_NEVER_ACCEPTED = {400, 413, 422}


class _MessageRefused(ServerError):
    """The webhook refuses this particular message, so sending it again is no use."""


@dataclass(frozen=True)
class Alert:
    """One message for the webhook."""

    type: str
    about: str
    """Its subject. Alerts of the same type and subject share a cooldown."""
    text: str
    severity: Literal["info", "warning", "critical"] = "warning"
    details: dict[str, Json] = field(default_factory=dict)
    once: bool = False
    """True of a one-off event, which is never sent again. False of a condition that may last."""


class Webhook:
    """Sends alerts to the user's webhook, in its format and with secrets masked."""

    def __init__(self, backend: Backend, settings: Settings) -> None:
        self._kv, self._clock = backend.kv, backend.clock
        self._url, self._cooldown = httpx.URL(str(settings.alert_webhook)), settings.alert_cooldown
        self._format = settings.alert_format or _FORMAT_OF_HOST.get(self._url.host, "generic")
        self._client = httpx.AsyncClient(timeout=_ANSWER_WITHIN)
        logging.getLogger("httpx").addFilter(self._omits_address)

    async def aclose(self) -> None:
        logging.getLogger("httpx").removeFilter(self._omits_address)
        await self._client.aclose()

    async def is_due(self, type: str, about: str) -> bool:
        _, sent_at = await self._kv.get(_key(type, about))
        return self._has_cooled(sent_at, once=False)

    def _has_cooled(self, sent_at: float | None, once: bool) -> bool:
        return sent_at is None or not (
            once or is_within(sent_at, sent_at + self._cooldown, self._clock())
        )

    async def send(self, alert: Alert) -> bool:
        """Send the alert, or return False during its cooldown. Raise if the webhook fails."""
        key = _key(alert.type, alert.about)
        _, last_sent = await self._kv.get(key)
        if not self._has_cooled(last_sent, alert.once):
            return False
        try:
            await self.post(alert, digest(f"{key} {last_sent}"))
        except _MessageRefused as error:  # it must not hold up all that follow
            logger.error("%s This alert is dropped: %r", error, mask(alert.text))
        await self._kv.put(key, self._clock())
        return True

    def _body(self, alert: Alert, alert_id: str) -> Json:
        text = "\n".join(map(inert, mask(alert.text).splitlines()))
        headed = f"Backtrail{'' if alert.severity == 'info' else ' ' + alert.severity}: {text}"
        if self._format == "slack":
            return {"text": headed.replace("&", "&amp;"), "mrkdwn": False, "unfurl_links": False}
        if self._format == "wecom":
            content = headed.encode()[:_WECOM_BYTES].decode(errors="ignore")
            return {"msgtype": "text", "text": {"content": content}}
        return {
            "id": alert_id,
            "type": alert.type,
            "severity": alert.severity,
            "time": iso(self._clock()),
            "text": text,
            "details": map_text(alert.details, mask),
        }

    async def post(self, alert: Alert, alert_id: str) -> None:
        try:
            reply = await self._client.post(self._url, json=self._body(alert, alert_id))
        except httpx.HTTPError as error:
            raise ServerError(self._refusal(f"gave no answer ({type(error).__name__})")) from None
        if not reply.is_success:
            kind = _MessageRefused if reply.status_code in _NEVER_ACCEPTED else ServerError
            raise kind(self._refusal(f"answered {reply.status_code}"))
        if self._format == "wecom":
            self._check_wecom(reply)

    def _check_wecom(self, reply: httpx.Response) -> None:
        """Raise if the body holds an error, since WeCom answers 200 even then."""
        try:
            code = reply.json()["errcode"]
        except (ValueError, LookupError, TypeError):
            raise ServerError(self._refusal("did not answer as WeCom does")) from None
        if code:
            raise ServerError(self._refusal(f"answered with WeCom's error {code!r:.20}"))

    def _refusal(self, what: str) -> str:
        return (
            f"The webhook at {self._url.host} {what}. "
            "Check BACKTRAIL_ALERT_WEBHOOK and BACKTRAIL_ALERT_FORMAT."
        )

    def _omits_address(self, record: logging.LogRecord) -> bool:
        """Filter out httpx's log records of the webhook's address, which is a credential."""
        return not (isinstance(record.args, tuple) and self._url in record.args)


def _key(type: str, about: str) -> str:
    return f"alert.{type}.{digest(about)}"
