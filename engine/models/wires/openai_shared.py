"""What OpenAI's two APIs have in common."""

import os
from collections.abc import Mapping
from typing import Any

from pydantic_ai.profiles.openai import OPENAI_REASONING_EFFORT_MAP

from backtrail.engine.models.settings import Settings
from backtrail.events.attachments import Attachment, Document

_EFFORTS = "none", "minimal", "low", "medium", "high", "xhigh", "max"
_ACCOUNT = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}


def openai_headers(key: str, settings: Settings) -> dict[str, str]:
    """Return the key's header, and the environment's account if the key is the environment's."""
    if not key:
        return {}
    account = {name: os.environ.get(variable) for name, variable in _ACCOUNT.items()}
    own = {name: value for name, value in account.items() if value and not settings.api_key}
    return {"authorization": f"Bearer {key}"} | own


def effort(settings: Settings, profile: Mapping[str, Any]) -> str | None:
    """Return the reasoning effort that the model accepts and that is nearest to `thinking`."""
    if (thinking := settings.thinking) is None:
        return None
    if accepted := profile.get("openai_reasoning_efforts"):
        wanted = _EFFORTS.index(OPENAI_REASONING_EFFORT_MAP[thinking] or "none")
        wanted += thinking == "max"
        known = (each for each in reversed(_EFFORTS) if each in accepted)
        return min(known, key=lambda each: abs(_EFFORTS.index(each) - wanted))
    if thinking is False and profile.get("thinking_always_enabled"):
        return None
    if thinking == "minimal" and not profile.get("openai_supports_minimal_reasoning_effort", True):
        return "low"
    return OPENAI_REASONING_EFFORT_MAP[thinking]


def refused_sampling(settings: Settings, profile: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the settings that OpenAI's models refuse while they reason."""
    reasons = profile.get("thinking_enabled_by_default") or profile.get("thinking_always_enabled")
    if settings.thinking is not None:
        reasons = effort(settings, profile) != "none"
    return ("temperature", "top_p") if reasons and profile.get("openai_supports_reasoning") else ()


def data_url(attachment: Attachment) -> str:
    """Return an attachment as a `data:` URL."""
    return f"data:{attachment.media_type};base64,{attachment.base64}"


def file_fields(document: Document) -> dict[str, str]:
    """Return a PDF's name and data."""
    return {"filename": document.name or "document.pdf", "file_data": data_url(document)}
