"""An eval's result as text, as Markdown for a pull request, and as JUnit XML."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from backtrail.engine.evals.results import (
    REGRESSIONS,
    CaseResult,
    EvalResult,
    VariantResult,
    total,
)
from backtrail.events.evals import CaseVerdict, GradedCase
from backtrail.projections.report.text import dollars, one_line, plural, visible

_Case = TypeVar("_Case", bound=GradedCase)

_ORDER = "broken", "changed", "still_failing", "inconclusive", "fixed", "still_passing"
_MOST_CHARS = 60_000
"""Of Markdown. A comment on GitHub takes 65,536."""


def counted(counts: Mapping[CaseVerdict, int]) -> str:
    """Return such as "4 fixed, 8 still passing"."""
    parts = (f"{count:,} {_words(verdict)}" for verdict, count in counts.items() if count)
    return ", ".join(parts) or "no cases"


def worst_first(cases: Sequence[_Case]) -> list[_Case]:
    """Return the cases in the order in which they need attention."""
    return sorted(cases, key=lambda case: _ORDER.index(case.verdict))


def as_text(result: EvalResult) -> str:
    """Return the result for a terminal. The summary comes last, where the eye is."""
    lines = []
    for variant in result.variants:
        lines += [f"== {variant.name} ==", ""] * (len(result.variants) > 1)
        for heading, cases in _by_mode(result, variant):
            lines.append(f"{heading}: {plural(len(cases), 'case')}")
            for case in cases:
                verdict = _words(case.verdict)
                lines.append(f"  {verdict:<14} {one_line(case.run, 80)}  {_figures(case)}".rstrip())
                lines += [f"    {line}" for line in _details(case)]
            lines.append("")
    return "\n".join([*lines, *_summary(result)])


def as_markdown(result: EvalResult) -> str:
    """Return the result for a pull request. Cases that still pass are only counted."""
    from backtrail.projections.report.formats.as_markdown import escape

    lines = [f"## Eval: {'passed' if result.ok else 'failed'}", ""]
    lines += [f"- {escape(line)}" for line in _summary(result)]
    room, left_out = _MOST_CHARS // len(result.variants), 0
    for variant in result.variants:
        used = 0
        for heading, cases in _by_mode(result, variant):
            title = f"{variant.name}: {heading}" if len(result.variants) > 1 else heading
            head = ["", f"### {escape(title)}", "", "| Run | Verdict | Before and after | Why |"]
            head.append("|---|---|---|---|")
            for case in (each for each in cases if each.verdict != "still_passing"):
                why = "<br>".join(escape(one_line(line, 200)) for line in _details(case))
                cells = escape(case.run), _words(case.verdict), escape(_figures(case)), why
                rows = [*head, f"| {' | '.join(cells)} |"]
                if (used := used + sum(map(len, rows))) < room:
                    lines, head = [*lines, *rows], []
                else:
                    left_out += 1
    lines += ["", f"{plural(left_out, 'more case')} did not fit."] * bool(left_out)
    return "\n".join(lines) + "\n"


def as_junit(result: EvalResult) -> str:
    """Return JUnit XML in which a test fails just where the gate does."""
    suites = Element("testsuites", name=result.id)
    for variant in result.variants:
        suite = SubElement(suites, "testsuite", name=one_line(variant.name))
        for case in variant.cases:
            group = one_line(f"{variant.name}.{case.mode or 'no mode'}")
            test = SubElement(suite, "testcase", classname=group, name=one_line(case.run))
            message = one_line(f"{_words(case.verdict)}: {case.reason}")
            if case.verdict in REGRESSIONS:
                SubElement(test, "failure", type=case.verdict, message=message)
            elif case.verdict in ("inconclusive", "still_failing"):
                SubElement(test, "skipped", message=message)
            details = [_words(case.verdict), _figures(case), *_details(case)]
            SubElement(test, "system-out").text = "\n".join(details)
        if result.stopped or not any(case.judged for case in variant.cases):
            test = SubElement(suite, "testcase", classname=one_line(variant.name), name="the eval")
            SubElement(test, "failure", message=result.stopped or "No case could be judged.")
        paths = {"tests": "testcase", "failures": "*/failure", "skipped": "*/skipped"}
        suite.attrib |= {name: str(len(suite.findall(path))) for name, path in paths.items()}
    indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(suites, encoding="unicode")}\n'


def _words(verdict: str) -> str:
    return verdict.replace("_", " ")


def _by_mode(result: EvalResult, variant: VariantResult) -> list[tuple[str, list[CaseResult]]]:
    groups = defaultdict(list)
    for case in worst_first(variant.cases):
        if case.mode:
            heading = one_line(f"{case.mode} {result.modes.get(case.mode, '')}", 120)
        else:
            before = {True: "Passed before", False: "Failed before", None: "No outcome"}
            heading = before[case.passed_before]
        groups[heading].append(case)
    return list(groups.items())


def _figures(case: CaseResult) -> str:
    if case.steps_after is None:
        return ""
    parts = [f"from step {case.first_step}"] * (case.first_step > 1) + [_before_and_after([case])]
    if case.interval:
        low, high = case.interval
        parts.append(f"passes {case.passes} of {case.judged} ({low:.0%} to {high:.0%})")
    return ", ".join(parts)


def _before_and_after(cases: Sequence[CaseResult]) -> str:
    before = sum(case.steps_before for case in cases)
    after = sum(case.steps_after or 0 for case in cases)
    was, now = total(c.cost_before for c in cases), total(c.cost_after for c in cases)
    cost = f", cost {dollars(was)} -> {dollars(now)}" if was or now else ""
    return f"steps {before:,} -> {round(after, 1):,g}{cost}"


def _details(case: CaseResult) -> Iterator[str]:
    if case.reason:
        yield one_line(case.reason)
    if found := case.difference:
        yield one_line(f"Step {found.step}: {found.summary}")
        if case.verdict != "still_passing":
            yield from (visible(line[:200]) for line in found.diff.split("\n")[:6])
    if case.calls:
        calls = dict.fromkeys(f"{call.tool} ({call.answer})" for call in case.calls)
        yield one_line(f"Results: {', '.join(calls)}")


def _summary(result: EvalResult) -> Iterator[str]:
    for reason, runs in result.skipped.items():
        yield one_line(f"Skipped {plural(len(runs), 'run')}: {reason}.")
    for variant in result.variants:
        ran = [case for case in variant.cases if case.steps_after is not None]
        figures = f"; {_before_and_after(ran)}" if ran else ""
        yield one_line(f"{counted(variant.counts)} ({variant.name}){figures}.")
        if variant.against_record and result.trials > 1:
            yield f"  Against the record: {variant.against_record}"
        if variant.against_first:
            yield f"  Against the first variant: {variant.against_first}"
    if result.noted:
        yield f"The fix is noted on {', '.join(result.noted)}."
    spent = f" It cost {dollars(result.cost)}." if result.cost else ""
    if result.stopped:
        yield f"The eval {result.id} is not finished. {result.stopped}{spent}"
    elif result.ok:
        yield f"The eval {result.id} passed.{spent}"
    else:
        harmed = any(variant.broken or variant.changed for variant in result.variants)
        why = "a case is broken or changed" if harmed else "no case could be judged"
        yield f"The eval {result.id} failed: {why}.{spent}"
