"""`backtrail eval` and `backtrail evals`."""

import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from backtrail.cli.output import JsonOption, print_json, printable, progress
from backtrail.cli.replay import Mode, Runs, with_debugger
from backtrail.cli.replay_text import print_with_diffs
from backtrail.cli.reviewing import AgentName, All, Since, Until, Week, show_table
from backtrail.errors import InvalidInput

if TYPE_CHECKING:
    from backtrail.engine.agents.agent import Agent
    from backtrail.engine.evals.evals import Evals
    from backtrail.engine.evals.evaluation import Evaluation
    from backtrail.engine.evals.options import Choice, Options
    from backtrail.engine.evals.results import Estimate

app = typer.Typer()

Texts = list[str] | None
Work = Callable[["Evals"], Coroutine[None, None, "Estimate | Evaluation"]]


@app.command("eval")
def evaluate(
    runs: Runs = None,
    app: Annotated[
        str | None, typer.Option("--app", metavar="APP", help="file.py:name or module:name")
    ] = None,
    tools: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="For imported runs, in place of APP: tools' schemas."),
    ] = None,
    mode: Mode = None,
    week: Week = None,
    since: Since = None,
    until: Until = None,
    all: All = False,
    agent: AgentName = None,
    tenant: Annotated[str | None, typer.Option(help="Only this tenant's runs.")] = None,
    sample: Annotated[int | None, typer.Option(metavar="N", help="Draw this many runs.")] = None,
    seed: Annotated[int, typer.Option(help="Another seed draws another sample.")] = 0,
    dataset: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The runs that --save wrote. Needs no server."),
    ] = None,
    instructions: Annotated[Texts, typer.Option(help="Try these. Repeat it to compare.")] = None,
    instructions_file: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="The same, read from a file.")
    ] = None,
    model: Annotated[Texts, typer.Option(metavar="API:NAME", help="Try this model.")] = None,
    trials: Annotated[int, typer.Option(help="Run each case this often.")] = 1,
    live: Annotated[
        Texts,
        typer.Option(metavar="TOOL", help="Let this read run where the record has no answer."),
    ] = None,
    live_reads: Annotated[bool, typer.Option("--live-reads", help="The same, for all.")] = False,
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Keep none of an imported run's steps.")
    ] = False,
    judge: Annotated[
        str | None, typer.Option(metavar="API:NAME", help="Let this model grade the runs too.")
    ] = None,
    budget: Annotated[float | None, typer.Option(metavar="DOLLARS", help="Stop here.")] = None,
    concurrency: Annotated[int, typer.Option(help="Runs at once.")] = 8,
    id: Annotated[str | None, typer.Option("--id", help="The eval's id.")] = None,
    estimate: Annotated[bool, typer.Option("--estimate", help="Only say what it costs.")] = False,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Only write the runs, as a data set.")
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Write Markdown.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Try a prompt or a model on recorded runs. No write runs.

    Exits with 1 if a case is broken or changed, or if none could be judged.
    """
    if not (runs or mode or week or since or until or all or agent or tenant or sample or dataset):
        raise InvalidInput(
            "Name the runs, or choose them with --mode, --week, --since, --tenant, --sample, "
            "--all or --dataset."
        )
    choice: Choice = {"runs": runs or None, "mode": mode, "sample": sample, "seed": seed}
    choice |= {"week": week, "since": since, "until": until, "all": all}
    choice |= {"agent": agent, "tenant": tenant}
    if tools and (live or live_reads):
        raise InvalidInput("A read needs its code to go live. Give --app in place of --tools.")
    if save:
        if dataset:
            raise InvalidInput("--save takes its runs from the log, not from --dataset.")
        _save(save, choice, as_json)
        return
    for path in () if estimate else filter(None, (junit, markdown)):
        _write(path, "")  # a bad path must not cost an eval, nor an old result pass for a new one
    options: Options = {
        **choice,
        "dataset": dataset,
        "instructions": [*(instructions or ()), *map(_read, instructions_file or ())],
        "model": model,
        "trials": trials,
        "live": live_reads or live or (),
        "from_start": from_start,
        "judge": judge,
        "budget": budget,
        "concurrency": concurrency,
        "id": id,
        "on_estimate": lambda estimate: print(estimate, file=sys.stderr),
    }

    async def work(evals: "Evals") -> "Estimate | Evaluation":
        agents = _agents(app, tools, model)
        return await (evals.estimate if estimate else evals.run)(agents, **options)

    _report(_without_server(work) if dataset else _with_log(work), junit, markdown, as_json)


@app.command()
def evals(
    names: Annotated[
        Texts, typer.Argument(metavar="[EVAL OTHER]", help="EVAL:2 is an eval's second variant.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the evals, or compare two of them case by case."""
    from backtrail.engine.evals.formats import counted
    from backtrail.projections.report.formats.tables import Table
    from backtrail.projections.report.text import dollars, one_line
    from backtrail.projections.run.state import iso

    if names and len(names) != 2:
        raise InvalidInput(f"Expected two evals to compare, or none, but found {len(names)}.")
    if names:
        found = with_debugger(lambda debugger, _: debugger.evals.compare(*names))
        if as_json:
            print_json(found.to_json())
            return
        rows = [
            (one_line(pair.run), pair.a.verdict, pair.b.verdict, one_line(pair.b.fork or ""))
            for pair in found.cases
            if pair.a and pair.b and pair.differs
        ]
        if rows:
            show_table(Table("Cases that differ", ("Run", *names, "Fork"), rows, range(0)))
        print(found.test or "They have no judged case in common.")
        return
    past = with_debugger(lambda debugger, _: debugger.evals.past())
    if as_json:
        print_json([each.to_json() for each in past])
        return
    listed = [
        (
            variant.ref,
            str(iso(int(each.started_at))),
            one_line(variant.name),
            "not finished" if each.ok is None else counted(variant.counts),
            dollars(each.cost),
        )
        for each in past
        for variant in each.variants
    ]
    show_table(Table("Evals", ("Eval", "Started", "Variant", "Cases", "Cost"), listed, range(4, 5)))


