import httpx
import pytest

from backtrail import Engine, ToolContext
from backtrail.demo import support
from backtrail.demo.address import shop_url
from backtrail.demo.server import serving
from backtrail.demo.shop import Order, Shop
from backtrail.engine.runtime.backend import Backend
from support.in_process import command


@pytest.fixture
def shop(tmp_path):
    return Shop.found(tmp_path, [Order("1001", "lamp", 20.0, "a depot")])


def post(collection, **body):
    return httpx.post(f"{shop_url(ToolContext())}/{collection}/1001", json=body)


def test_it_pays_twice_if_asked_twice_and_remembers(shop, tmp_path):
    with serving(shop):
        post("refunds", amount=20, reference="a")
        post("refunds", amount=20, reference="a")
    reopened = Shop(tmp_path)
    assert reopened.paid_twice() == ["1001"]
    with serving(reopened):
        assert post("settlements", reference="a").json()["state"] == "paid"


def test_a_voided_reference_is_never_paid(shop):
    with serving(shop):
        assert post("settlements", reference="a").json() == {"state": "void"}
        assert post("refunds", amount=20, reference="a").status_code == 409
        assert post("refunds", reference="b").status_code == 400
    assert shop.payments() == []


async def test_without_the_shop_a_tool_says_so_and_sends_nothing():
    async with Engine(backend=Backend()) as engine:
        run = await engine.run(support.agent, "Where is my order 1001?")
    [seen] = run.steps[0].observations
    assert "backtrail demo shop --" in seen.error.message
    assert (run.status, seen.exchanges) == ("failed", ())


def test_the_shop_command_passes_on_the_exit_code(cli, shop, tmp_path):
    env = {"BACKTRAIL_HOME": str(tmp_path)}
    assert cli("demo", "shop", "--", "sh", "-c", "exit 3", env=env).returncode == 3
    assert "cannot be run" in cli("demo", "shop", "--", "./missing", env=env).stderr


def test_the_shop_command_needs_a_demo(cli, home):
    result = cli("demo", "shop", "--", "true")
    assert (result.returncode, home.exists()) == (1, False)
    assert "is not the home of a demo" in result.stderr


def test_a_bad_file_name_is_refused_before_the_demo_starts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = command(tmp_path, "demo", "-o", "report.docx")
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert "report.docx" in str(result.exception)
