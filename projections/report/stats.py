"""The one statistical test behind every flag and piece of evidence."""

from math import exp, lgamma


def chance_of_excess(hits: int, size: int, other_hits: int, other_size: int) -> float:
    """Return the p-value for the first group's higher rate (Fisher's exact test, one-sided)."""
    if not size or not other_size or hits * other_size <= other_hits * size:
        return 1.0
    all_hits = hits + other_hits
    term = exp(
        _log_choose(size, hits)
        + _log_choose(other_size, other_hits)
        - _log_choose(size + other_size, all_hits)
    )
    total = 0.0
    for k in range(hits, min(size, all_hits) + 1):
        total += term
        term *= (size - k) * (all_hits - k) / ((k + 1) * (other_size - all_hits + k + 1))
        if term <= total * 1e-12:
            break
    return min(total, 1.0)


def _log_choose(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
