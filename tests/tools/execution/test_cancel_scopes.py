import asyncio

import pytest

from backtrail.tools.execution.cancel_scopes import CancelScope, cut_all


async def hang(seconds, group=None):
    with CancelScope(seconds, group) as scope:
        await asyncio.Event().wait()
    return scope.was_cut


async def test_each_scope_ends_at_its_own_deadline_whatever_the_order_they_began_in():
    patient = asyncio.create_task(hang(3600))
    assert await asyncio.gather(hang(0.03), hang(0.01), hang(0.02)) == [True] * 3
    assert not patient.done()
    patient.cancel()


async def test_a_scope_that_was_left_in_time_cuts_nothing_later():
    with CancelScope(0.01) as scope:
        pass
    assert await hang(0.03)
    assert not scope.was_cut


async def test_a_group_cuts_its_scopes_but_not_a_protected_one():
    group = {}
    other = asyncio.create_task(hang(None, group))
    with CancelScope(0.001, group) as scope:
        await asyncio.sleep(0)
        scope.protect()
        cut_all(group)
        assert await other
    assert not scope.was_cut


async def test_a_cancellation_from_outside_passes_through_a_scope_that_was_cut_too():
    group = {}
    task = asyncio.create_task(hang(None, group))
    await asyncio.sleep(0)
    next(iter(group)).cut()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_a_time_limit_holds_in_the_clean_up_of_a_cancelled_task():
    asyncio.current_task().cancel()
    with pytest.raises(asyncio.CancelledError):
        await asyncio.sleep(0)
    assert await hang(0.001)
    asyncio.current_task().uncancel()
