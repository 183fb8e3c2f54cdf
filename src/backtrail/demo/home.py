"""The demo's own home. Each demo makes a new one, so none ever deletes or overwrites a thing."""

from importlib.resources import files
from itertools import count
from pathlib import Path

from backtrail.engine.server.home import prepare_home
from backtrail.errors import InvalidInput

NAME = "backtrail-demo"
AGENT_FILE = "support.py"
DATASET, PROMPT_FILE = "cases", "prompt.txt"


def new_home() -> Path:
    """Make `backtrail-demo` in this folder, or `backtrail-demo-2` and so on, with the agent."""
    for number in count(1):
        home = Path(NAME if number == 1 else f"{NAME}-{number}")
        try:
            home.mkdir(0o700)
            break
        except FileExistsError:
            continue
        except OSError as error:
            raise InvalidInput(
                f"The demo cannot make {home.absolute()}: {error.strerror}. "
                "Run it in a folder that you can write to."
            ) from None
    prepare_home(home)
    (home / AGENT_FILE).write_bytes((files(__package__) / AGENT_FILE).read_bytes())
    return home
