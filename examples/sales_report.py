"""A weekly sales report: from the CRM, else from a saved copy, else it says "data missing".

    CRM_URL=https://crm.example backtrail run examples/sales_report.py:reporter 2026-W53

The CRM answers GET /deals?week=2026-W53 with a list like [{"customer": "Acme", "amount": 1200}].
No path through the graph makes up a figure, and the output contract would refuse one.
"""

import os
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from backtrail import Step, ToolContext, ToolError, Workflow, failed, first, ref, tool

CACHE = Path("sales-cache")

Week = Annotated[str, Field(pattern=r"^\d{4}-W\d{2}$")]


class Deal(BaseModel):
    customer: str
    amount: Decimal


class Sales(BaseModel):
    source: Literal["crm", "cache"]
    deals: list[Deal]


class SalesReport(BaseModel):
    model_config = ConfigDict(extra="forbid")

    week: Week
    source: Literal["crm", "cache", "data missing"]
    deals: int | None = None
    revenue: Decimal | None = None
    largest_customer: str | None = None

    @model_validator(mode="after")
    def has_figures_only_with_data(self) -> Self:
        if {self.deals is None, self.revenue is None} != {self.source == "data missing"}:
            raise ValueError("a report has figures if it has a source, and none otherwise")
        return self


@tool(effect="read", timeout=10)
def read_crm(ctx: ToolContext, week: Week) -> Sales:
    """Fetch a week's deals from the CRM."""
    if not (url := os.environ.get("CRM_URL")):
        raise ToolError("CRM_URL is not set.", kind="unavailable")
    deals = ctx.http.get(f"{url}/deals", params={"week": week}).raise_for_status().json()
    return Sales(source="crm", deals=deals)


@tool(effect="idempotent")
def save_copy(week: Week, deals: list[Deal]) -> None:
    """Keep a week's deals for when the CRM is down."""
    CACHE.mkdir(exist_ok=True)
    copy = Sales(source="cache", deals=deals)
    (CACHE / f"{week}.json").write_text(copy.model_dump_json(), "utf-8")


@tool(effect="read")
def read_copy(week: Week) -> Sales:
    """Read the deals that were last fetched for a week."""
    return Sales.model_validate_json((CACHE / f"{week}.json").read_bytes())


def summarise(week: Week, sales: Sales) -> SalesReport:
    totals: dict[str, Decimal] = {}
    for deal in sales.deals:
        totals[deal.customer] = totals.get(deal.customer, 0) + deal.amount
    return SalesReport(
        week=week,
        source=sales.source,
        deals=len(sales.deals),
        revenue=sum(totals.values()),
        largest_customer=max(totals, key=totals.get, default=None),
    )


def admit_missing(week: Week) -> SalesReport:
    return SalesReport(week=week, source="data missing")


week = {"week": ref("input")}
workflow = Workflow(
    "sales_report",
    [
        Step("crm", read_crm, week),
        Step("save", save_copy, week | {"deals": ref("crm.deals")}, optional=True),
        # Only an outage is bridged. A refused password or a changed reply fails the run.
        Step("cache", read_copy, week, when=failed("crm", "transient")),
        Step("missing", admit_missing, week, when=failed("cache")),
        Step("report", summarise, week | {"sales": first("crm", "cache")}),
    ],
    answer=first("report", "missing"),
)
reporter = workflow.agent(output=SalesReport)
