"""Reconstructs a model's reply from the events that were recorded for it."""

import math
from collections.abc import Sequence
from contextlib import suppress

from pydantic_core import from_json

from backtrail.engine.models.protocol import BadReply
from backtrail.engine.models.reply import Call, Reply
from backtrail.events import Action, Event, Observation, Thought


def replies(turn: Sequence[Event]) -> list[Reply | BadReply]:
    """Return the possible replies, likeliest first, or none if the record lacks what mattered."""
    thought = turn[0]
    assert isinstance(thought, Thought)
    error, usage, cost = thought.error, thought.usage, thought.cost
    if error is None:
        refusals = (seen.error for seen in turn if isinstance(seen, Observation))
        if any(refusal and refusal.type == "SecretInArguments" for refusal in refusals):
            return []
        calls = [Call(a.tool, a.args, a.provider_id) for a in turn if isinstance(a, Action)]
        return [Reply(thought.text, calls, thought.answer, usage=usage, cost=cost)]
    if error.type == "StepLimit":
        return [Reply(thought.text, [Call("")], thought.answer, usage=usage, cost=cost)]
    if error.layer != "thought" or error.is_giving_up:
        return []
    if error.type == "InvalidAnswer":  # stored as text, whether it was text or not
        answers = [thought.text]
        with suppress(ValueError):
            answers.insert(0, from_json(thought.text))
        return [Reply(answer=answer, usage=usage, cost=cost) for answer in answers]
    # Its Retry-After is not stored. If no retry followed, it may have been too long for one.
    wait = None if thought.then and thought.then.do == "retry" else math.inf
    return [BadReply(error, thought.text, usage=usage, cost=cost, retry_after=wait)]
