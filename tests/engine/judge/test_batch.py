import json

import pytest

from backtrail.engine.judge.judge import Judge
from backtrail.errors import InvalidInput


def reply(run, content):
    body = {"model": "big-1", "choices": [{"message": {"content": content}}]}
    return json.dumps({"custom_id": run, "response": {"status_code": 200, "body": body}})


async def test_requests_are_in_the_batch_format_and_store_nothing(shop, failed_run, tmp_path):
    await failed_run("r1", "Refund me. " * 50_000)
    judge, ends = Judge(shop, "openai:big-1", context=8000), await shop.log.ends()
    await judge.write_requests(await judge.plan(all=True), tmp_path / "requests.jsonl")

    request = json.loads((tmp_path / "requests.jsonl").read_text())
    body = request.pop("body")
    assert request == {"custom_id": "r1", "method": "POST", "url": "/v1/chat/completions"}
    assert body["model"] == "big-1"
    assert "Never refund without a receipt." in body["messages"][1]["content"]
    assert len(json.dumps(body)) < 8000 * 3
    schema = body["response_format"]["json_schema"]["schema"]
    assert schema["required"] == list(schema["properties"])
    assert await shop.log.ends() == ends


async def test_each_reply_is_checked_by_itself(shop, failed_run, answer, tmp_path):
    for run in ("good", "invented", "prose", "expired"):
        await failed_run(run)
    lines = [
        reply("good", f"```json\n{json.dumps(answer)}\n```"),
        reply("invented", json.dumps(answer | {"quotation": "never said at all"})),
        reply("prose", "It went wrong."),
        reply("absent", json.dumps(answer)),
        json.dumps({"custom_id": "expired", "response": None, "error": {"code": "batch_expired"}}),
    ]
    path = tmp_path / "replies.jsonl"
    path.write_text("\r\n".join(lines), "utf-8-sig")

    result = await Judge(shop).read_replies(path)

    assert [each.run_id for each in result.judged] == ["good"]
    assert list(result.refused) == ["invented", "prose", "absent", "expired"]
    assert (await shop.events("good"))[-1].by == "big-1"
    assert (await Judge(shop).read_replies(path)).already_judged == 1


@pytest.mark.parametrize("line", ["{", "[]", '{"custom_id": "r1", "body": {}}'])
async def test_a_file_in_another_format_records_nothing(shop, failed_run, answer, tmp_path, line):
    await failed_run("r1")
    (tmp_path / "replies.jsonl").write_text(f"{reply('r1', json.dumps(answer))}\n{line}")
    with pytest.raises(InvalidInput, match="Line 2"):
        await Judge(shop).read_replies(tmp_path / "replies.jsonl")
    assert (await shop.events("r1"))[-1].type == "verdict"


async def test_a_run_is_read_once_to_plan_and_once_to_ask(shop, failed_run, tmp_path, monkeypatch):
    await failed_run("r1")
    names, read = [], shop.log.read
    monkeypatch.setattr(shop.log, "read", lambda *args: names.append(args[0].name) or read(*args))

    judge = Judge(shop)
    await judge.write_requests(await judge.plan(["r1"]), tmp_path / "requests.jsonl")

    assert names.count("r1") == 2
