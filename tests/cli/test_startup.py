import subprocess
import sys


def test_help_needs_none_of_the_slow_imports():
    code = "import sys, backtrail.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "duckdb", "nats"} & set(loaded)
