"""The report's lists of leads, tasks and the judge's opinions, as plain text for every format."""

import shlex

from backtrail.projections.report.model import JudgeReport, Lead, RepeatedTask, Report, TaskResults
from backtrail.projections.report.text import percent, plural


def sections(report: Report, commands: bool) -> list[tuple[str, list[str]]]:
    """Return the title and lines of each list that has any."""
    found = [("Leads", lead_lines(report))]
    found += [("Tasks" + f": {t.agent}" * (not report.agent), _tasks(t)) for t in report.tasks]
    found += [("The judge (a model's opinion)", _judge(report.judge) if report.judge else [])]
    found += [("To explain more", _next_steps(report, commands))]
    return [(title, lines) for title, lines in found if lines]


def lead_lines(report: Report) -> list[str]:
    """Return a line for each tool whose callers nearly all fail."""
    return [f"{lead.agent}: " * (not report.agent) + _lead(lead) for lead in report.leads]


def _lead(lead: Lead) -> str:
    return (
        f"{lead.failed:,} of the {plural(lead.runs, 'run')} that called {lead.tool} failed, "
        f"against {percent(lead.other_failed / lead.other_runs)} of the others"
    )


def _tasks(results: TaskResults) -> list[str]:
    rates = (
        f"pass^{each.k} {percent(each.rate)}"
        + f" ({plural(each.tasks, 'task')})" * (each.tasks < results.repeated)
        for each in results.pass_k
    )
    lines = [f"{plural(results.repeated, 'task')} tried more than once: {', '.join(rates)}"]
    for what, count, tasks in (
        ("Always failed", results.always_fail, results.always_failing_tasks),
        ("Flaky", results.flaky, results.flaky_tasks),
    ):
        more = [f"and {count - len(tasks):,} more"] * (count > len(tasks))
        if count:
            lines.append(
                f"{what}, {plural(count, 'task')}: {', '.join([*map(_task, tasks), *more])}"
            )
    return lines


def _task(task: RepeatedTask) -> str:
    name = task.task + f" of {task.tenant}" * bool(task.tenant)
    return f"{name} ({task.failed:,}/{task.runs:,})"


def _judge(judge: JudgeReport) -> list[str]:
    lines = [
        f"It read {plural(judge.runs, 'run')}, and could not tell for {judge.could_not_tell:,}"
    ]
    if graded := judge.graded_passed + judge.graded_failed:
        lines.append(
            f"Of {plural(graded, 'run')} with no outcome, it passed {judge.graded_passed:,} and "
            f"failed {judge.graded_failed:,}. These are in no rate"
        )
    compared = (
        ("the step at fault", judge.steps_agreed, judge.steps_compared),
        ("the outcome", judge.grades_agreed, judge.grades_compared),
    )
    agreement = [
        f"It agreed with people on {what} in {agreed:,} of {plural(runs, 'run')}"
        for what, agreed, runs in compared
        if runs
    ]
    return lines + (agreement or ["No person has marked the same runs, so its accuracy is unknown"])


def _next_steps(report: Report, commands: bool) -> list[str]:
    lines = [
        f"Which tools of {agent.agent} write is a guess from their names"
        + f". To say: `backtrail settings --agent={shlex.quote(agent.agent)} --writes TOOL,TOOL`"
        * commands
        for agent in report.agents
        if agent.writes_are_guessed and agent.runs.failed
    ]
    if report.unexplained and commands:
        failures = plural(report.unexplained, "failure")
        lines.append(f"`backtrail runs --unexplained` lists the {failures} with no known cause")
    return lines
