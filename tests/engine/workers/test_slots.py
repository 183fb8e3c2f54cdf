import asyncio

from hypothesis import given
from hypothesis import strategies as st

from backtrail import RunState
from backtrail.engine.workers.slots import Slots
from backtrail.engine.workers.wakeup_handler import slots_needed


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 6), st.booleans()), max_size=12))
def test_slots_are_given_in_order_and_never_lost_or_exceeded(requests):
    async def scenario():
        slots, served, held = Slots(4), [], []

        async def use(number, count):
            await slots.take(count)
            served.append(number)
            held.append(count)
            try:
                assert sum(held) <= 4
                await asyncio.sleep(0)
            finally:
                held.remove(count)
                slots.give(count)

        async def ask(number, count, turns, gives_up):
            task = asyncio.create_task(use(number, count))
            for _ in range(turns):
                await asyncio.sleep(0)
            if gives_up:
                task.cancel()
            await asyncio.wait([task])
            assert task.cancelled() or not task.exception()

        await asyncio.gather(*(ask(number, *each) for number, each in enumerate(requests)))
        assert served == sorted(served)
        assert [slots.take_now() for _ in range(5)] == [True] * 4 + [False]

    asyncio.run(scenario())


def needed(deaths, limit, concurrency):
    state = RunState("run", crashes=max(deaths - 1, 0), worker="dead" if deaths else None)
    return slots_needed(state, limit, concurrency)


def test_a_suspect_gets_ever_less_company():
    assert [needed(deaths, 5, 64) for deaths in range(6)] == [1, 1, 4, 16, 64, 1]


@given(st.integers(2, 10**6), st.integers(1, 10_000))
def test_the_last_chance_is_taken_alone(limit, concurrency):
    assert needed(limit - 1, limit, concurrency) == concurrency
    assert 1 <= needed(2, limit, concurrency) <= concurrency
