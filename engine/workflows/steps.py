"""One node of a workflow, and the checks that it can pass on its own."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal
from zlib import crc32

from pydantic import ValidationError

from backtrail.engine.agents.agent import Agent, AgentTool
from backtrail.engine.workflows.values import (
    INPUT,
    Absent,
    Halt,
    Link,
    Ref,
    Results,
    is_literal,
    links,
    resolve,
    template,
)
from backtrail.errors import InvalidInput
from backtrail.events.errors import explain, make_error
from backtrail.events.round_trip import LostValue, Readers
from backtrail.events.values import UnstorableValue, storable
from backtrail.tools.function import FunctionTool, tool
from backtrail.tools.tool import Tool

MAX_NAME_CHARS = 200


class Step:
    """Runs a tool, a function or an agent, once everything that it mentions has ended.

    `needs` (strong) and `after` (weak) name dependencies whose output it does not use.
    The failure of an `optional` step does not fail the run: steps that need it are skipped.
    """

    def __init__(
        self,
        name: str,
        do: Tool | Agent | Callable[..., object],
        args: Mapping[str, object] | None = None,
        *,
        when: object = True,
        needs: str | Sequence[str] = (),
        after: str | Sequence[str] = (),
        optional: bool = False,
    ) -> None:
        if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_CHARS or "." in name:
            raise InvalidInput(
                f"A step's name is text of 1 to {MAX_NAME_CHARS} characters with no dot, "
                f"not {name!r:.80}."
            )
        if name == INPUT:
            raise InvalidInput(f"The step name {INPUT!r} is reserved for the run's input.")
        if not isinstance(args, Mapping | None):
            raise InvalidInput(f"Step {name!r}: its arguments must be a dict, by parameter name.")
        self.name, self.optional = name, optional
        self.sort, self.tool = _as_tool(name, do)
        self.args: dict[str, Any] = template(args or {})
        self.when = template(when)
        if is_literal(self.when) and not isinstance(self.when, bool):
            raise InvalidInput(
                f"Step {name!r}: `when` is {when!r:.80}, but must be a function, ref() or failed()."
            )
        self._needs = [Ref(source) for source in _names(needs)]
        weak = (Link(source, "weak") for source in _names(after))
        self.links = tuple(dict.fromkeys((*links([self._needs, self.when, self.args]), *weak)))
        self.sources = {link.source for link in self.links}
        self._check_arguments()

    def __repr__(self) -> str:
        return f"Step({self.name!r}, {self.tool.name})"

    @property
    def literal_args(self) -> dict[str, Any]:
        """The arguments that are known before the workflow runs."""
        return {key: value for key, value in self.args.items() if is_literal(value)}

    def arguments(self, results: Results) -> Any:
        """Resolve the step's arguments. Raises `Absent` if the step is to be skipped."""
        resolve(self._needs, results)
        if not resolve(self.when, results):
            raise Absent
        arguments = resolve(self.args, results)
        for name, value in self.args.items():
            if not isinstance(value, Ref):  # a rule may have made a model
                try:
                    arguments[name] = self._checked(name, arguments[name])
                except UnstorableValue as error:
                    message = f"Step {self.name!r} cannot be given its {name}: {error}"
                    raise Halt(make_error("flow", "invalid_input", "LostValue", message)) from None
        return arguments

    def _checked(self, name: str, value: object) -> object:
        if isinstance(self.tool, FunctionTool) and (kind := self.tool.model_parameters.get(name)):
            return Readers.of([kind]).also([kind]).checked(value)
        return value

    def _check_arguments(self) -> None:
        schema, given = self.tool.parameters, self.args
        taken = schema.get("properties", {})
        faults = [f"{key}: missing" for key in schema.get("required", ()) if key not in given]
        if schema.get("additionalProperties") is False:
            faults += [f"{key}: no such argument" for key in given if key not in taken]
        if faults := faults or self._faults_in_literals():
            raise InvalidInput(
                f"Step {self.name!r} has invalid arguments for {self.tool.name} "
                f"({'; '.join(faults)}). It takes: {', '.join(taken) or 'none'}."
            )

    def _faults_in_literals(self) -> list[str]:
        known = self.literal_args
        try:
            for name, value in known.items():
                self._checked(name, value)
            self.tool.parse(storable(known))
        except LostValue as error:
            return [str(error)]
        except ValidationError as error:
            return [
                f"{'.'.join(map(str, each['loc']))}: {each['msg']}"
                for each in error.errors(include_input=False)
                if each["loc"] and each["loc"][0] in known
            ]
        except ValueError as error:
            # Such an error names no argument, so it may be about one that is not known yet.
            return [explain(error)] if len(known) == len(self.args) else []
        return []


def _names(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def tool_name(step: str) -> str:
    """Return the name of the tool that a step's function or agent becomes. It has to be ASCII."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", step)[:50]
    return name if name == step else f"{name}_{crc32(ascii(step).encode()):08x}"


def _as_tool(step: str, do: object) -> tuple[Literal["tool", "function", "agent"], Tool]:
    if isinstance(do, Tool):
        return "agent" if isinstance(do, AgentTool) else "tool", do
    name = tool_name(step)
    if isinstance(do, Agent):
        return "agent", do.as_tool(name, task=Any)
    if callable(do):
        return "function", tool(do, name=name, effect="read", on={"transient": ()}, breaker=None)
    raise InvalidInput(f"Step {step!r} must run a tool, a function or an Agent, not {do!r:.80}.")
