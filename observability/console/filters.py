"""Query parameters that the pages and the API share."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import date, timedelta
from typing import Annotated, Any, Literal

from fastapi import Depends, Query
from pydantic import BaseModel, Field, field_validator, model_validator

from backtrail.errors import InvalidInput
from backtrail.observability.console.callers import CurrentCaller
from backtrail.projections.report.period import Owner, Scope

_LAST_YEAR = 8999


class _Filter(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A form sends its empty fields too, and a pasted search often has a space around it."""
        if "search" in given:
            given = given | {"search": given["search"].strip()}
        return {name: value for name, value in given.items() if value != ""}


class Whose(_Filter):
    """Selects runs by tenant and metadata."""

    tenant: str | None = None
    metadata: list[str] = Field(default=[], description="KEY=VALUE, once for each key.")

    @field_validator("metadata")
    @classmethod
    def _without_blank_pairs(cls, pairs: list[str]) -> list[str]:
        return [pair.strip() for pair in pairs if pair.strip()]

    @property
    def owner(self) -> Owner:
        fields: dict[str, str] = {}
        for pair in self.metadata:
            name, equals, value = map(str.strip, pair.partition("="))
            if not (name and equals) or fields.setdefault(name, value) != value:
                raise InvalidInput(
                    f"Expected metadata as KEY=VALUE, once for each key; found {pair!r}."
                )
        return Owner(tenant=self.tenant, metadata=fields)


class SqlFilter(Whose):
    """A query, and the runs that its tables hold."""

    q: str = ""


class Period(Whose):
    """Selects runs by owner, agent and start time."""

    agent: str | None = None
    week: str | None = Field(default=None, description="Such as 2026-W53, `this` or `last`.")
    since: str | None = Field(
        default=None, description="Runs that started at or after this date or time."
    )
    until: str | None = Field(
        default=None, description="Runs that started before this date or time."
    )
    through: str | None = Field(default=None, description="The last day, in place of `until`.")
    all: bool = False

    @property
    def scope(self) -> Scope:
        until = _day_after(self.through) if self.through else self.until
        if self.through and until and (self.since or "")[:10] >= until:
            raise InvalidInput(f"The last day, {self.through}, is before the first, {self.since}.")
        scope = Scope(agent=self.agent, week=self.week, since=self.since, until=until, all=self.all)
        scope["tenant"], scope["metadata"] = self.tenant, self.owner["metadata"]
        return scope


def _day_after(day: str) -> str:
    """Checked here and not by the field's type, so that a page can refuse it and keep its form."""
    with suppress(ValueError):
        if (last := date.fromisoformat(day)).year < _LAST_YEAR:
            return str(last + timedelta(days=1))
    raise InvalidInput(f"Expected the last day as a date such as 2026-12-31; found {day!r}.")


class Paging(_Filter):
    """Selects one page of a list."""

    limit: int = Field(default=50, ge=1, le=1000)
    offset: int = Field(default=0, ge=0, le=10**9)


class PagedPeriod(Period, Paging):
    """Selects one page of a period's runs or modes."""


class RunFilter(PagedPeriod):
    """Selects one page of the runs that match a search."""

    search: str | None = Field(
        default=None, description="Text in the id, the input, a call, an error or a mode's title."
    )
    status: str | None = None
    mode: str | None = None
    version: str | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        """The filter as `Review.runs` takes it."""
        return self.model_dump(exclude=set(Period.model_fields)) | dict(self.scope)


class InboxFilter(Whose, Paging):
    """Selects one page of the runs that wait for a person."""

    search: str | None = Field(default=None, description="Text in the id, the input or the call.")
    reason: Literal["approval", "input", "in_doubt"] | None = None
    agent: str | None = None


def _limited(model: type[Whose]) -> Callable[..., Awaitable[Whose]]:
    """Return a dependency that reads a filter, and holds it to the caller's tenant."""

    async def read(caller: CurrentCaller, wanted: Whose) -> Whose:
        return wanted.model_copy(update={"tenant": caller.tenant}) if caller.tenant else wanted

    read.__annotations__["wanted"] = Annotated[model, Query()]
    return read


PeriodQuery = Annotated[Period, Depends(_limited(Period))]
PagingQuery = Annotated[Paging, Query()]
PagedQuery = Annotated[PagedPeriod, Depends(_limited(PagedPeriod))]
SqlQuery = Annotated[SqlFilter, Depends(_limited(SqlFilter))]
InboxQuery = Annotated[InboxFilter, Depends(_limited(InboxFilter))]
RunQuery = Annotated[RunFilter, Depends(_limited(RunFilter))]
