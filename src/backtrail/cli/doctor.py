"""`backtrail doctor`."""

import typer

from backtrail.cli.output import JsonOption, print_json, printable

app = typer.Typer()


@app.command()
def doctor(as_json: JsonOption = False) -> None:
    """Check the server, its streams, the runs and the cache. Exits with 1 on a problem."""
    import asyncio

    from backtrail.engine.doctor import diagnose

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
