"""`backtrail demo`, and its shop."""

import os
import shlex
import shutil
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from backtrail.cli.output import JsonOption, print_json, printable, progress
from backtrail.cli.report import write_report
from backtrail.cli.reviewing import show
from backtrail.cli.setup import ensure_server_binary
from backtrail.errors import BacktrailError, InvalidInput

if TYPE_CHECKING:
    from backtrail.demo.story import Outcome

app = typer.Typer()
commands = typer.Typer()
app.add_typer(commands, name="demo", subcommand_metavar="[shop -- COMMAND]")

_INTRODUCTION = (
    "A support agent works two simulated weeks of tickets against a local shop that misbehaves.\n"
    "Its model is scripted, at a made-up price. Every figure is counted from the runs' log."
)
_OTHER_SERVER = "BACKTRAIL_NATS_URL", "BACKTRAIL_REPLICAS", "BACKTRAIL_NAMESPACE"


@commands.callback(invoke_without_command=True)
def demo(
    context: typer.Context,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write the report here: .html, .md, .csv or .json."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """See two weeks of a support agent's failures. Needs no key, and keeps its own home."""
    if context.invoked_subcommand:
        return
    import asyncio
    from datetime import UTC, datetime

    from backtrail.demo.home import new_home
    from backtrail.demo.story import play
    from backtrail.engine.evals.formats import counted
    from backtrail.projections.report.formats import format_of
    from backtrail.projections.report.formats.as_text import parts

    chosen = format_of(output) if output else "html"
    ensure_server_binary()
    home, set_up = new_home(), _shell_set_up()
    _forget_other_server()
    print(_INTRODUCTION, file=sys.stderr if as_json else sys.stdout, flush=True)
    with progress("Working tickets") as advance:
        outcome = asyncio.run(play(home, datetime.now(UTC).date(), advance))
    output = output or home / "report.html"
    # The file may be passed on, so it says what it is.
    labelled = {"warnings": [f"This is a demo. {_INTRODUCTION}", *outcome.report.warnings]}
    write_report(outcome.report.model_copy(update=labelled), output, chosen)

    set_up.append(f"export BACKTRAIL_HOME={shlex.quote(str(home.resolve()))}")
    tries = _things_to_try(outcome, home)
    if as_json:
        about = {
            "model": "scripted",
            "home": home.resolve(),
            "file": output.resolve(),
            "tickets": outcome.tickets,
            "runs": outcome.runs,
            "payments": outcome.payments,
            "paid_twice": outcome.paid_twice,
            "killed_run": outcome.killed_run,
            "undone_run": outcome.undone_run,
            "renamed_mode": outcome.renamed_mode,
            "renamed_run": outcome.renamed_run,
            "eval": outcome.eval,
            "next": [*set_up, *tries.values()],
        }
        print_json({**outcome.report.model_dump(mode="json"), "demo": about})
    else:
        show(["", *parts(outcome.report)])
        lines = [
            f"\nThe shop's ledger holds {outcome.payments} refunds for {outcome.tickets} tickets. "
            f"Orders paid twice: {len(outcome.paid_twice)}.",
            f'An eval of a prompt that adds "Pay first, then answer": {counted(outcome.eval)}.',
            f"The report is in {output}\n\nTry next:\n",
            *(f"  {line}" for line in set_up),
            *(f"  # {why}\n  {command}" for why, command in tries.items()),
        ]
        print(printable("\n".join(lines)))
    if outcome.paid_twice:
        raise BacktrailError(f"The shop paid twice for orders {', '.join(outcome.paid_twice)}.")


@commands.command(context_settings={"allow_interspersed_args": False})
def shop(command: Annotated[list[str], typer.Argument(metavar="-- COMMAND")]) -> None:
    """Run a command while the demo's shop is open again, with its ledger and without its faults."""
    import subprocess

    from backtrail.demo.home import NAME
    from backtrail.demo.server import serving
    from backtrail.demo.shop import Shop

    home = Path(os.environ.get("BACKTRAIL_HOME") or NAME).expanduser().resolve()
    _forget_other_server()
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the command's: a worker drains
    with serving(Shop(home)):
        try:
            done = subprocess.run(command, env=os.environ | {"BACKTRAIL_HOME": str(home)})
        except OSError as error:
            raise InvalidInput(f"{command[0]} cannot be run: {error.strerror}.") from None
    raise typer.Exit(done.returncode)


def _forget_other_server() -> None:
    for name in _OTHER_SERVER:
        os.environ.pop(name, None)


def _shell_set_up() -> list[str]:
    """What the user's shell needs for `backtrail` to mean this program and an embedded server."""
    lines = [f"unset {name}" for name in _OTHER_SERVER if os.environ.get(name)]
    program, found = Path(sys.argv[0]).resolve(), shutil.which("backtrail")
    # uv puts a program on the PATH only while it runs.
    if "UV" in os.environ or not (found and Path(found).resolve() == program):
        lines.append(f'export PATH={shlex.quote(str(program.parent))}:"$PATH"')
    return lines


def _things_to_try(outcome: "Outcome", home: Path) -> dict[str, str]:
    from backtrail.demo.home import AGENT_FILE, DATASET, PROMPT_FILE

    (run, call), broken = outcome.open_approval, outcome.renamed_run
    app = f"{home / AGENT_FILE}:agent"
    return {
        "A run that was killed after paying, and paid once": f"backtrail show {outcome.killed_run}",
        "A sub-agent's workflow that undid its write": f"backtrail show {outcome.undone_run}",
        "Approve a refund that waits": f"backtrail approve {run} {call}",
        "Open the shop again, and let the agent pay it": (
            f"backtrail demo shop -- backtrail run {app} --id {run}"
        ),
        "What broke on Tuesday, and the evidence": f"backtrail mode {outcome.renamed_mode}",
        "Replay it offline, with the tool reading the recorded reply": (
            f"backtrail replay {broken} --app {app} --tool lookup_order"
        ),
        "Pin it as a test, which fails until you fix lookup_order": (
            f"backtrail pin {broken} --app {app} -o {home / 'tests'}"
        ),
        "Prove that a new prompt pays the refunds that were only promised": (
            f"backtrail eval --dataset {home / DATASET} --app {app} "
            f"--instructions-file {home / PROMPT_FILE}"
        ),
        "Browse it all in the console": "backtrail serve",
    }
