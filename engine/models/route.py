"""Choose between a small and a large model, turn by turn."""

from collections.abc import Callable
from itertools import chain
from typing import cast

from backtrail.engine.models.protocol import FEATURE_REFUSED, BadReply, Provider, Request
from backtrail.engine.models.reply import Model, Reply
from backtrail.engine.models.resolve import AnyModel, resolve_model
from backtrail.errors import InvalidInput
from backtrail.events import Thought
from backtrail.projections.run.state import RunState
from backtrail.tools.execution.awaitable import awaitable


class Route(Provider):
    """A model that uses `small`, but `large` when `when(run)` is true or a reply just failed."""

    def __init__(
        self,
        small: AnyModel,
        large: AnyModel,
        *,
        when: Callable[[RunState], object] = lambda run: False,
    ) -> None:
        if not callable(when):
            raise InvalidInput(f"Route: when must be a function of the run, not {when!r}.")
        self._small, self._large, self._when = resolve_model(small), resolve_model(large), when
        self.name = f"{_name(self._small)} or {_name(self._large)}"
        spares = (getattr(each, "fallbacks", ()) for each in (self._large, self._small))
        self.fallbacks = (self._large, *chain(*spares))
        if isinstance(self._large, Provider):
            self.prompt_tokens = self._large.prompt_tokens

    async def reply(self, request: Request) -> Reply | BadReply:
        """Pick the model for this step, and return its reply."""
        run = request.run
        needs_large = _has_just_failed(run) or await awaitable(self._when, self.name)(run)
        model = self._large if needs_large else self._small
        if isinstance(model, Provider):
            return await model.reply(request)
        return cast(Reply, await awaitable(model, self.name)(run))


def _has_just_failed(run: RunState) -> bool:
    errors = (said.error for said in reversed(run.said) if isinstance(said, Thought))
    return bool(next((e for e in errors if not (e and e.type == FEATURE_REFUSED)), None))


def _name(model: Model | Provider) -> str:
    return model.name if isinstance(model, Provider) else getattr(model, "__name__", "function")
