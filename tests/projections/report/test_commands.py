import json
import shutil

import pytest

from backtrail import Review, export_log, import_files
from support.history import History, Run, broken, memory_engine

CHECKS = """
from backtrail import check

@check
def paid_if_promised(run):
    return run.output != "refund done" or bool(run.steps)
"""


@pytest.mark.sweep
async def test_the_report_on_tau_bench(engine, cli, home, shared_data, tmp_path):
    transcripts = shared_data / "transcripts" / "taubench_airline_gpt4o.json.gz"
    assert cli("import", transcripts, "--success", "reward").returncode == 0
    report = json.loads(cli("report", "--all", "--json").stdout)
    assert (report["runs"]["total"], report["runs"]["failed"]) == (200, 116)
    assert (report["tool_calls"], report["tool_errors"]) == (1164, 73)
    assert sum(mode["failed_runs"] for mode in report["modes"]) == 116
    buckets = [mode for mode in report["modes"] if "no error was raised" in mode["title"]]
    assert sum(mode["failed_runs"] for mode in buckets) == report["unexplained"] == 40
    assert (report["explained"], report["failed_without_error"]) == (76, 96)
    [lead], [tasks] = report["leads"], report["tasks"]
    assert (lead["tool"], lead["failed"], lead["runs"]) == ("book_reservation", 23, 24)
    assert (tasks["always_fail"], tasks["flaky"]) == (14, 26)
    assert [round(each["rate"], 3) for each in tasks["pass_k"]] == [0.42, 0.273, 0.22, 0.2]

    shutil.rmtree(home / "analytics")
    rebuilt = await Review(engine).report(all=True)
    assert rebuilt.model_dump(mode="json") == report

    await export_log(engine.log, tmp_path / "log.jsonl.gz")
    async with memory_engine(tmp_path / "elsewhere") as elsewhere:
        await import_files(elsewhere.log, tmp_path / "log.jsonl.gz")
        assert await Review(elsewhere).report(all=True) == rebuilt


async def test_a_review_from_the_command_line(engine, cli, tmp_path):
    def result(*arguments):
        done = cli(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    assert result("report")["runs"]["total"] == 0
    await History(engine).add(broken("full"), Run("liar").end(output="refund done"))
    (tmp_path / "rules.py").write_text(CHECKS)
    assert result("check", "rules.py:paid_if_promised")["failed"] == {"paid_if_promised": ["liar"]}

    [mode] = {run["mode_id"] for run in result("runs", "--status", "failed") if run["id"] == "full"}
    page = cli("mode", mode, "resolve", "--version", "2", "--cause", "no rotation").stdout
    assert "Root cause: no rotation" in page
    assert "Resolved" in page
    assert "Wrote" in cli("report", "--all", "-o", "out/week.html").stdout
    assert "no rotation" in (tmp_path / "out" / "week.html").read_text()

    refused = cli("report", "--week", "2026-W54")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert refused.stderr == "Error: There is no week 2026-W54: 2026 has weeks 1 to 53.\n"
