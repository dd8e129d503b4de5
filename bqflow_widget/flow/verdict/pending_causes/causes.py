"""How a cause is declared: a function that words it, under the test that selects it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from bqflow_widget.flow.verdict.evidence import Evidence
from bqflow_widget.flow.verdict.queue_wording import PendingGroup
from bqflow_widget.flow.verdict.values import Cause, Remedy


class Explanation(NamedTuple):
    message: str
    explanation: str
    evidence: list[str]
    remedies: list[Remedy]
    prevention: Sequence[str] = ()


Test = Callable[[Evidence], object]
Explain = Callable[[PendingGroup], Explanation]


class Causes(list[tuple[Cause, Test, Test | bool, Explain]]):
    """Those of one file, from its top."""

    def add(
        self, name: Cause, when: Test, stuck: Test | bool = False
    ) -> Callable[[Explain], Explain]:
        """`stuck` says whether the jobs need a person."""

        def register(explain: Explain) -> Explain:
            self.append((name, when, stuck, explain))
            return explain

        return register
