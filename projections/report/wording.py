"""The report's sentences, shared by every format. All of it is plain text, yet to be escaped."""

import shlex
from collections import Counter
from collections.abc import Sequence

from backtrail.projections.report.agents import COSTLY_SHARE
from backtrail.projections.report.model import Evidence, ModeReport, Report, Sample, TaskItem
from backtrail.projections.report.text import dollars, duration, one_line, percent, plural

GUESSES = {False: "the error may not be the cause", True: "judged from the tools' names"}
"""What a guess rests on, by whether the mode is silent."""


def heading(report: Report) -> str:
    """Return the report's title: its period, and its agent if it has only one."""
    period = report.period
    title = period.label + (" (in progress)" if period.in_progress else "")
    title += f", tenant {report.tenant}" * (report.tenant is not None)
    title += "".join(f", {name}={value}" for name, value in report.metadata.items())
    return f"{report.agent}, {title}" if report.agent else title[0].upper() + title[1:]


def summary(report: Report, commands: bool = True) -> str:
    """Return the opening paragraph, which says how the runs ended."""
    runs = report.runs
    if not runs.total:
        why, advice = _no_runs(report)
        return f"{why} {advice}".strip() if commands else why
    sentences = []
    if report.completion_rate is not None:
        context = [percent(report.completion_rate), f"target {percent(report.target)}"]
        if (before := report.previous_completion_rate) is not None:
            context.insert(1, f"{percent(before)} {report.period.previous}")
        judged = plural(runs.judged, "run" if runs.judged == runs.total else "judged run")
        sentences += [f"{runs.completed:,} of {judged} completed ({'; '.join(context)})"]
    elif runs.unrated:
        sentences.append(f"{plural(runs.total, 'run')}, of which only failures can be known")
    else:
        sentences.append(f"{plural(runs.total, 'run')}, none known to have completed or failed")
    if runs.failed:
        silent = report.failed_without_error
        of_them = f", {silent:,} of them with no error raised" if silent else ""
        sentences.append(f"{runs.failed:,} failed{of_them}")
        sentences.append(_explained(report))
    others = (
        (runs.recovered, "recovered from an error"),
        (runs.degraded, "completed on a fallback"),
        (runs.lean, "ran in lean mode"),
        (runs.asked_person, "asked a person"),
        (runs.unknown < runs.total and runs.unknown, "with an unknown outcome"),
        (runs.cancelled, "cancelled"),
        (runs.open, "still open"),
    )
    sentences += [f"{count:,} {what}" for count, what in others if count]
    sentences.append(
        f"{plural(report.tool_calls, 'tool call')}, {plural(report.tool_errors, 'tool error')}"
    )
    return ". ".join(sentences) + "."


def _explained(report: Report) -> str:
    failures = plural(report.runs.failed, "failure")
    text = f"{report.explained:,} of {failures} explained"
    by_judge = report.explained_by_judge
    return text + f" ({by_judge:,} by a model's opinion)" * bool(by_judge)


def _no_runs(report: Report) -> tuple[str, str]:
    """Say what is missing, and what to try on the command line."""
    if weeks := report.weeks_with_runs:
        return (
            f"No runs in this period. Weeks with runs: {', '.join(weeks)}.",
            f"Try `backtrail report --week {weeks[-1]}`, or `--all`.",
        )
    if report.tenant is not None or report.metadata:
        return "No runs have that tenant or metadata.", ""
    if (agent := report.agent) is not None:
        return f"No runs of the agent {agent!r}.", "`backtrail runs` shows the agents' names."
    return "No runs yet.", "Run an agent, or try `backtrail import FILE` or `backtrail demo`."


def changes_title(report: Report) -> str:
    """Return the title for the list that `changes` gives."""
    return "What changed" + ("" if report.period.previous else f" in {report.period.trend_of}")


