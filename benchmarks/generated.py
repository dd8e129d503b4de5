"""Flows of any size, made with no broker. Each has run as far as it can, with one failure."""

from datetime import UTC, datetime, timedelta

import msgspec

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Snapshot, Source

START = datetime(2026, 3, 1, 12, tzinfo=UTC)


def job(key, name, state, number, **fields):
    started, finished = (START + timedelta(milliseconds=number + lag) for lag in (1, 40))
    timeline = [("waiting-children" if fields.get("depends_on") else "waiting", START)]
    if state != "waiting-children":
        timeline += [("active", started), (state, finished)]
        fields |= {"started_at": started, "finished_at": finished}
    if state == "failed":
        fields |= {"error": "ECONNRESET", "attempts": 1}
    fields |= {"name": name, "queue": name, "created_at": START, "timeline": timeline}
    fields |= {"key": key, "id": key, "state": state, "data": {"number": number}}
    return msgspec.convert(fields, Job)


def snapshot(jobs):
    return Snapshot(
        source=Source(kind="Generated", address=""),
        captured_at=START + timedelta(minutes=10),
        root=jobs[0].key,
        start=jobs[-1].key,
        jobs={each.key: each for each in jobs},
    )


def tree(size, run="", repaired=False):
    """Three levels, with 99 jobs below each of the second. `run` goes into every key."""
    root = f"report{run}"
    regions = [f"region{run}-{number}" for number in range(size // 100)]
    jobs = []
    for number, region in enumerate(regions):
        leaves = [f"fetch{run}-{number}-{leaf}" for leaf in range(99)]
        stuck = number == len(regions) * 7 // 8 and not repaired
        links = {"parent": root, "children": leaves, "depends_on": leaves}
        state = "waiting-children" if stuck else "completed"
        jobs.append(job(region, "region", state, number * 100 + 140, **links))
        for place, leaf in enumerate(leaves):
            state = "failed" if stuck and place == 93 else "completed"
            jobs.append(job(leaf, "fetch", state, number * 100 + place, parent=region))
    state = "completed" if repaired else "waiting-children"
    top = job(root, "report", state, size + 200, children=regions, depends_on=regions)
    return snapshot([top, *jobs])


def chain(size, run="", repaired=False):
    keys = [f"step{run}-{number}" for number in range(size)]
    done = size if repaired else size * 7 // 8
    states = ["completed"] * done + ["failed"] + ["waiting-children"] * size
    return snapshot(
        [
            job(
                key,
                "step",
                states[number],
                number * 40,
                depends_on=keys[max(0, number - 1) : number],
            )
            for number, key in enumerate(keys)
        ]
    )
