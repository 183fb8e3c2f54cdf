"""What Pydantic AI knows of a model, without the vendor's SDK, which takes seconds to import."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic_ai import JsonSchemaTransformer
from pydantic_ai.profiles.anthropic import anthropic_model_profile
from pydantic_ai.profiles.google import google_model_profile
from pydantic_ai.profiles.openai import openai_model_profile
from pydantic_ai.providers import infer_provider_class

_BEDROCK_ID = re.compile(r"(?:.*[./])?anthropic\.(.+?)(?:-v\d+(?::\d+)?)?")
_NO_MINIMAL_EFFORT = re.compile(r"gpt-5\.[1-5]")


class _Untitled(JsonSchemaTransformer):
    def transform(self, schema: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in schema.items() if name not in ("title", "$schema")}


def model_profile(vendor: str, model: str) -> Mapping[str, Any]:
    """Return the profile of a vendor's model, with the rules that its provider class would add."""
    if vendor == "anthropic":
        name = on_bedrock[1] if (on_bedrock := _BEDROCK_ID.fullmatch(model)) else model
        return {"json_schema_transformer": _Untitled, **(anthropic_model_profile(name) or {})}
    if vendor == "google":
        return google_model_profile(model) or {}
    if vendor == "openai":
        profile: dict[str, Any] = {**openai_model_profile(model)}
        if _NO_MINIMAL_EFFORT.match(model):
            profile["openai_supports_minimal_reasoning_effort"] = False
        if model.startswith(("gpt-6.2-", "gpt-6.3-")):
            profile["openai_responses_stable_instructions_as_input"] = True
        return profile
    # Only its provider class knows which family each of Ollama's names belongs to.
    return infer_provider_class(vendor).model_profile(model) or {}
