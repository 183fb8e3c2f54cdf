from dataclasses import replace

from support.transcripts import T0, chat, says, user


async def test_importing_twice_adds_nothing(importer):
    records = chat("a"), chat(None, trial=1), chat(None, trial=2), chat("a")
    first, ends = await importer(*records), await importer.log.ends()
    second = await importer(*records)
    assert (first.added, first.already_there, second.already_there) == (3, 1, 4)
    assert (await importer.log.ends(), second.refused) == (ends, 0)


async def test_different_runs_with_one_id_in_a_file_are_all_kept(importer):
    records = [chat("a", output) for output in "xyz"]
    summary = await importer(*records)
    assert (summary.added, sum(summary.notes.values())) == (3, 2)
    for again in (records, records[::-1], records[1:]):
        summary = await importer(*again)
        assert (summary.added, summary.refused) == (0, 0)


async def test_a_stored_id_with_other_content_is_refused_aloud(importer):
    await importer(chat("a", "old"))
    [problem] = (await importer(chat("a", "new"))).problems
    assert "runs.jsonl:1: the log has a run 'a' with other content" in problem
    await importer(chat("a", "new"), id_prefix="w2-")
    assert set(await importer.runs()) == {"a", "w2-a"}


async def test_options_that_come_too_late_are_pointed_out(importer):
    await importer(chat())
    [note] = (await importer(chat(), error_pattern="shipped")).notes
    assert "first import" in note


async def test_the_id_and_agent_can_be_named(importer):
    run = await importer.only(chat(task={"n": 7}), id_field="task.n", agent="support")
    assert (run.id, run.agent) == ("7", "support")


async def test_a_dry_run_says_what_the_import_then_does(importer):
    await importer(chat("old"), chat("grown"))
    grown = chat("grown")
    grown["messages"] += [user("Thanks"), says("Welcome")]
    records, ends = (chat("old"), grown, chat("new", "Error: no")), await importer.log.ends()
    preview = await importer(*records, dry_run=True)
    assert await importer.log.ends() == ends
    assert (preview.added, preview.extended, preview.already_there) == (1, 1, 1)
    assert (preview.examples[0].id, preview.examples[0].input) == ("new", "Where is order 17?")
    assert replace(await importer(*records), import_id="", dry_run=True) == preview


async def test_a_cost_that_moves_to_the_last_reply_counts_once_in_a_grown_run(importer):
    await importer(first := chat(cost=1))
    await importer(chat(cost=3, messages=[*first["messages"], user("And 18?"), says("Lost.")]))
    run = (await importer.runs())["r1"]
    assert (run.cost, run.output) == (3, "Lost.")


async def test_a_longer_run_of_another_day_is_no_growth(importer):
    await importer(first := chat())
    later = chat(started_at=T0 + 86_400, messages=[*first["messages"], user("And 18?")])
    assert (await importer(later)).refused == 1


async def test_copies_of_a_growing_session_in_one_import_are_one_run(importer):
    turns = [user("Hi") | {"timestamp": T0}, says("Hello"), user("And 18?"), says("Lost.")]
    copies = [{"id": "s", "messages": turns[:length]} for length in (2, 4, 3)]
    for extended in (1, 0):
        summary = await importer(*copies)
        assert (summary.extended, summary.notes, summary.problems) == (extended, {}, [])
    assert [(run.id, run.output) for run in (await importer.runs()).values()] == [("s", "Lost.")]
