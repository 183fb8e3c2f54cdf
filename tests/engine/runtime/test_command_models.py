"""Python, the CLI, HTTP and NATS each offer every command with every field."""

import inspect

import pytest
from fastapi import FastAPI
from typer.main import get_command

from backtrail import Engine
from backtrail.cli.main import app
from backtrail.engine.engine import Start
from backtrail.engine.runtime.commands import DECISIONS, Submit
from backtrail.events.findings import FindingFields
from backtrail.observability.console.api.runs import router
from backtrail.observability.feed.schemas import json_schemas

COMMANDS = {"submit": Submit, **DECISIONS}


def python_fields(name):
    parameters = set(inspect.signature(getattr(Engine, name)).parameters) - {"self", "run"}
    unpacked = {"options": Start.__optional_keys__, "finding": FindingFields.__optional_keys__}
    return {field for each in parameters for field in unpacked.get(each, [each])}


def cli_fields(name):
    command = get_command(app).commands["data" if name == "edit_data" else name]
    renamed = {"call": "call_id"} | ({"app": "agent", "text": "input"} if name == "submit" else {})
    not_fields = {"run", "as_json", "json_input", "did_not_happen", "failed"}
    return {renamed.get(each.name, each.name) for each in command.params} - not_fields


@pytest.fixture(scope="module")
def offered():
    """The fields that each interface takes, by command."""
    api = FastAPI()
    api.include_router(router)
    openapi, nats = api.openapi(), json_schemas()

    def http_fields(name):
        path = "/api/runs" if name == "submit" else f"/api/runs/{{run}}/{name}"
        body = openapi["paths"][path]["post"]["requestBody"]["content"]["application/json"]
        model = body["schema"]["$ref"].rpartition("/")[2]
        return set(openapi["components"]["schemas"][model]["properties"])

    def nats_fields(name):
        fields = set(nats["start" if name == "submit" else name]["properties"])
        fields.remove("run_id")
        return fields | ({"id"} if name == "submit" else set())

    return {"python": python_fields, "cli": cli_fields, "http": http_fields, "nats": nats_fields}


@pytest.mark.parametrize("interface", ["python", "cli", "http", "nats"])
def test_an_interface_offers_every_command_with_every_field(offered, interface):
    for name, model in COMMANDS.items():
        expected = set(model.model_fields) | ({"agent", "id"} if name == "submit" else set())
        assert offered[interface](name) == expected, name
