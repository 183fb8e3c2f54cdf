"""The changes to a run's working data, kept so that a prompt can tell each where it happened."""

from collections.abc import Mapping
from typing import NamedTuple

from pydantic_core import to_json

from backtrail.events import Json
from backtrail.projections.run.chain import Chain

_SMALL_BYTES = 1_000


class DataChange(NamedTuple):
    """The first value of the working data, or one change to it."""

    steps: int
    """How many steps the run had by then."""
    fields: Mapping[str, Json]
    result: Mapping[str, Json] | None
    """All the data after the change. None from the first time that it is large."""


def with_change(
    history: Chain[DataChange], steps: int, fields: Mapping[str, Json], data: Mapping[str, Json]
) -> Chain[DataChange]:
    """Return the history with one more change, which led to `data`."""
    was_small = not history or history[-1].result is not None
    is_small = was_small and len(to_json(data)) <= _SMALL_BYTES
    return history.appended(DataChange(steps, fields, data if is_small else None))
