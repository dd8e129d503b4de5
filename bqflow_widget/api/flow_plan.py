"""A look at a flow before it is added."""

from collections import Counter

from bqflow_widget.creation.plan import CreationPlan
from bqflow_widget.creation.sketch import sketch
from bqflow_widget.export.svg import draw_svg, svg_image
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.wording import count, listed, one_line
from bqflow_widget.view.html import cell_output


class FlowPlan:
    """Input that has passed every check which needs no broker. Get one from `broker.plan`."""

    def __init__(self, plan: CreationPlan) -> None:
        self._plan = plan

    def __len__(self) -> int:
        return len(self._plan.jobs)

    @property
    def queues(self) -> dict[str, int]:
        """How many jobs each queue would get."""
        return dict(Counter(job.queue for job in self._plan.jobs))

    @property
    def notes(self) -> tuple[str, ...]:
        """What is legal, but probably not meant."""
        return self._plan.notes

    @property
    def summary(self) -> str:
        jobs = self._plan.jobs
        if not jobs:
            return "No jobs."
        first = [job for job in jobs if not (job.children or job.previous)]
        names = listed([one_line(name, 40) for name in dict.fromkeys(job.name for job in first)])
        queues = [one_line(queue, 40) for queue in self.queues]
        where = listed(queues) if len(queues) <= 3 else count(len(queues), "queue")
        return f"{count(len(jobs), 'job')} in {where}. First to run: {names}."

    def to_svg(self) -> str:
        """The jobs in the states in which they would begin; empty if there are none."""
        if not self._plan.jobs:
            return ""
        return draw_svg(Analysis(sketch(self._plan)), verdict=False, focus=[])

    def __repr__(self) -> str:
        return "\n".join([f"<FlowPlan for {self._plan.method}: {self.summary}>", *self.notes])

    def _repr_html_(self) -> str:
        picture = [svg_image(self.to_svg(), self.summary)] if self._plan.jobs else []
        return cell_output([self.summary, *self.notes], *picture)
