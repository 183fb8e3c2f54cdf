"""Query parameters that the pages and the API share."""

from typing import Annotated, Any

from fastapi import Query
from pydantic import BaseModel, Field, model_validator

from backtrail.projections.report.period import Scope


class _Filter(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A form sends its empty fields too."""
        return {name: value for name, value in given.items() if value != ""}


class Period(_Filter):
    """Selects runs by agent and start time."""

    agent: str | None = None
    week: str | None = Field(default=None, description="Such as 2026-W53, `this` or `last`.")
    since: str | None = Field(
        default=None, description="Runs that started at or after this date or time."
    )
    until: str | None = Field(
        default=None, description="Runs that started before this date or time."
    )
    all: bool = False

    @property
    def scope(self) -> Scope:
        return Scope(
            agent=self.agent, week=self.week, since=self.since, until=self.until, all=self.all
        )


class Paging(_Filter):
    """Selects one page of a list."""

    limit: int = Field(default=50, ge=1, le=1000)
    offset: int = Field(default=0, ge=0, le=10**9)


class RunFilter(Period, Paging):
    """Selects one page of the runs that match a search."""

    search: str | None = Field(
        default=None, description="Text in the id, the input, a call or an error."
    )
    status: str | None = None
    mode: str | None = None
    version: str | None = None


PeriodQuery = Annotated[Period, Query()]
PagingQuery = Annotated[Paging, Query()]
RunQuery = Annotated[RunFilter, Query()]
