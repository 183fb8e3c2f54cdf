"""What can be checked of compose.yaml without a container engine."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import yaml

from backtrail.engine.server.binary import find_binary
from backtrail.observability.telemetry.changes import CONTENT_CHARS
from support.nats import free_ports, wait_until
from support.played_demo import PlayedDemo

ROOT = Path(__file__).resolve().parents[3]
DEPLOY = ROOT / "observability" / "deploy"
SCRIPTS = Path(sysconfig.get_path("scripts"))
SECRETS = {
    "BACKTRAIL_NATS_TOKEN": "12e4f00d12e4f00d",
    "BACKTRAIL_CONSOLE_TOKEN": "console-0123456789",
    "GRAFANA_PASSWORD": "grafana-0123456789",
}


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed.")


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def page(url, **query):
    with suppress(httpx.TransportError):
        reply = httpx.get(url, params=query, verify=False)
        return reply.text if reply.is_success else ""
    return ""


def compose_config(secrets):
    command = [program("docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    env = {"PATH": os.environ["PATH"], **secrets}
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    result = compose_config(SECRETS)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["services"]


def test_compose_is_pinned_checked_and_private(services):
    for name, service in services.items():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+", service["image"]), name
        assert service["healthcheck"]["test"], name
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ())), name
        binds = (volume for volume in service["volumes"] if volume["type"] == "bind")
        assert all(Path(bind["source"]).exists() and bind["read_only"] for bind in binds), name


@pytest.mark.parametrize("missing", SECRETS)
def test_no_password_has_a_default(missing):
    result = compose_config(SECRETS | {missing: ""})
    assert result.returncode != 0
    assert missing in result.stderr


def test_the_services_commands_work_together(services, receiver, home, tmp_path, cli):
    nats, monitor, metrics, console = free_ports(4)
    changes = {
        "nats:4222": f"127.0.0.1:{nats}",
        "4222": nats,
        "8222": monitor,
        "9464": metrics,
        "8700": console,
        "0.0.0.0": "127.0.0.1",
        "http://collector:4318": receiver.url,
        "/data": tmp_path / "nats",
        "/etc/nats": tmp_path,
        "/var/lib/backtrail": home,
    }

    def local(text):
        return re.sub("|".join(map(re.escape, changes)), lambda m: str(changes[m[0]]), text)

    def environment(name):
        own = {key: local(value) for key, value in services[name]["environment"].items()}
        return own | {"PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"}

    def start(name, *entrypoint):
        command = *entrypoint, *map(local, services[name]["command"])
        env = os.environ | environment(name) | {"BACKTRAIL_HOME": str(home)}
        return stack.enter_context(running(*command, env=env, cwd=ROOT / "examples"))

    def is_healthy(name):
        return page(re.search(r"http://[^']+", local(services[name]["healthcheck"]["test"][-1]))[0])

    (tmp_path / "backtrail.conf").write_text(local((DEPLOY / "nats.conf").read_text()))
    with ExitStack() as stack:
        start("nats", find_binary().path)
        wait_until(lambda: is_healthy("nats"), "NATS")
        worker = start("worker")
        start("console")
        wait_until(lambda: is_healthy("worker") and is_healthy("console"), "the services")
        app = services["worker"]["command"][-1]
        task = '{"traveller": "Ada", "city": "Lisbon", "card_limit": 1000}'
        submitted = cli("submit", app, task, env=environment("console"), cwd=ROOT / "examples")
        assert submitted.returncode == 0, submitted.stderr
        wait_until(lambda: "invoke_agent trip" in [s.name for s in receiver.spans], "the trace")
        counted = 'backtrail_runs_started_total{agent="trip"} 1.0'
        wait_until(lambda: counted in is_healthy("worker"), "the metrics")
    assert worker.returncode == 0


def test_tempo_keeps_whole_attributes_and_searches_all_that_it_keeps():
    tempo = yaml.safe_load((DEPLOY / "tempo.yaml").read_text())
    kept = tempo["compactor"]["compaction"]["block_retention"]
    searched = tempo["query_frontend"]["search"]["max_duration"]
    assert int(searched.removesuffix("h")) >= int(kept.removesuffix("h"))
    assert tempo["distributor"]["max_span_attr_byte"] >= CONTENT_CHARS


def test_promtool_accepts_the_configuration_and_the_rules_fire_as_meant():
    for arguments in (
        ("check", "config", DEPLOY / "prometheus" / "prometheus.yml"),
        ("test", "rules", Path(__file__).with_name("rules_test.yml")),
    ):
        result = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.sweep
def test_every_dashboard_query_has_data_when_prometheus_scrapes_the_demo(
    home, tmp_path, tmp_path_factory
):
    prometheus, (metrics, web) = program("prometheus"), free_ports(2)
    demo = PlayedDemo(tmp_path_factory)
    about = demo.about | {"home": str(demo.copy_home(home))}
    job = {"job_name": "backtrail", "static_configs": [{"targets": [f"127.0.0.1:{metrics}"]}]}
    config = tmp_path / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "200ms"}, "scrape_configs": [job]}))
    queries = [
        re.sub(r"\$__\w+", "1m", target["expr"])
        for path in (DEPLOY / "grafana" / "dashboards").iterdir()
        for panel in json.loads(path.read_text())["panels"]
        for target in panel["targets"]
    ]

    def ask(query):
        answer = page(f"http://127.0.0.1:{web}/api/v1/query", query=query)
        return answer and json.loads(answer)["data"]["result"]

    observe = SCRIPTS / "backtrail", "observe", "--metrics-port", metrics
    options = f"--web.listen-address=127.0.0.1:{web}", "--log.level=error"
    with (
        running(*observe, env=os.environ | {"BACKTRAIL_HOME": about["home"]}),
        running(
            prometheus,
            f"--config.file={config}",
            "--storage.tsdb.path=tsdb",
            *options,
            cwd=tmp_path,
        ),
    ):
        wait_until(lambda: ask("rate(backtrail_runs_total[1m])"), "two scrapes")
        assert [query for query in queries if not ask(query)] == []
        [started] = ask("sum(backtrail_runs_started_total)")
        assert int(started["value"][1]) == about["runs"]
        assert ask("sum(backtrail_writes_in_doubt)")[0]["value"][1] == "1"
        rules = (DEPLOY / "prometheus" / "rules.yml").read_text()
        assert [name for name in re.findall(r"backtrail_\w+", rules) if not ask(name)] == []
