import asyncio

from pydantic import BaseModel

from backtrail import Agent, Call, Image, Reply, ToolError, Usage, register_secret, tool
from backtrail.engine.models.protocol import Provider
from support.agents import of_type, reasons, scripted
from support.waiting import eventually


class Canned(Provider):
    """Gives each reply in turn, raising those that are exceptions, and then repeats the last."""

    def __init__(self, *replies, name="canned"):
        self.name, self.replies, self.prompts = name, list(replies), []

    async def reply(self, request):
        self.prompts.append(request.prompt)
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if isinstance(reply, Exception):
            raise reply
        return reply


class Total(BaseModel):
    amount: float


def busy(retry_after=1000):
    return ToolError("slow down", kind="rate_limit", retry_after=retry_after)


async def finish(engine, clock, agent):
    run = await engine.run(agent, "go")
    while reasons(run) == ["timer"]:
        clock.now = run.wake_at
        run = await engine.run(agent, id=run.id)
    return run


async def test_a_transient_failure_gets_three_attempts_and_then_the_next_model(timeless, clock):
    first, second = Canned(busy()), Canned(Reply(answer="spare"), name="spare")
    began = clock.now
    run = await finish(timeless, clock, Agent("a", first, fallback_models=[second]))

    assert (run.output, len(first.prompts), clock.now - began) == ("spare", 3, 2000)
    assert second.prompts == first.prompts[:1]


async def test_with_no_model_left_the_run_fails_with_the_last_error(timeless, clock):
    run = await finish(timeless, clock, Agent("a", Canned(busy()), fallback_answer="Sorry."))
    assert (run.status, run.error.kind, run.error.layer, run.output) == (
        "failed",
        "rate_limit",
        "thought",
        "Sorry.",
    )


async def test_a_model_that_is_down_is_spared_by_its_breaker(timeless):
    first = Canned(busy(retry_after=10**6))
    agent = Agent("a", first, fallback_models=[lambda run: Reply(answer="spare")])
    for _ in range(5):
        assert (await timeless.run(agent, "go")).output == "spare"
    assert len(first.prompts) == 3


async def test_an_answer_that_misses_the_contract_goes_back_with_the_reason(timeless):
    usage = Usage(input_tokens=10)
    model = Canned(
        Reply(answer={"sum": 1}, usage=usage), Reply(answer={"amount": "1.5"}, usage=usage)
    )
    run = await timeless.run(Agent("a", model, output=Total), "go")

    assert (run.status, run.output, run.usage.input_tokens) == ("completed", {"amount": 1.5}, 20)
    said, told = model.prompts[1].messages[1:]
    assert (said.role, said.text) == ("assistant", '{"sum":1}')
    assert "amount: Field required" in told.text


async def test_two_invalid_answers_in_a_row_end_in_the_fallback(timeless):
    model = Canned(Reply(answer="twelve"))
    run = await timeless.run(Agent("a", model, output=Total, fallback_answer={"amount": 0}), "go")
    assert (run.status, run.error.type, run.output, len(model.prompts)) == (
        "failed",
        "InvalidAnswer",
        {"amount": 0},
        2,
    )


async def test_a_result_that_the_provider_refuses_can_be_corrected(timeless):
    def model(run):
        if not run.steps:
            return Reply(calls=[Call("fetch")])
        if run.steps[0].observations[0].output == "poison":
            raise ToolError("content refused", kind="invalid_input")
        return Reply(answer="done")

    agent = Agent(
        "a", model, tools=[tool(lambda: "poison", name="fetch")], pause_on_model_failure=True
    )
    run = await timeless.run(agent, "go")
    assert reasons(run) == ["paused"]

    await timeless.correct(run, "c1-1", "[removed]")
    await timeless.resume(run)
    assert (await timeless.run(agent, id=run.id)).status == "completed"


async def test_tokens_reach_followers_with_a_split_secret_masked(engine):
    reference = register_secret("STREAMED", "tangerine-4711")
    streamed = []

    class Streaming(Provider):
        name = "streaming"

        async def reply(self, request):
            await eventually(lambda: asyncio.sleep(0, streamed))
            for piece in ("It is tange", "rine-47", "11, 好的", " now "):
                request.on_text(piece)
            await eventually(lambda: asyncio.sleep(0, "now" in "".join(streamed)))
            return Reply(answer="done")

    task = asyncio.create_task(engine.run(Agent("a", Streaming()), "go", id="r"))
    async for event in engine.follow("r"):
        streamed.append(event.text if event.type == "token" else "")

    assert "".join(streamed) == f"It is {reference}, 好的 now "
    assert await of_type(engine, await task, "token") == []


async def test_an_image_in_a_result_is_shown_as_a_picture(timeless):
    picture = Image.of(b"\x89PNG" * 50_000)
    agent = scripted(Call("look"), tools=[tool(lambda: {"chart": picture}, name="look")])
    shown = agent.prompt(await timeless.run(agent)).messages[1]
    assert (shown.text, shown.images) == ('{"chart":"[image 1]"}', (picture,))
