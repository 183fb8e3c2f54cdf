"""`backtrail doctor` and `backtrail acknowledge-loss`."""

from typing import Annotated

import typer

from backtrail.cli.decisions import By
from backtrail.cli.output import JsonOption, print_json, printable
from backtrail.cli.running import with_engine

app = typer.Typer()


@app.command()
def doctor(
    permissions: Annotated[
        bool, typer.Option("--permissions", help="Instead, print what NATS users must be allowed.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Check the server, its streams, the runs and the cache. Exits with 1 on a problem."""
    if permissions:
        from backtrail.engine.ops.permissions import least_permissions

        print_json(least_permissions())
        return
    import asyncio

    from backtrail.engine.ops.doctor import diagnose

    findings = asyncio.run(diagnose())
    healthy = all(finding.status != "problem" for finding in findings)
    if as_json:
        print_json({"ok": healthy, "findings": findings})
    else:
        for finding in findings:
            print(f"{finding.status:<8} {finding.check:<12} {printable(finding.detail)}")
            if finding.fix:
                print(f"{'':<21} Fix: {printable(finding.fix)}")
    raise typer.Exit(0 if healthy else 1)


@app.command()
def acknowledge_loss(
    reason: Annotated[str, typer.Option(help="What you checked. It is recorded.")],
    by: By = "",
    as_json: JsonOption = False,
) -> None:
    """Let writes go on although the log has lost commits. What was lost may be done again."""
    from backtrail.engine.ops import doctor

    lost = with_engine(lambda engine: doctor.acknowledge_loss(engine, by=by, reason=reason))
    if as_json:
        print_json({"acknowledged": lost})
    else:
        print(*lost, "Acknowledged. Writes go on." if lost else "No loss to acknowledge.", sep="\n")
