"""An example of each method's input. Their queues are ones that no real worker should serve."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from bqflow_widget.creation.plan import Dialect, Method


class Template(NamedTuple):
    title: str
    explanation: str
    document: Any


def _job(name: str, queue: str, **more: Any) -> dict[str, Any]:
    return {"name": name, "queueName": f"example-{queue}", "data": {}, **more}


_RETRIES = {"attempts": 5, "backoff": {"type": "exponential", "delay": 1000}}

TEMPLATES: Mapping[Method, Template] = {
    "add": Template(
        "Parent and children",
        "Children run first, then their parent. To set default options for each queue, add a "
        '"queuesOptions" key to the root job.',
        _job(
            "order",
            "orders",
            data={"order": 1042},
            children=[
                _job("charge", "payments", data={"cents": 4900}, opts=_RETRIES),
                _job("ship", "shipping", opts={"failParentOnFailure": True}),
                _job("notify", "mail", opts={"ignoreDependencyOnFailure": True}),
            ],
        ),
    ),
    "add_bulk": Template(
        "Several flows",
        "A list of trees, added at once. In each, children run first.",
        [
            _job("report", "reports", data={"region": region}, children=[_job("fetch", "fetch")])
            for region in ("eu", "us")
        ],
    ),
    "add_chain": Template(
        "Chain",
        "Steps run one after another, in the order written.",
        [
            _job("download", "import", data={"file": "prices.csv"}, opts=_RETRIES),
            _job("parse", "import"),
            _job("load", "import"),
        ],
    ),
    "add_bulk_then": Template(
        "Parallel, then final",
        "The parallel jobs run side by side; the final job runs after them all.",
        {
            "parallel": [_job("resize", "images", data={"width": w}) for w in (320, 640, 1280)],
            "final": _job("publish", "site"),
        },
    ),
    "add_tree": Template(
        "Tree, root first",
        "The root runs first. Each child waits for the job that it is written inside.",
        _job(
            "build",
            "builds",
            children=[
                _job("test", "builds", children=[_job("deploy", "releases")]),
                _job("scan", "builds"),
            ],
        ),
    ),
}

_UNBRANCHED_TREE = Template(
    TEMPLATES["add_tree"].title,
    "The root runs first, then the job inside it. On this broker, each job can hold only one.",
    _job(
        "build", "builds", children=[_job("test", "builds", children=[_job("deploy", "releases")])]
    ),
)


def templates_for(dialect: Dialect) -> Mapping[Method, Template]:
    return {**TEMPLATES, "add_tree": _UNBRANCHED_TREE} if dialect.one_waiter else TEMPLATES
