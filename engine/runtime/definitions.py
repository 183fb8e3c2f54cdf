"""Instructions and tool schemas are stored once, and runs name them by hash."""

from contextlib import suppress
from weakref import WeakKeyDictionary

from backtrail.engine.agents.agent import Agent
from backtrail.engine.agents.key_spaces import KeySpaces
from backtrail.engine.log.encode import encode
from backtrail.engine.log.protocol import Conflict, Log, digest
from backtrail.engine.runtime.fingerprints import Fingerprints
from backtrail.errors import DamagedLog
from backtrail.events import START, AgentDefined, Definition, Journal
from backtrail.tools.secrets.masking import refuse_in_name, spare


class Definitions:
    """Stores and loads agents' definitions."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self.fingerprints = Fingerprints(log)
        self._key_spaces = KeySpaces()
        self._stored: WeakKeyDictionary[Agent, str] = WeakKeyDictionary()

    async def store(self, agent: Agent, now: float) -> str:
        """Tell the log of the agent, and of this process's secrets. Returns the agent's hash."""
        if agent not in self._stored:
            agents = [*agent.team.values(), *agent.family]
            for each in (names := [name for member in agents for name in member.names]):
                refuse_in_name("name", each)
            spare(names)
            self._key_spaces.add(agents)
            event, data = encode(AgentDefined(at=now, definition=agent.definition))
            name = digest(event.definition.model_dump_json())
            with suppress(Conflict):
                await self._log.append(Journal(name, "definition"), START, [data])
            self._stored[agent] = name
        await self.fingerprints.publish(now)
        return self._stored[agent]

    async def load(self, name: str) -> Definition:
        """Return the definition with this hash. An imported run has none, and gets a blank."""
        if not name:
            return Definition()
        for event in (await self._log.read(Journal(name, "definition"))).events:
            if isinstance(event, AgentDefined):
                return event.definition
        raise DamagedLog(f"The agent definition {name} is missing from the log.")
