"""The first words of a verdict: a short fact, then detail, then a hint."""

from collections.abc import Sequence
from typing import NamedTuple

from bqflow_widget.flow.verdict.values import Blocker, ErrorGroup, Eta
from bqflow_widget.flow.wording import count, one_line, sentences, span

LONGEST_HEADLINE = 120


class Lead(NamedTuple):
    headline: str
    detail: str = ""
    hint: str = ""


def lead_of(
    blockers: Sequence[Blocker],
    tolerated: Sequence[ErrorGroup],
    eta: Eta | None,
) -> Lead:
    if not blockers:
        return _completed(tolerated)
    first = blockers[0]
    hint = first.hint or next((remedy.text for remedy in first.remedies), "")
    if eta:
        detail = summary_words(first.message, f"The estimate comes from {eta.basis}.")
        return Lead(f"About {span(eta.left)} left", detail, hint)
    others = sum(each.needs_person for each in blockers[1:])
    more = f"The flow has {count(others, 'other blocker')}." if others else ""
    return fitted(first.message, first.error, sentences(first.explanation, more), hint)


def summary_words(headline: str, *more: str) -> str:
    return sentences(_full_stop(headline), *more)


def tolerated_words(groups: Sequence[ErrorGroup]) -> str:
    return _full_stop(f"The flow tolerated {_failures(groups, 'failure')}{_error(groups)}")


def _completed(tolerated: Sequence[ErrorGroup]) -> Lead:
    if not tolerated:
        return Lead("The flow completed")
    headline = f"The flow completed, but {_failures(tolerated, 'job')} failed{_error(tolerated)}"
    detail = "A failure policy tolerated this, so the parent ran without the result."
    if others := len(tolerated) - 1:
        detail += f" The failed jobs have {count(others, 'other error')} too."
    return fitted(headline, tolerated[0], detail, "")


def fitted(message: str, error: ErrorGroup | None, detail: str, hint: str) -> Lead:
    """An error that the headline has no room for is given whole in the detail."""
    if len(message) > LONGEST_HEADLINE and error and error.message:
        detail = summary_words(f"The error: {error.message}", detail)
    return Lead(one_line(message, LONGEST_HEADLINE), detail, hint)


def _failures(groups: Sequence[ErrorGroup], noun: str) -> str:
    return count(sum(len(group.keys) for group in groups), noun)


def _error(groups: Sequence[ErrorGroup]) -> str:
    which = f", {len(groups[0].keys):,} with" if groups[1:] else ""
    return f"{which}: {groups[0].message}" if groups[0].message else ""


def _full_stop(words: str) -> str:
    return words if words.endswith((".", "!", "?")) else f"{words}."
