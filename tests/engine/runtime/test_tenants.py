"""Nothing of one tenant's reaches another's run."""

import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backtrail import (
    LAST_GOOD,
    Agent,
    Call,
    Debugger,
    IdTaken,
    InvalidInput,
    LeanMode,
    Memory,
    Provider,
    Reply,
    Retry,
    ToolError,
    tool,
)
from backtrail.engine.models.cache import Cached
from backtrail.testing import memory_engine
from support.agents import results, scripted

TENANTS = "acme", "globex", None


@pytest.fixture
async def memory():
    async with memory_engine() as engine:
        yield engine


class Words:
    """Embeds by a hash of each word, so that equal texts match."""

    name = "words"

    def embed(self, texts):
        for text in texts:
            hashes = {zlib.crc32(word.encode()) % 16 for word in text.split()}
            yield [float(at in hashes) + 0.01 for at in range(16)]


class Shop:
    """No tool takes `ctx`, and all get the same arguments. Each answers for whoever is asking."""

    def __init__(self):
        self.asking, self.is_down, self.paid = None, False, []

        async def look():
            if self.is_down:
                raise ToolError("down", "unavailable")
            return f"<{self.asking}>"

        async def pay():
            self.paid.append(self.asking)
            return f"<{self.asking}>"

        reads = {"effect": "read", "breaker": None, "on": {"transient": Retry(1)}}
        tools = [
            tool(look, name="cached", cache=3600, **reads),
            tool(look, name="stale", fallback=[LAST_GOOD], **reads),
            tool(pay, key=lambda args: "order 17"),
            Memory(model=Words(), min_similarity=-1).tool,
        ]
        shop = self

        class Oracle(Provider):
            name = "oracle"

            async def reply(self, request):
                return Reply(answer=f"<{shop.asking}>")

        tools.append(Agent("oracle", Cached(Oracle(), 3600)).as_tool())
        child = Agent("child", self.model, tools=tools)
        self.agent = Agent("shop", self.model, tools=[*tools, child.as_tool()])

    async def model(self, run):
        if run.steps:
            return Reply(answer=run.steps[0].observations[0].output)
        name, _, rest = run.input.partition(" ")
        args = {"child": {"task": rest}, "oracle": {"task": "?"}, "recall": {"situation": "pay"}}
        return Reply(calls=[Call(name, args.get(name, {}))])


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(TENANTS),
            st.sampled_from(["cached", "stale", "pay", "recall", "oracle"]),
            st.sampled_from(["itself", "sub-agent", "later turn", "fork", "outage"]),
        ),
        min_size=6,
        max_size=14,
    )
)
async def test_no_value_crosses_between_tenants(requests):
    shop = Shop()
    async with memory_engine() as engine:
        for tenant, name, way in requests:
            shop.asking, shop.is_down = tenant, way == "outage"
            task = f"child {name}" if way == "sub-agent" else name
            run = await engine.run(shop.agent, task, tenant=tenant)
            if way == "later turn":
                run = await engine.run(shop.agent, task, continues=run)
            elif way == "fork":
                run = await Debugger(engine).fork(run, shop.agent, at=1)

            recorded = repr(await engine.events(run))
            assert run.tenant == tenant
            assert [other for other in TENANTS if f"<{other}>" in recorded] in ([], [tenant])
            assert not (name == "recall" and run.steps[0].observations[0].error)
    assert sorted(shop.paid, key=str) == sorted(
        {t for t, name, _ in requests if name == "pay"}, key=str
    )


async def test_a_tenant_recalls_its_own_runs(memory):
    shop = Shop()
    for shop.asking in ("acme", "globex"):
        await memory.run(shop.agent, "pay", tenant=shop.asking)
    recalled = repr((await memory.run(shop.agent, "recall", tenant="acme")).output)
    assert ("<acme>" in recalled, "<globex>" in recalled) == (True, False)


@pytest.mark.parametrize(
    ("kind", "other"), [("rate_limit", "fine"), ("unavailable", "BreakerOpen")]
)
async def test_a_tenant_s_rate_limit_opens_only_its_own_breaker(memory, kind, other):
    @tool(effect="read", on={"transient": Retry(1)})
    async def look(ctx):
        if ctx.run.tenant == "acme":
            raise ToolError("no", kind)
        return "fine"

    extra = tool(lambda: 1, name="extra", effect="read", optional=True)
    agent = scripted(Call("look"), tools=[look, extra], lean_mode=LeanMode(min_calls=2))
    noisy = [results(await memory.run(agent, "go", tenant="acme")) for _ in range(4)]
    quiet = await memory.run(agent, "go", tenant="globex")

    assert (noisy[-1], results(quiet)) == (["BreakerOpen"], [other])
    assert bool(quiet.withdrawn) == (kind == "unavailable")


@pytest.mark.parametrize("how", ["run", "submit"])
async def test_another_tenant_s_id_and_history_are_refused(memory, how):
    agent, start = scripted(), getattr(memory, how)
    await memory.run(agent, "go", id="17", tenant="acme")

    for other in ("globex", None):
        with pytest.raises(IdTaken, match="another tenant's"):
            await start(agent, "go", id="17", tenant=other)
    with pytest.raises(InvalidInput, match="another tenant's"):
        await start(agent, "more", continues="17", tenant="globex")
    for bad in ("", 17, "x" * 201):
        with pytest.raises(InvalidInput, match="tenant"):
            await start(agent, "go", tenant=bad)
    assert (await memory.run(agent, id="17")).tenant == "acme"


async def test_a_tenant_s_rate_limit_does_not_shut_the_model_for_others(memory):
    class Throttled(Provider):
        name = "throttled"

        async def reply(self, request):
            if request.run.tenant == "acme":
                raise ToolError("slow down", "rate_limit", retry_after=10**6)
            return Reply(answer="fine")

    agent = Agent("desk", Throttled())
    for _ in range(5):
        last = await memory.run(agent, "go", tenant="acme")
        await memory.services.close()  # breakers count in the background
    quiet = await memory.run(agent, "go", tenant="globex")
    assert ("BreakerOpen" in repr(await memory.events(last)), len(quiet.said)) == (True, 1)
