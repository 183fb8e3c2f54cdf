import subprocess
import sys
from typing import get_type_hints

from backtrail.cli.decisions import verdict
from backtrail.events.findings import FindingSource


def test_help_needs_none_of_the_slow_imports():
    code = "import sys, backtrail.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "duckdb", "nats"} & set(loaded)


def test_the_choices_that_are_repeated_to_spare_an_import_match_the_events():
    assert get_type_hints(verdict)["source"] == FindingSource
