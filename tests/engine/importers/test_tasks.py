import pytest

from backtrail.errors import InvalidInput
from backtrail.events import ExpectedCall
from support.transcripts import chat

REFUND = ExpectedCall(name="refund", arguments={"amount": 40})


async def test_the_plain_fields_need_no_option(importer):
    expected = [{"name": "refund", "arguments": {"amount": 40}}, {"name": "notify"}]
    run = await importer.only(chat(task=17, expected=expected, tenant="acme"))
    assert (run.task, run.tenant) == ("17", "acme")
    assert run.expected == (REFUND, ExpectedCall(name="notify"))


async def test_other_fields_can_be_named(importer):
    info = {"case": 0, "actions": [{"name": "refund", "kwargs": {"amount": 40}}]}
    options = {"task": "info.case", "expected": "info.actions", "tenant": "acme"}
    run = await importer.only(chat(info=info, task_id=5), **options)
    assert (run.task, run.expected, run.tenant) == ("0", (REFUND,), "acme")


@pytest.mark.parametrize(("stated", "read"), [([], ()), (None, None), (["Paris"], None)])
async def test_no_calls_differs_from_nothing_stated(importer, stated, read):
    run = await importer.only(chat(expected=stated, task_id=0))
    assert (run.expected, run.task) == (read, "0")


async def test_a_named_field_must_exist_and_list_calls(importer):
    with pytest.raises(InvalidInput, match="'gold' that --expected names"):
        await importer(chat(), expected="gold")
    assert (
        "gold is 7; expected a list" in (await importer(chat(gold=7), expected="gold")).problems[0]
    )


async def test_one_tenants_run_is_not_taken_for_anothers(importer):
    await importer(chat(), tenant="acme")
    summary = await importer(chat(), tenant="globex")
    assert (summary.already_there, summary.refused) == (0, 1)
