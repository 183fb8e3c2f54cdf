"""Backtrail's own variables for telemetry. The standard OTEL_* ones are read by the SDK."""

from typing import Annotated, Literal

from pydantic import Field, HttpUrl, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from backtrail.errors import InvalidInput

_PREFIX = "BACKTRAIL_"


class Settings(BaseSettings):
    """The BACKTRAIL_* variables for logs, metrics and alerts."""

    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True)

    log_format: Literal["text", "json"] = "text"
    metrics_port: Annotated[int, Field(ge=0, le=65535)] | None = None
    metrics_host: str = "127.0.0.1"
    alert_webhook: HttpUrl | None = Field(default=None, repr=False)
    alert_format: Literal["generic", "slack", "wecom"] | None = None
    alert_cooldown: float = Field(default=3600, ge=1, le=7 * 86_400)
    alert_interval: float = Field(default=60, ge=0.1, le=86_400)
    weekly_report: str = "fri 09:00"


def read_settings() -> Settings:
    """Read the settings from the environment, and name the variable if one is invalid."""
    try:
        return Settings()
    except ValidationError as error:
        problem = error.errors()[0]  # its input is left out: a webhook's address is a secret
        name = _PREFIX + str(problem["loc"][0]).upper()
        raise InvalidInput(f"{name}: {problem['msg']}.") from None
