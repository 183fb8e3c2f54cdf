"""`backtrail observe`, `traces` and `alerts`."""

import sys
from typing import Annotated

import typer

from backtrail.cli.output import JsonOption, print_json, printable, progress
from backtrail.cli.resident import log_to_stderr, on_stop_signal
from backtrail.cli.reviewing import AgentName, All, Since, Until, Week
from backtrail.cli.running import with_engine
from backtrail.errors import InvalidInput

app = typer.Typer()
traces, alerts = typer.Typer(no_args_is_help=True), typer.Typer(no_args_is_help=True)
app.add_typer(traces, name="traces", help="Send traces of earlier runs.")
app.add_typer(alerts, name="alerts", help="Try the webhook for alerts.")


@app.command()
def observe(
    metrics_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Serve Prometheus. 0 takes a free port.")
    ] = None,
    metrics_host: Annotated[
        str | None, typer.Option(help="The address to listen on.  [default: 127.0.0.1]")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Export traces and metrics and send alerts, as the environment asks, until stopped."""
    import asyncio

    from backtrail.engine.engine import Engine
    from backtrail.observability.telemetry.attach import attach
    from backtrail.observability.telemetry.settings import read_settings

    given = {"metrics_port": metrics_port, "metrics_host": metrics_host}
    settings = read_settings().model_copy(update={k: v for k, v in given.items() if v is not None})
    log_to_stderr()

    async def main() -> None:
        async with (
            Engine(telemetry=False, create=False) as engine,
            attach(engine, resident=True, settings=settings) as host,
        ):
            if not host.jobs:
                raise InvalidInput(
                    "There is nothing to do. Give --metrics-port, or set "
                    "OTEL_EXPORTER_OTLP_ENDPOINT or BACKTRAIL_ALERT_WEBHOOK."
                )
            loop = asyncio.get_running_loop()
            on_stop_signal(lambda: loop.call_soon_threadsafe(host.closing.set))
            if as_json:
                print_json({"metrics": host.metrics_url})
            else:
                print(f"Metrics are at {host.metrics_url}" if host.metrics_url else "Observing.")
            sys.stdout.flush()
            await host.closing.wait()

    asyncio.run(main())


@traces.command("export")
def export_traces(
    runs: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...")] = None,
    week: Week = None,
    since: Since = None,
    until: Until = None,
    all: All = False,
    agent: AgentName = None,
    as_json: JsonOption = False,
) -> None:
    """Send runs to the OTLP collector, with the ids and times that they had."""
    from backtrail.engine.engine import Engine
    from backtrail.observability.telemetry.traces.export import Exported, export_runs
    from backtrail.projections.report.text import plural

    if bool(runs) == bool(week or since or until or all or agent):
        raise InvalidInput(
            "Either name runs, or choose them with --week, --since, --all or --agent."
        )

    async def choose(engine: Engine) -> list[str]:
        from backtrail.engine.review.review import Review

        found = await Review(engine).runs(week=week, since=since, until=until, all=all, agent=agent)
        return [run.id for run in found]

    async def send(engine: Engine) -> Exported:
        with progress("Sending traces") as advance:
            return await export_runs(engine, runs or await choose(engine), advance)

    sent = with_engine(send)
    if as_json:
        print_json({"runs": len(sent.traces), "spans": sent.spans, "traces": sent.traces})
        return
    print(f"Sent {plural(sent.spans, 'span')} of {plural(len(sent.traces), 'run')}.")
    for run_id in runs or ():
        print(f"{sent.traces[run_id]}  {printable(run_id)}")


@alerts.command("test")
def try_webhook(as_json: JsonOption = False) -> None:
    """Send one message to BACKTRAIL_ALERT_WEBHOOK."""
    import asyncio
    from contextlib import aclosing
    from secrets import token_hex

    from backtrail.engine.runtime.backend import Backend
    from backtrail.observability.telemetry.alerts.webhook import Alert, Webhook
    from backtrail.observability.telemetry.settings import read_settings

    if not (settings := read_settings()).alert_webhook:
        raise InvalidInput("There is no webhook. Set BACKTRAIL_ALERT_WEBHOOK to its address.")

    async def main() -> None:
        async with aclosing(Webhook(Backend(), settings)) as webhook:
            alert = Alert("test", "", "This is a test. Alerts will come here.", "info")
            await webhook.post(alert, token_hex(16))

    asyncio.run(main())
    if as_json:
        print_json({"sent": True})
    else:
        print("The webhook took the message.")
