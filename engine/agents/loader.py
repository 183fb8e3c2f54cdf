"""Loading the user's code from `file.py:name` or `module:name`."""

import importlib
import importlib.util
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from backtrail.engine.agents.agent import Agent
from backtrail.engine.agents.key_spaces import KeySpaces
from backtrail.errors import InvalidInput


def load_app(app: str) -> object:
    """Import `file.py:name` or `module:name`, and return the object of that name."""
    source, colon, name = app.rpartition(":")
    if not colon:
        source, name = app, ""
    try:
        module = _load_file(Path(source)) if source.endswith(".py") else _load_module(source)
    except RuntimeError as error:
        if not (runner := re.search(r"[\w.]+\(\)(?= cannot be called)", str(error))):
            raise
        raise InvalidInput(
            f'Importing {source} calls {runner[0]}. Put that under `if __name__ == "__main__":`.'
        ) from None
    if not hasattr(module, name):
        agents = [key for key, value in vars(module).items() if isinstance(value, Agent)]
        choices = ", ".join(f"{source}:{key}" for key in agents) or "none"
        problem = f"{source} has no {name!r}" if name else "APP is file.py:name or module:name"
        raise InvalidInput(f"{problem}. The agents there: {choices}.")
    return getattr(module, name)


def load_agents(app: str) -> list[Agent]:
    """Return an app's agents. It is one agent, or a list of agents and what starts them."""
    found = load_app(app)
    parts: list[Any] = list(found) if isinstance(found, list | tuple) else [found]
    # A trigger, a schedule or a projection names the agents that it needs.
    agents = [agent for part in parts for agent in getattr(part, "needs", [part])]
    if not (agents and all(isinstance(agent, Agent) for agent in agents)):
        kind = f"{type(found).__module__}.{type(found).__name__}".removeprefix("builtins.")
        raise InvalidInput(
            f"{app} is a {kind}, not an Agent or a list of them. Wrap another framework's agent "
            "in `durable(...)`, from backtrail.integrations."
        )
    KeySpaces().add(member for agent in agents for member in agent.family)
    return list(dict.fromkeys(agents))


def load_agent(app: str, name: str | None = None) -> Agent:
    """Return the app's only agent, or the agent or sub-agent called `name`."""
    agents = load_agents(app)
    if name is not None:
        agents = list(dict.fromkeys(member for agent in agents for member in agent.family))
    matching = [agent for agent in agents if name in (None, agent.name)]
    if len(matching) != 1:
        wanted = "one agent" if name is None else f"the agent {name!r}"
        raise InvalidInput(
            f"Expected {wanted} in {app}, but it has: {', '.join(a.name for a in agents)}."
        )
    return matching[0]


def _load_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InvalidInput(f"There is no file {path}. APP is file.py:name or module:name.")
    path = path.resolve()
    _add_to_path(path.parent)
    name = path.stem
    if name in sys.modules and getattr(sys.modules[name], "__file__", None) == str(path):
        return sys.modules[name]
    if name in sys.modules or name in sys.stdlib_module_names:
        name = f"backtrail_app_{name}"  # such as email.py, which must not replace the real one
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    assert spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _load_module(name: str) -> ModuleType:
    _add_to_path(Path.cwd())
    try:
        return importlib.import_module(name or "?")
    except ModuleNotFoundError as error:
        if not f"{name or '?'}.".startswith(f"{error.name}."):
            raise  # the module is there, and one of its own imports is not
        raise InvalidInput(
            f"There is no module {name!r}. APP is file.py:name or module:name."
        ) from None


def _add_to_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
