"""The commands for decisions. Each only appends; a worker, or the next `run`, goes on from it."""

import getpass
from typing import Annotated, Any, Literal

import typer

from backtrail.cli.output import JsonOption, print_json
from backtrail.cli.running import RunArgument, print_run, with_engine
from backtrail.errors import InvalidInput

app = typer.Typer()


def _or_login_name(by: str) -> str:
    try:
        return by or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""


Call = Annotated[str, typer.Argument(metavar="CALL", help="The call's id, such as c2-1.")]
By = Annotated[
    str, typer.Option(help="Who decides.  [default: your login name]", callback=_or_login_name)
]
Reason = Annotated[str, typer.Option(help="Why.")]
_VALUE_HELP = "The result that the model or the code gets: JSON, or else plain text."


@app.command()
def approve(
    run: RunArgument,
    call: Call,
    decided: Annotated[
        int, typer.Option(help="For a call that asks again: how many decisions it has had.")
    ] = 0,
    by: By = "",
    reason: Reason = "",
    as_json: JsonOption = False,
) -> None:
    """Let a call run with its recorded arguments. This is final."""
    state = with_engine(lambda e: e.approve(run, call, decided=decided, by=by, reason=reason))
    print_run(state, as_json)


@app.command()
def reject(
    run: RunArgument, call: Call, by: By = "", reason: Reason = "", as_json: JsonOption = False
) -> None:
    """Refuse a call. This is final, and the model is told the reason."""
    print_run(with_engine(lambda e: e.reject(run, call, by=by, reason=reason)), as_json)


@app.command()
def resolve(
    run: RunArgument,
    call: Call,
    happened: Annotated[bool, typer.Option("--happened", help="It took effect.")] = False,
    did_not_happen: Annotated[
        bool, typer.Option("--did-not-happen", help="It did not and will not: try it again.")
    ] = False,
    output: Annotated[str | None, typer.Option(help=_VALUE_HELP)] = None,
    attempt: Annotated[
        int | None, typer.Option(help="The attempt that you looked into. No other is settled.")
    ] = None,
    by: By = "",
    reason: Reason = "",
    as_json: JsonOption = False,
) -> None:
    """Say what became of a write in doubt."""
    _one_of(happened, did_not_happen, "--happened and --did-not-happen")
    value = None if output is None else _value(output)
    state = with_engine(
        lambda e: e.resolve(
            run, call, happened=happened, output=value, attempt=attempt, by=by, reason=reason
        )
    )
    print_run(state, as_json)


@app.command()
def send(
    run: RunArgument,
    text: str,
    call: Annotated[str | None, typer.Option(help="The question, if several are open.")] = None,
    key: Annotated[str, typer.Option(help="A second message with the same key is ignored.")] = "",
    by: By = "",
    as_json: JsonOption = False,
) -> None:
    """Answer a run's question, or add a message to its next prompt."""
    print_run(with_engine(lambda e: e.send(run, text, call_id=call, by=by, key=key)), as_json)


@app.command()
def pause(run: RunArgument, by: By = "", reason: Reason = "", as_json: JsonOption = False) -> None:
    """Let the calls under way finish, and start no other."""
    print_run(with_engine(lambda e: e.pause(run, by=by, reason=reason)), as_json)


@app.command()
def resume(run: RunArgument, by: By = "", reason: Reason = "", as_json: JsonOption = False) -> None:
    """End a pause, and call a worker to the run."""
    print_run(with_engine(lambda e: e.resume(run, by=by, reason=reason)), as_json)


@app.command()
def cancel(run: RunArgument, by: By = "", reason: Reason = "", as_json: JsonOption = False) -> None:
    """End a run. A write under way finishes first, and one in doubt must be resolved."""
    print_run(with_engine(lambda e: e.cancel(run, by=by, reason=reason)), as_json)


@app.command()
def correct(
    run: RunArgument,
    call: Call,
    output: Annotated[str, typer.Argument(help=_VALUE_HELP)],
    by: By = "",
    reason: Reason = "",
    as_json: JsonOption = False,
) -> None:
    """Replace a call's result in a paused run. The log keeps both."""
    state = with_engine(lambda e: e.correct(run, call, _value(output), by=by, reason=reason))
    print_run(state, as_json)


@app.command()
def data(
    run: RunArgument,
    changes: Annotated[str | None, typer.Option("--set", help="A JSON object of fields.")] = None,
    by: By = "",
    reason: Reason = "",
    as_json: JsonOption = False,
) -> None:
    """Print a run's working data as JSON, or edit it."""
    if changes is None:
        state = with_engine(lambda e: e.load(run))
    else:
        state = with_engine(lambda e: e.edit_data(run, _value(changes), by=by, reason=reason))
    print_json(state.data)


@app.command()
def verdict(
    run: RunArgument,
    passed: Annotated[bool, typer.Option("--passed", help="It did its job.")] = False,
    failed: Annotated[bool, typer.Option("--failed", help="It did not.")] = False,
    name: Annotated[str, typer.Option(help="A check's name, to judge that check alone.")] = "",
    step: Annotated[int | None, typer.Option(help="The first step that went wrong.")] = None,
    call: Annotated[str | None, typer.Option(help="The call at fault, such as c2-1.")] = None,
    cause: Annotated[str, typer.Option(help="What went wrong. One cause is one mode.")] = "",
    mode: Annotated[str | None, typer.Option(help="The existing mode that the run joins.")] = None,
    category: Annotated[str, typer.Option(help="The kind of mistake.")] = "",
    quotation: Annotated[str, typer.Option(help="Words from the run that show it.")] = "",
    source: Annotated[  # FindingSource, whose import would load pydantic at every start
        Literal["person", "judge"], typer.Option(help="`judge` marks it as a model's opinion.")
    ] = "person",
    by: By = "",
    reason: Reason = "",
    as_json: JsonOption = False,
) -> None:
    """Judge an ended run, and say where and why it failed. The report counts it accordingly."""
    from backtrail.events.findings import FindingFields

    _one_of(passed, failed, "--passed and --failed")
    finding = FindingFields(step=step, call_id=call, cause=cause, mode=mode, source=source)
    finding |= {"category": category, "quotation": quotation}
    state = with_engine(
        lambda e: e.verdict(run, passed, name=name, by=by, reason=reason, **finding)
    )
    print_run(state, as_json)


def _one_of(first: bool, second: bool, options: str) -> None:
    if first == second:
        raise InvalidInput(f"Give exactly one of {options}.")


def _value(text: str) -> Any:
    from pydantic_core import from_json

    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError as error:
        if text.lstrip().startswith(("{", "[")):
            raise InvalidInput(
                f"The value starts like JSON, but is not ({error}). JSON takes double quotes. "
                "To give it as text, put it in double quotes as a whole."
            ) from None
        return text
