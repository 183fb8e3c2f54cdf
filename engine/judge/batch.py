"""The judge's requests and replies, as lines of OpenAI's batch format."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TextIO

from pydantic import AliasPath, BaseModel, Field, ValidationError

from backtrail.engine.judge.answer import strict_schema
from backtrail.engine.judge.question import INSTRUCTIONS
from backtrail.engine.models.settings import APIS
from backtrail.errors import InvalidInput
from backtrail.events import Json
from backtrail.events.errors import explain
from backtrail.events.values import as_text

_BODY = ("response", "body")


class BatchReply(NamedTuple):
    """One line of a file of replies."""

    run_id: str
    model: str
    text: str
    problem: str
    """Why it holds no answer, if it holds none."""


class _Line(BaseModel):
    custom_id: str
    response: dict[str, Json] | None = None
    error: Json = None
    model: str | None = Field(None, validation_alias=AliasPath(*_BODY, "model"))
    text: str | None = Field(
        None, validation_alias=AliasPath(*_BODY, "choices", 0, "message", "content")
    )


def request_line(run_id: str, question: str, model: str) -> str:
    """Return the request about one run, as a line of JSON. Its `custom_id` is the run's id."""
    api, _, name = model.partition(":")
    body = {"model": name if api in APIS else model} if model else {}
    answer = {"name": "finding", "strict": True, "schema": strict_schema()}
    rest = {
        "messages": [
            {"role": "system", "content": INSTRUCTIONS},
            {"role": "user", "content": question},
        ],
        "response_format": {"type": "json_schema", "json_schema": answer},
    }
    request = {"custom_id": run_id, "method": "POST", "url": "/v1/chat/completions"}
    return json.dumps(request | {"body": body | rest}) + "\n"


@contextmanager
def request_file(path: Path) -> Iterator[TextIO]:
    """Open a file to write requests to."""
    try:
        with path.open("w", encoding="utf-8", newline="\n") as file:
            yield file
    except OSError as error:
        raise InvalidInput(f"{path} cannot be written: {error.strerror}.") from None


def read_replies(path: Path) -> list[BatchReply]:
    """Return a file's replies. If any line is no batch reply, the whole file is refused."""
    try:
        with path.open(encoding="utf-8-sig") as lines:
            replies = list(_replies(lines, path))
    except (OSError, UnicodeDecodeError) as error:
        raise InvalidInput(f"{path} cannot be read as UTF-8 text: {error}.") from None
    if not replies:
        raise InvalidInput(f"{path} holds no replies. Give the batch's output file.")
    return replies


def _replies(lines: Iterator[str], path: Path) -> Iterator[BatchReply]:
    for number, text in enumerate(lines, 1):
        if not text.strip():
            continue
        try:
            line = _Line.model_validate_json(text)
            fault = "" if line.response or line.error else "it has no `response` and no `error`"
        except ValidationError as error:
            fault = explain(error)
        if fault:
            raise InvalidInput(
                f"Line {number} of {path} is no reply in OpenAI's batch format: {fault}. "
                "Nothing was recorded. Give the batch's output file."
            )
        failed = line.error or line.text is None
        problem = f"no answer came: {as_text(line.error or line.response):.200}" if failed else ""
        yield BatchReply(line.custom_id, line.model or "", line.text or "", problem)