def changes(report: Report) -> list[str]:
    """Return a line for each flagged mode, missed target, costly agent and slowed tool."""
    lines = []
    order = ("regressed", "new", "escalating")
    whole = "" if report.period.previous else " in the whole period"  # not only the title's week
    for mode in sorted((m for m in report.modes if m.flagged), key=lambda m: order.index(m.status)):
        weight = (
            plural(mode.failed_runs, "failed run") if mode.failed_runs else plural(mode.runs, "run")
        )
        lines.append(f"{_status_change(mode)}, {weight}{whole}: {mode.id} {name(mode)}")
    for agent in report.agents:
        rate, target = agent.completion_rate, percent(agent.target)
        if len(report.agents) > 1 and rate is not None and rate < agent.target:
            lines.append(
                f"{agent.agent} completed {percent(rate)}{whole}, under its target of {target}"
            )
        if agent.too_costly:
            lines.append(
                f"{agent.agent} costs {dollars(agent.cost_per_completed)} for each completed "
                f"run{whole}, over {percent(COSTLY_SHARE)} of a person's "
                f"{dollars(agent.human_cost)}"
            )
        lines += [
            f"{tool.tool} of {agent.agent} has slowed: "
            f"p50 {duration(tool.previous_p50_seconds)} to {duration(tool.p50_seconds)}, "
            f"p95 {duration(tool.previous_p95_seconds)} to {duration(tool.p95_seconds)}"
            for tool in agent.tools
            if tool.drifted
        ]
    return lines


def _status_change(mode: ModeReport) -> str:
    text = mode.trend
    if mode.status == "escalating":
        text = f"up from {text}" + " of runs" * (mode.rates_of == "runs")
    return text[0].upper() + text[1:]


def fix_result(mode: ModeReport) -> str:
    """Say whether the fix of a resolved mode has held."""
    assert mode.resolution
    result = mode.resolution
    fix = (
        f"the fix in version {result.version}"
        if result.version
        else f"the fix of {result.at:%d %b}"
    )
    if result.regressions:
        verdict = f"did not hold: it came back in {plural(result.regressions, 'run')}"
        verdict += f", first on version {result.regressed_in}" * bool(result.regressed_in)
    elif result.runs_since:
        verdict = f"has held for {plural(result.runs_since, 'run')}"
    elif result.runs_since is None:
        verdict = "has not been seen to fail"
    else:
        verdict = "is untested: no run since has had it"
    return f"{fix} {verdict}"


def fix_line(mode: ModeReport) -> str:
    """Return a resolved mode's line in the list of recent fixes."""
    return f"{mode.id} {name(mode)}: {fix_result(mode)}" + f" ({mode.owner})" * bool(mode.owner)


def name(mode: ModeReport) -> str:
    """Return a mode's title, with its tool in front unless the title names it."""
    if mode.unexplained:
        return f"unexplained: {mode.title}"
    return mode.title if not mode.tool or mode.tool in mode.title else f"{mode.tool}: {mode.title}"


def names(modes: Sequence[ModeReport]) -> dict[str, str]:
    """Return each mode's name by its id, led by its agents where another mode has that name."""
    taken = Counter(map(name, modes))
    return {
        mode.id: f"{', '.join(mode.agents)}: " * (taken[name(mode)] > 1) + name(mode)
        for mode in modes
    }


def trend(mode: ModeReport) -> str:
    """Return the text of a mode's Trend column."""
    return f"escalating, {mode.trend}" if mode.status == "escalating" else mode.trend


def shares(evidence: Evidence) -> str:
    """Say how common a trait is in the mode's runs and in healthy ones."""
    ours, theirs = evidence.runs / evidence.of_runs, evidence.healthy / evidence.of_healthy
    return f"{percent(ours)} of these runs, {percent(theirs)} of healthy ones"


