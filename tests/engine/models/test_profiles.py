"""A request is shaped as Pydantic AI's provider classes would have it, without their SDKs."""

from importlib import import_module
from itertools import product

import pytest
from pydantic import BaseModel
from pydantic_ai.models import known_model_names
from pydantic_ai.providers import infer_provider_class

from backtrail.engine.models.settings import APIS, Endpoint, Settings
from backtrail.engine.models.wires import direct
from backtrail.engine.models.wires.base import Options
from backtrail.events import ToolSchema

pytestmark = pytest.mark.sweep


class Line(BaseModel):
    title: str = "none"
    size: tuple[int, int] | None = None


class Order(BaseModel):
    lines: list[Line]
    notes: dict[str, str]


@pytest.mark.parametrize("name", ["openai", "openai-chat", "anthropic", "google"])
def test_the_provider_class_would_change_no_request(name, monkeypatch):
    api, prefix = APIS[name], f"{name.removesuffix('-chat')}:"
    kind = getattr(import_module(f"backtrail.engine.models.wires.{api.wire.lower()}"), api.wire)
    models = [each.removeprefix(prefix) for each in known_model_names() if each.startswith(prefix)]
    models.append("us.anthropic.claude-sonnet-5-5-v1:0")
    tool = ToolSchema(name="t", description="", parameters=Order.model_json_schema(), effect="read")

    def requests():
        for model, thinking in product(models, [None, False, "minimal", "max"]):
            wire = kind(Endpoint(api, model, api.url, ""), Settings(thinking=thinking, top_p=1))
            fields = wire.fields(Options("", 99_999, 1, True, True, None))
            yield fields, wire.head("Help.", [tool]), wire.binds_thinking

    ours = list(requests())
    monkeypatch.setattr(
        direct, "model_profile", lambda vendor, m: infer_provider_class(vendor).model_profile(m)
    )
    assert [(a, b) for a, b in zip(ours, requests(), strict=True) if a != b] == []
    assert len(models) > 5
