import json
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from runpy import run_path
from threading import Thread

import pytest

from support.model_protocols import Chat
from support.model_servers import Turn

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
WEEK = "2026-W53"
DEALS = [
    {"customer": "Acme", "amount": 0.1},
    {"customer": "Bolt", "amount": 0.25},
    {"customer": "Acme", "amount": 0.2},
]
FIGURES = {"week": WEEK, "deals": 3, "revenue": "0.55", "largest_customer": "Acme"}


class Crm(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(json.dumps(self.server.deals).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def crm(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Crm) as server:
        server.status, server.deals = 200, DEALS
        monkeypatch.setenv("CRM_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.chdir(tmp_path)
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def reporter():
    return run_path(EXAMPLES / "sales_report.py")["reporter"]


async def test_the_sales_report_uses_the_crm_and_then_its_copy(engine, crm, reporter):
    assert (await engine.run(reporter, WEEK)).output == FIGURES | {"source": "crm"}
    crm.status = 503
    assert (await engine.run(reporter, WEEK)).output == FIGURES | {"source": "cache"}


def test_the_sales_report_admits_that_data_is_missing(cli, crm):
    crm.status = 503
    result = cli("run", EXAMPLES / "sales_report.py:reporter", WEEK, "--json")
    assert json.loads(result.stdout)["output"] == dict.fromkeys(FIGURES) | {
        "week": WEEK,
        "source": "data missing",
    }


async def test_the_sales_report_hides_no_other_fault(engine, crm, reporter):
    crm.status = 401
    assert (await engine.run(reporter, WEEK)).error.kind == "auth"
    crm.status, crm.deals = 200, [{"customer": "Acme", "total": 5}]
    assert (await engine.run(reporter, WEEK)).error.kind == "bad_output"
    assert (await engine.run(reporter, "../notes")).error.kind == "invalid_input"


def test_the_trip_is_booked_or_cancelled_as_a_whole(home):
    result = subprocess.run(
        [sys.executable, EXAMPLES / "trip_booking.py"],
        cwd=home.parent,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "'paid': 710" in result.stdout
    assert result.stdout.splitlines()[-6:] == [
        "Bo failed The card was declined for 930.",
        "Ada: flight for Lisbon: booked",
        "Ada: hotel for Lisbon: booked",
        "Ada: car for Lisbon: booked",
        "Bo: flight for Oslo: cancelled",
        "Bo: hotel for Oslo: cancelled",
    ]


async def test_the_trip_searches_in_one_turn_and_needs_no_car(engine):
    booker = run_path(EXAMPLES / "trip_booking.py")["booker"]
    run = await engine.run(booker, {"traveller": "Bo", "city": "Oslo", "card_limit": 1000})
    assert [action.tool for action in run.steps[0].actions] == ["find_offer"] * 3
    assert (run.output["car"], run.output["paid"]) == (None, 930)


def test_the_assistant_is_small_and_works(cli, tmp_path):
    assert len((EXAMPLES / "assistant.py").read_text("utf-8").splitlines()) < 30
    with Chat() as model:
        model.play(
            Turn(calls=[("calculator", {"expression": "84 / 4"})]),
            Turn(calls=[("save_note", {"text": "My share is 21"})]),
            Turn("Your share is 21."),
        )
        env = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "test"}
        result = cli("run", EXAMPLES / "assistant.py:assistant", "Split 84", "--json", env=env)
    assert json.loads(result.stdout)["output"] == "Your share is 21."
    assert float(model.requests[1]["messages"][-1]["content"]) == 21
    assert (tmp_path / "notes.txt").read_text("utf-8") == "My share is 21\n"
    assert not model.malformed