def reasons(mode: ModeReport) -> list[str]:
    """Quote what checks and verdicts said, except for what the title already says."""
    source = "the check said" if mode.kind == "check_failed" else "judged as failed"
    return [
        f"{source}: “{reason.text}” ({plural(reason.runs, 'run')})"
        for reason in mode.reasons
        if not f": {mode.title}".endswith(f": {reason.text}")
    ]


def findings(mode: ModeReport) -> list[str]:
    """Return the lines of a mode's Evidence column."""
    found = reasons(mode)
    found += [e.text if e.facet == "onset" else f"{e.text} ({shares(e)})" for e in mode.evidence]
    if doubt := guess(mode):
        found.append(f"{doubt}: {guess_basis(mode)}")
    return found + others(mode)


def guess(mode: ModeReport) -> str:
    """Say how many of a mode's failed runs are blamed on it by a guess, if any are."""
    if mode.guessed_runs in (0, mode.failed_runs):
        return "a guess" if mode.guessed_runs else ""
    return f"a guess for {mode.guessed_runs:,} of {mode.failed_runs:,}"


def guess_basis(mode: ModeReport) -> str:
    """Say why blaming the mode is a guess."""
    if any(sample.origin in ("expected", "twin") for sample in mode.samples):
        return "the tool may not write, or the difference may not matter"
    return GUESSES[mode.silent]


def others(mode: ModeReport) -> list[str]:
    """Describe the runs that had the mode but did not fail by it, or that the judge put there."""
    judged = mode.failed_by_judge if mode.failed_runs else mode.judge_runs
    opinions = [f"a model's opinion, for {plural(judged, 'run')}"] * bool(judged)
    if mode.completed_alike:
        return [*opinions, f"{plural(mode.completed_alike, 'completed run')} did the same"]
    more = " more" if mode.failed_runs else ""
    spared = ((mode.recovered_runs, "recovered"), (mode.degraded_runs, "used a fallback"))
    found = [f"{count:,}{more} {what}" for count, what in spared if count]
    repeated = not mode.failed_runs and mode.occurrences > mode.runs
    return opinions + [f"{mode.occurrences:,} times in all"] * repeated + found


def example(sample: Sample) -> str:
    """Name an example's run and step, and say what went wrong there."""
    place = sample.run_id + f", step {sample.step}" * bool(sample.step)
    return f"{place}: {sample.message}" if sample.message else place


def source(sample: Sample) -> str:
    """Say where an example's finding comes from, or how to see it beside its twin."""
    if sample.twin:
        ids = [sample.twin, sample.run_id]
        return shlex.join(["backtrail", "diff", *["--"] * any(i[0] == "-" for i in ids), *ids])
    return {"person": "a person's finding", "judge": "a model's opinion"}.get(sample.origin, "")


def remedy(mode: ModeReport) -> str:
    """Return a mode's fix, owner, test and archive id as one line."""
    fix, test = mode.fix.removesuffix("."), mode.test and f"pinned in {mode.test}"
    owner = f"owner: {mode.owner}" if mode.owner else "no owner"
    return "; ".join(filter(None, (fix, owner, test, mode.archive_id)))


def notes(mode: ModeReport) -> str:
    """Return a mode's cause, fix, owner and archive id as one line, saying which is which."""
    named = {"cause": mode.cause, "fix": mode.fix, "owner": mode.owner}
    parts = [f"{what}: {text}" for what, text in named.items() if text]
    return "; ".join(filter(None, (*parts, mode.archive_id)))


def waiting(item: TaskItem) -> str:
    """Describe a call that waits for a person, with its detail."""
    return waiting_call(item) + (f": {item.detail}" if item.detail else "")


def waiting_call(item: TaskItem) -> str:
    """Name the run and the call that wait, and since when."""
    args = one_line(item.args or "", 160) if item.args != "{}" else ""
    call = " ".join(filter(None, (item.tool, args)))
    parts = (f"run {item.run_id}", call, f"since {item.since:%a %d %b %H:%M}")
    return ", ".join(filter(None, parts))
