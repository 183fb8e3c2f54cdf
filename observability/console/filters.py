"""Query parameters that the pages and the API share."""

from datetime import date, timedelta
from typing import Annotated, Any, Literal, Self

from fastapi import Query
from pydantic import BaseModel, Field, field_validator, model_validator

from backtrail.errors import InvalidInput
from backtrail.projections.report.period import Owner, Scope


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
    _sees_modes: bool = True  # modes span tenants, so their titles are not a tenant's to see

    @field_validator("metadata")
    @classmethod
    def _without_blank_pairs(cls, pairs: list[str]) -> list[str]:
        return [pair.strip() for pair in pairs if pair.strip()]

    @property
    def owner(self) -> Owner:
        fields: dict[str, str] = {}
        for pair in self.metadata:
            name, equals, value = pair.partition("=")
            if not (name and equals) or fields.setdefault(name, value) != value:
                raise InvalidInput(
                    f"Expected metadata as KEY=VALUE, once for each key; found {pair!r}."
                )
        return Owner(tenant=self.tenant, metadata=fields)

    def limited_to(self, tenant: str | None) -> Self:
        """Return the filter as a caller with this tenant may use it."""
        if not tenant:
            return self
        limited = self.model_copy(update={"tenant": tenant})
        limited._sees_modes = False
        return limited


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
    through: date | None = Field(
        default=None, lt=date(8999, 1, 1), description="The last day, in place of `until`."
    )
    all: bool = False

    @property
    def scope(self) -> Scope:
        if self.through and (self.since or "")[:10] > str(self.through):
            raise InvalidInput(f"The last day, {self.through}, is before the first, {self.since}.")
        until = str(self.through + timedelta(days=1)) if self.through else self.until
        scope = Scope(agent=self.agent, week=self.week, since=self.since, until=until, all=self.all)
        scope["tenant"], scope["metadata"] = self.tenant, self.owner["metadata"]
        return scope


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
        own = self.model_dump(exclude=set(Period.model_fields))
        return own | dict(self.scope) | {"search_modes": self._sees_modes}


class InboxFilter(Whose, Paging):
    """Selects one page of the runs that wait for a person."""

    search: str | None = Field(default=None, description="Text in the id, the input or the call.")
    reason: Literal["approval", "input", "in_doubt"] | None = None
    agent: str | None = None

    @property
    def is_narrowed(self) -> bool:
        return bool(self.model_dump(exclude_defaults=True, exclude=set(Paging.model_fields)))


PeriodQuery = Annotated[Period, Query()]
PagingQuery = Annotated[Paging, Query()]
PagedQuery = Annotated[PagedPeriod, Query()]
SqlQuery = Annotated[SqlFilter, Query()]
InboxQuery = Annotated[InboxFilter, Query()]
RunQuery = Annotated[RunFilter, Query()]