def _with_log(work: Work) -> "Estimate | Evaluation":
    return with_debugger(lambda debugger, _: work(debugger.evals))


def _without_server(work: Work) -> "Estimate | Evaluation":
    import asyncio
    from contextlib import redirect_stdout

    from backtrail.engine.evals.evals import Evals

    with progress("Working") as advance, redirect_stdout(sys.stderr):
        return asyncio.run(work(Evals(progress=advance)))


def _agents(app: str | None, tools: Path | None, models: Texts) -> list["Agent"]:
    from backtrail.engine.agents.agent import Agent
    from backtrail.engine.agents.loader import load_agents
    from backtrail.engine.evals.schemas import tools_from_schemas

    if app and not tools:
        return load_agents(app)
    if app or not (tools and models):
        raise InvalidInput("Give either --app, or for imported runs --tools and --model.")
    agent = Agent("imported", models[0], tools=tools_from_schemas(tools))
    writes = ", ".join(each.name for each in agent.tools if each.effect != "read") or "none"
    print(f'Taken as writes: {writes}. An "effect" in the file corrects that.', file=sys.stderr)
    return [agent]


def _save(folder: Path, choice: "Choice", as_json: bool) -> None:
    from backtrail.projections.report.text import plural

    saved = with_debugger(lambda debugger, _: debugger.evals.save(folder, **choice))
    if as_json:
        print_json({"dataset": folder, "runs": saved})
    else:
        warning = "It holds your users' text, so read it before you commit it."
        print(printable(f"Saved {plural(len(saved), 'case')} to {folder}. {warning}"))


def _report(
    result: "Estimate | Evaluation", junit: Path | None, markdown: Path | None, as_json: bool
) -> None:
    from backtrail.engine.evals.evaluation import Evaluation

    if as_json:
        print_json(result.to_json())
    else:
        print_with_diffs(str(result))
    if not isinstance(result, Evaluation):
        return
    if junit:
        _write(junit, result.to_junit())
    if markdown:
        _write(markdown, result.to_markdown())
    if not result.ok:
        raise typer.Exit(1)


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InvalidInput(f"The instructions cannot be read from {path}: {error}") from None


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise InvalidInput(f"{path} cannot be written: {error.strerror}.") from None
