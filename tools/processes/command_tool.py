"""Make a tool from a command line with `{placeholders}`."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise, product
from pathlib import PurePath
from subprocess import CalledProcessError
from typing import Any, Unpack

from pydantic import BaseModel, ConfigDict, Field, create_model

from backtrail.errors import InvalidInput
from backtrail.events import Json
from backtrail.events.reshaping import reshaped
from backtrail.events.values import as_text
from backtrail.tools.classify import as_not_started
from backtrail.tools.context import ToolContext
from backtrail.tools.errors import ToolError
from backtrail.tools.processes.run_command import MAX_OUTPUT, StrPath, run_command
from backtrail.tools.tool import Arguments, Tool, ToolOptions

_PLACEHOLDER = re.compile(r"\{(\{[A-Za-z]\w*\})\}|\{([A-Za-z]\w*)\}")
_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "fish"})


def command_tool(
    name: str,
    argv: Sequence[str],
    *,
    description: str,
    arguments: type[BaseModel] | None = None,
    stdin: str | None = None,
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    max_output: int = MAX_OUTPUT,
    ok_codes: Collection[int] = (0,),
    refusal_codes: Collection[int] = (),
    **options: Unpack[ToolOptions],
) -> Tool:
    """Make a tool that runs a program and returns its standard output.

    Each placeholder in `argv` or `stdin` is a text argument, unless `arguments` gives their types.
    `ok_codes` are ordinary results. With one of `refusal_codes`, the program has changed nothing.
    Any other exit code leaves a write in doubt.
    """
    _check_template(name, argv)
    if both := set(ok_codes) & set(refusal_codes):
        raise InvalidInput(f"Tool {name}: {min(both)} is in both ok_codes and refusal_codes.")
    names = dict.fromkeys(found for part in [*argv, stdin or ""] for found in _names(part))
    model = arguments or _text_arguments(name, names)
    fields = {field.alias or key for key, field in model.model_fields.items()}
    if missing := names.keys() - fields:
        raise InvalidInput(f"Tool {name}: {model.__name__} has no field {min(missing)!r}.")

    def parse(given: dict[str, Json]) -> Arguments:
        values = model.model_validate(
            reshaped(model.__pydantic_core_schema__, given).data
        ).model_dump(mode="json", by_alias=True)
        _command_line(argv, values)  # refuses a bad value before any intent is recorded
        return values

    async def run(_: ToolContext, values: Arguments) -> str:
        try:
            result = await run_command(
                _command_line(argv, values),
                stdin=stdin and _fill(stdin, values),
                cwd=cwd,
                env=env,
                max_output=max_output,
                ok_codes=ok_codes,
            )
        except (ToolError, CalledProcessError) as error:  # the first: it could not be started
            if isinstance(error, CalledProcessError) and error.returncode not in refusal_codes:
                raise
            raise as_not_started(error) from error
        return result.stdout

    schema = model.model_json_schema()
    return Tool(
        name=name, description=description, parameters=schema, parse=parse, run=run, **options
    )


def _text_arguments(tool: str, names: Collection[str]) -> type[BaseModel]:
    # Aliases, because a placeholder such as `json` or `copy` would shadow a model's attribute.
    fields: dict[str, Any] = {f"field_{name}": (str, Field(alias=name)) for name in names}
    return create_model(tool, __config__=ConfigDict(extra="forbid"), **fields)


def _names(part: str) -> list[str]:
    return [name for _, name in _PLACEHOLDER.findall(part) if name]


def _fill(part: str, values: Arguments) -> str:
    return _PLACEHOLDER.sub(lambda match: match[1] or as_text(values[match[2]]), part)


def _check_template(tool: str, argv: Sequence[str]) -> None:
    if isinstance(argv, str) or not argv or _names(argv[0]):
        raise InvalidInput(f"Tool {tool}: the command must be a list that starts with a program.")
    in_shell = False
    for before, part in pairwise(argv):
        in_shell = in_shell or PurePath(before).name in _SHELLS
        if in_shell and re.fullmatch("-[a-z]*c[a-z]*", before) and _names(part):
            raise InvalidInput(
                f"Tool {tool}: a shell would run the value in {part!r} as code. "
                'Pass it after the script, and read it there as "$1".'
            )
        if re.match(r"(?:-|--[\w-]*)\{[A-Za-z]\w*\}", part):
            raise InvalidInput(f"Tool {tool}: {part!r} would let the model choose an option.")


def _command_line(argv: Sequence[str], values: Arguments) -> list[str]:
    """Fill in `argv`. A part is left out if its value is None, and repeated for a list."""
    line: list[str] = []
    options_ended = False
    for part in argv:
        names = list(dict.fromkeys(_names(part)))
        for choice in product(*(_items(values[name]) for name in names)):
            text = _fill(part, dict(zip(names, choice, strict=True)))
            if "\0" in text:
                raise ValueError(f"{' or '.join(names)} must not hold a NUL character")
            if text.startswith("-") and not part.startswith("-") and not options_ended:
                raise ValueError(f"{names[0]} must not start with '-', which marks an option")
            line.append(text)
        options_ended = options_ended or part == "--"
    return line


def _items(value: Json) -> list[Json]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
