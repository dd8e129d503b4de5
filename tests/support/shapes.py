"""Flows of many shapes, built with no broker."""

from collections import defaultdict
from datetime import UTC, datetime

import msgspec
from hypothesis import strategies as st

from bqflow_widget.flow.graph import Graph, choose_root
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Snapshot, Source
from bqflow_widget.view.styles import STATES

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)


def job_of(**fields):
    """Checks the fields, and takes lists for tuples."""
    return msgspec.convert(fields, Job)


def snapshot_of(parents, after=None, states=None, start=None, **fields):
    """`parents` maps every key to its parent or None; `fields` map keys to other Job fields."""
    children = defaultdict(list)
    for key, parent in parents.items():
        children[parent].append(key)
    jobs = {}
    for key, parent in parents.items():
        needed = (*children[key], *(after or {}).get(key, ()))
        own = {"name": key.split("-")[0], "queue": "q"}
        own |= {field: values[key] for field, values in fields.items() if key in values}
        state = (states or {}).get(key, "completed")
        jobs[key] = job_of(
            key=key,
            id=key,
            state=state,
            parent=parent,
            children=children[key],
            depends_on=needed,
            attempts=int(state == "failed"),
            **own,
        )
    root = choose_root(jobs)
    source = Source(kind="Bunqueue", address="http://127.0.0.1:6790")
    return Snapshot(source=source, captured_at=NOW, root=root, start=start or root, jobs=jobs)


def report(regions=99, fetches=100, failed="fetch-87-93", **fields):
    parents = {"report": None}
    for region in range(regions):
        parents[f"region-{region}"] = "report"
        parents |= {f"fetch-{region}-{n}": f"region-{region}" for n in range(fetches)}
    states = {}
    if failed:
        states = dict.fromkeys(["report", parents[failed]], "waiting-children")
        states[failed] = "failed"
    return snapshot_of(parents, states=states, **{"error": {failed: "ECONNRESET"}, **fields})


def steps(number, failed):
    keys = [f"step-{n}" for n in range(number)]
    states = dict.fromkeys(keys[failed:], "waiting-children") | {keys[failed]: "failed"}
    after = {key: [keys[n]] for n, key in enumerate(keys[1:])}
    return snapshot_of(dict.fromkeys(keys), after, states)


@st.composite
def graphs(draw, trees=False):
    """Bushy or deep; unless `trees`, also with loose jobs, cross links and circles."""
    random = draw(st.randoms(use_true_random=True))
    size = draw(st.sampled_from([1, 2, 5, 12, 30, 31, 80, 300]))
    reach = draw(st.sampled_from([1, 3, size]))
    keys = [f"{random.choice(['a', 'b', 'c', 'd', 'e'])}-{n}" for n in range(size)]
    parents = {keys[0]: None}
    for n, key in enumerate(keys[1:], 1):
        pool = keys[:3][:n] if random.random() < 0.3 and reach > 1 else keys[max(0, n - reach) : n]
        parents[key] = random.choice(pool) if trees or random.random() < 0.9 else None
    after = defaultdict(list)
    for _ in range(0 if trees else draw(st.sampled_from([0, 2, size]))):
        after[random.choice(keys)].append(random.choice(keys))
    states = {key: random.choice(list(STATES)) for key in keys}
    return Graph(snapshot_of(parents, after, states, start=random.choice(keys)))
