"""The judge's answer, and the checks that it must pass before it is recorded."""

import json
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, Field

from backtrail.engine.judge.question import CATEGORIES, Question
from backtrail.engine.judge.transcript import MARGIN
from backtrail.events import Json

if TYPE_CHECKING:
    Category = str
else:
    Category = Literal[tuple(CATEGORIES)]

_SHORTEST_QUOTATION = 8
"""Bytes. A shorter one would be found in any run."""


class Answer(BaseModel):
    """Where and why a run went wrong."""

    verdict: Literal["failed", "passed", "cannot_tell"]
    sentence: str = Field(default="", max_length=1000)
    step: int | None = None
    call_id: str | None = None
    quotation: str | None = Field(default=None, max_length=2000)
    category: Category | None = None
    mode: str | None = None

    @property
    def passed(self) -> bool | None:
        """The verdict as a finding holds it."""
        return None if self.verdict == "cannot_tell" else self.verdict == "passed"


@cache
def strict_schema() -> Json:
    """Return the answer's JSON Schema as OpenAI's strict mode wants it: every field is required."""
    schema = json.loads(
        json.dumps(Answer.model_json_schema()),
        object_hook=lambda node: {
            k: v for k, v in node.items() if k not in ("default", "maxLength")
        },
    )
    return schema | {"required": list(Answer.model_fields), "additionalProperties": False}


def checked(answer: Answer, question: Question) -> Answer:
    """Return the answer if the log bears it out. Raises `ValueError` with what is wrong."""
    sentence, run = " ".join(answer.sentence.split()), question.run
    if answer.verdict != "failed":
        return Answer(verdict=answer.verdict, sentence=sentence)
    if not (sentence and answer.category):
        raise ValueError('the verdict "failed" needs a sentence and a category')
    if answer.step is None or not 1 <= answer.step <= len(run.steps) + 1:
        raise ValueError(f"expected a step from 1 to {len(run.steps) + 1}; found {answer.step}")
    calls = run.step(answer.step).actions if answer.step <= len(run.steps) else ()
    if answer.call_id and answer.call_id not in (action.call_id for action in calls):
        raise ValueError(f"step {answer.step} has no call {answer.call_id!r:.40}")
    changes = {
        "sentence": sentence,
        "call_id": answer.call_id or None,
        "quotation": _found_in_the_log(answer.quotation or "", question),
        "mode": _known_mode(answer.mode or "", question),
    }
    return answer.model_copy(update=changes)


def _found_in_the_log(quotation: str, question: Question) -> str:
    """The quotation as the log has it. Only white space, the margin and escaping may differ."""
    readings = [quotation, "\n".join(s.removeprefix(MARGIN) for s in quotation.splitlines())]
    with suppress(ValueError):
        readings.append(json.loads(f'"{quotation}"'))
    texts = [" ".join(passage.text.split()) for passage in question.passages]
    for reading in readings:
        words = " ".join(reading.split())
        is_long = len(words.encode(errors="replace")) >= _SHORTEST_QUOTATION
        if words and any(words in text if is_long else words == text for text in texts):
            return words
    raise ValueError(
        f"the quotation {quotation!r:.80} is not in the run, or is too short; "
        "copy a few words exactly from one passage"
    )


def _known_mode(name: str, question: Question) -> str | None:
    """A mode that was not on offer is dropped, and the finding is grouped by its category."""
    digits = name.strip().lower().removeprefix("fm-")
    for mode in question.modes if len(digits) >= 8 else ():
        if mode.id == f"FM-{digits}" or any(each.startswith(digits) for each in mode.signatures):
            return mode.id
    return None
