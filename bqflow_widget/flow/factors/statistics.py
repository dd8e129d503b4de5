"""The arithmetic of a two-by-two table: affected or not, against matching or not."""

from math import exp, lgamma, log
from typing import NamedTuple


class Counts(NamedTuple):
    hits: int
    """The affected jobs that match."""
    affected: int
    other_hits: int
    others: int

    @property
    def odds_ratio(self) -> float:
        """Unlike a risk ratio, it does not depend on how many of the others were read."""
        misses, other_misses = self.affected - self.hits, self.others - self.other_hits
        return (self.hits + 0.5) * (other_misses + 0.5) / ((misses + 0.5) * (self.other_hits + 0.5))

    def divided(self, by: float) -> "Counts":
        """As if only one in `by` of the jobs had been seen."""
        hits, other_hits = round(self.hits / by), round(self.other_hits / by)
        misses = round((self.affected - self.hits) / by)
        other_misses = round((self.others - self.other_hits) / by)
        return Counts(hits, hits + misses, other_hits, other_hits + other_misses)


def evidence(hits: int, affected: int, other_hits: int, others: int) -> float:
    """The log-likelihood ratio of two rates against one. 0 unless the affected match more often."""
    if hits * others <= other_hits * affected:
        return 0
    pooled = _fit(hits + other_hits, affected + others)
    return _fit(hits, affected) + _fit(other_hits, others) - pooled


def _fit(part: int, whole: int) -> float:
    if part in (0, whole):
        return 0
    share = part / whole
    return part * log(share) + (whole - part) * log(1 - share)


def log_p_value(counts: Counts) -> float:
    """Of Fisher's exact test, one-sided: that so many of the affected match by chance."""
    hits, affected, other_hits, others = counts
    if hits * others <= other_hits * affected:
        return 0
    first = _log_choose(affected, hits) + _log_choose(others, other_hits)
    first -= _log_choose(affected + others, hits + other_hits)
    tail = term = 1.0
    while term > exp(-30):
        term *= (affected - hits) * other_hits / ((hits + 1) * (others - other_hits + 1))
        tail += term
        hits, other_hits = hits + 1, other_hits - 1
    return first + log(tail)


def _log_choose(whole: int, part: int) -> float:
    return lgamma(whole + 1) - lgamma(part + 1) - lgamma(whole - part + 1)
