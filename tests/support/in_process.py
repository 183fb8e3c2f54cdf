"""The command line without a new process, which costs a second of imports each time."""

from concurrent.futures import ThreadPoolExecutor

from typer.testing import CliRunner

from backtrail.cli.main import app
from backtrail.errors import BacktrailError


def command(home, *arguments):
    """A refusal is the result's `exception`. Any other error is raised."""
    env = {"BACKTRAIL_HOME": str(home), "BACKTRAIL_NATS_URL": None}
    with ThreadPoolExecutor(1) as thread:  # the test may be inside an event loop
        result = thread.submit(CliRunner().invoke, app, list(map(str, arguments)), env=env).result()
    if not isinstance(result.exception, BacktrailError | SystemExit | None):
        raise result.exception
    return result
