"""The first event of a run."""

from collections.abc import Mapping

from backtrail.engine.agents.agent import Agent
from backtrail.engine.runtime import working_data
from backtrail.engine.runtime.services import Services
from backtrail.engine.runtime.trace_context import current_traceparent
from backtrail.errors import InvalidInput
from backtrail.events import Json, RunStarted
from backtrail.events.values import storable
from backtrail.tools.secrets.masking import refuse_in_name


async def started(
    services: Services,
    agent: Agent,
    input: object,
    *,
    continues: str | None = None,
    data: object = None,
    metadata: Mapping[str, object] | None = None,
    tenant: str | None = None,
    **fields: Json,
) -> RunStarted:
    """Return a run's first event. One that continues another inherits its tenant and data."""
    earlier = () if continues is None else await services.conversations.up_to(continues)
    if earlier and tenant not in (None, earlier[-1].tenant):
        raise InvalidInput(f"Run {continues!r} is another tenant's, and cannot be continued.")
    refuse_in_name("tenant", tenant or "")
    if agent.data:
        data = working_data.stored(
            agent.data, earlier[-1].data if earlier and data is None else data
        )
    elif data is not None:
        raise InvalidInput(f"Agent {agent.name} declares no `data`, so the run can take none.")
    if earlier and earlier[-1].metadata:
        metadata = {**earlier[-1].metadata, **(metadata or {})}
    if earlier and earlier[-1].agent == agent.name and earlier[-1].handed_to in agent.team:
        fields["handed_to"] = earlier[-1].handed_to
    fields.setdefault("traceparent", current_traceparent())
    now = services.clock()
    start = RunStarted(
        at=now,
        agent=agent.name,
        input=storable(input),
        version=agent.version,
        definition=await services.definitions.store(agent, now),
        continues=continues,
        data=data,
        metadata=storable(metadata) if metadata else None,
        tenant=earlier[-1].tenant if earlier else tenant,
        **fields,
    )
    if not start.parent:  # a sub-agent's task is masked already
        await services.definitions.fingerprints.recognise([start], now, max_age=1)
    return start
