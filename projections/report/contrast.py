"""Finds the traits that set one group of runs apart from another. A set of runs is a bit mask."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from statistics import mode as commonest

from backtrail.projections.report.model import Evidence
from backtrail.projections.report.stats import chance_of_excess
from backtrail.projections.report.traits import PREFERENCE, Fact, Facts, Trait, traits

SIGNIFICANCE = 0.01
_LEAST_SHARE = 0.3
_LEAST_GAP = 0.2
_LEAST_RATIO = 1.4
_MOST_SHOWN = 3
_ALIKE = 0.9


def contrast(
    cases: Sequence[Facts], controls: Sequence[Facts], ruled_out: Container[Trait]
) -> list[Evidence]:
    """Return the few traits that are significantly more common in cases than in controls."""
    all_cases = (1 << len(cases)) - 1
    everyone = (1 << len(cases) + len(controls)) - 1
    holders = _holders([*cases, *controls], everyone)

    # A trait that too few runs have could never be shown, so it does not count as a test.
    needed = max(3, _LEAST_SHARE * len(cases))
    testable = {
        trait: runs
        for trait, runs in holders.items()
        if trait.form in PREFERENCE and needed <= runs.bit_count() and runs != everyone
    }
    tests = Counter(facet for facet, _ in {(trait.facet, runs) for trait, runs in testable.items()})

    def chance(runs: int, among: int) -> float:
        ours, theirs = among & all_cases, among & ~all_cases
        counts = (runs & ours, ours, runs & theirs, theirs)
        return chance_of_excess(*(group.bit_count() for group in counts))

    ranked = []
    for trait, runs in testable.items():
        hits, healthy = (runs & all_cases).bit_count(), (runs & ~all_cases).bit_count()
        share, usual = hits / len(cases), healthy / len(controls)
        if trait.form in ("is", "has", "given"):
            # If every healthy run that called the tool has it too, the call is the real difference.
            callers = holders.get(Trait("earlier_step", "called", trait.tool), 0)
            if callers and not callers & ~runs & ~all_cases:
                continue
        stands_out = share >= max(usual + _LEAST_GAP, usual * _LEAST_RATIO)
        if hits >= needed and stands_out and trait not in ruled_out:
            raw = chance(runs, everyone)
            if (p := raw * tests[trait.facet] * len(tests)) < SIGNIFICANCE:
                ranked.append((raw, PREFERENCE[trait.form], trait, p, hits, healthy))

    shown: dict[Trait, Evidence] = {}
    for _, _, trait, p, hits, healthy in sorted(ranked):
        runs = testable[trait]
        if len(shown) == _MOST_SHOWN or any(_same_point(trait, other) for other in shown):
            continue
        # It must add to each stronger trait, unless the data cannot tell the two apart.
        if all(
            (runs & known).bit_count() >= _ALIKE * (runs | known).bit_count()
            or min(chance(runs, known), chance(runs, everyone & ~known)) < SIGNIFICANCE / 10
            for known in (testable[other] for other in shown)
        ):
            step = _usual_step(trait, cases)
            shown[trait] = Evidence(
                facet=trait.facet,
                text=trait.sentence(step),
                runs=hits,
                of_runs=len(cases),
                healthy=healthy,
                of_healthy=len(controls),
                p_value=float(f"{p:.2g}"),
                step=step,
            )
    return list(shown.values())


def _usual_step(trait: Trait, cases: Sequence[Facts]) -> int | None:
    telling = {fact for fact in set().union(*cases) if trait in traits(fact)}
    latest = (max((case[fact] for fact in case if fact in telling), default=0) for case in cases)
    steps = list(filter(None, latest))
    return commonest(steps) if steps else None


def _holders(runs: Sequence[Facts], everyone: int) -> dict[Trait, int]:
    by_fact: dict[Fact, int] = defaultdict(int)
    for index, facts in enumerate(runs):
        bit = 1 << index
        for fact in facts:
            by_fact[fact] |= bit
    holders: dict[Trait, int] = defaultdict(int)
    for fact, having in by_fact.items():
        for trait in traits(fact):
            holders[trait] |= having
    for trait, present in list(holders.items()):
        if opposite := trait.opposite():
            absence, possible = opposite
            holders[absence] = (holders.get(possible, 0) if possible else everyone) & ~present
    return holders


def _same_point(trait: Trait, shown: Trait) -> bool:
    """Whether `trait` repeats `shown`. A tool gets one point, bar a field lost and one gained."""
    if {trait.form, shown.form} == {"lacks", "has"}:
        return False
    if trait.tool == shown.tool and "called" in (trait.form, shown.form):
        return True
    same_place = (trait.facet, trait.tool) == (shown.facet, shown.tool)
    return same_place and (trait.facet != "argument" or trait.name == shown.name)
