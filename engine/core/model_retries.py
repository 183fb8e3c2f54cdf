"""What follows a failed model turn: a retry, a correction, the next model, or the end. Pure."""

from backtrail.engine.agents.agent import Agent
from backtrail.engine.models.protocol import FEATURE_REFUSED, Provider
from backtrail.engine.models.reply import Model
from backtrail.events import TRANSIENT_KINDS, Error, Then, Thought
from backtrail.projections.run.state import RunState
from backtrail.tools.policy import BREAKER_OPEN, Retry

_RETRY = Retry(backoff=0.5)
_INVALID_IN_A_ROW = 2
_MOST_FEATURES = 5


def current_model(agent: Agent, state: RunState) -> Model | Provider:
    """Return the model to ask. Each step starts again with the first one."""
    if not state.said:
        return agent.models[0]
    return agent.models[min(_failures(state)[0], len(agent.models) - 1)]


def after_failure(
    agent: Agent, state: RunState, error: Error, retry_after: float | None, now: float
) -> Then | None:
    """Choose what follows a failed reply. None fails the run."""
    fallbacks, earlier = _failures(state)
    if (
        error.type == FEATURE_REFUSED
        and sum(e.type == error.type for e in earlier) < _MOST_FEATURES
    ):
        return Then(do="retry")
    has_next = fallbacks + 1 < len(agent.models)
    if error.kind in TRANSIENT_KINDS and not (has_next and error.type == BREAKER_OPEN):
        retries = sum(e.kind in TRANSIENT_KINDS for e in earlier)
        if (delay := _RETRY.delay(retries, retry_after, seed=state.id)) is not None:
            return Then(do="retry", at=now + delay)
    invalid = sum(e.kind == "bad_output" for e in (*earlier, error))
    if error.kind == "bad_output" and invalid < _INVALID_IN_A_ROW:
        return Then(do="retry")
    if has_next:
        return Then(do="fallback")
    return Then(do="pause") if agent.pause_on_model_failure else None


def _failures(state: RunState) -> tuple[int, list[Error]]:
    """How many models have been given up on for this turn, and the errors of the current one."""
    fallbacks, errors = 0, []
    for remark in reversed(state.said):
        if isinstance(remark, Thought):
            if not (remark.error and remark.then) or remark.then.do == "pause":
                break
            fallbacks += remark.then.do == "fallback"
            if not fallbacks:
                errors.append(remark.error)
    return fallbacks, errors
