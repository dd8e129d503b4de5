"""Seeded shops whose failures have one planted cause, or none, among fields that look guilty.

Region, plan and API key follow the tenant, and the mix of tenants drifts. Currency follows the
country. Tax and the number of items follow the amount. The deploy, an order number and a timestamp
follow the time. Up to a quarter of the failures have nothing to do with the cause.
"""

import math
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from random import Random
from typing import Any, NamedTuple

from bqflow_widget.flow.factors.values import Factor
from bqflow_widget.flow.job import Job

CAUSES = (
    *("value", "pair", "threshold", "size", "missing", "item"),
    *("since", "window", "worker", "option", "ancestor"),
)
NO_CAUSES = (
    "at random",
    "whole flows",
    "whole customers",
    "few successes kept",
    "few failures kept",
)
FEWEST_FAILURES = 20

_START = datetime(2026, 3, 1, 2, tzinfo=UTC)
_SECONDS = 7200
_CURRENCIES = {"DE": "EUR", "FR": "EUR", "US": "USD", "GB": "GBP", "JP": "JPY", "BR": "BRL"}
_ANY = object()


class Scenario(NamedTuple):
    kind: str
    affected: list[Job]
    others: list[Job]
    ancestors: dict[str, Job]
    planted: dict[tuple[str, str], object]
    """For each field and relation of the cause, its value. Empty if there is no cause."""

    def is_cause(self, factor: Factor) -> bool:
        """Every part of the cause and nothing else. A field that only follows it is a miss."""
        found = {
            (each.field.replace("created_at", "started_at"), each.relation): each.value
            for each in factor.conditions
        }
        same = (value in (_ANY, found.get(part)) for part, value in self.planted.items())
        return found.keys() == self.planted.keys() and all(same)


class _Run(NamedTuple):
    flow: int
    second: float
    order: dict[str, Any]
    worker: str
    lifo: bool


class _Cause(NamedTuple):
    planted: dict[tuple[str, str], object]
    holds: Callable[[_Run], bool]


def scenario(seed: int, kind: str) -> Scenario:
    random = Random(f"{kind} {seed}")
    while True:
        in_flows = kind in ("ancestor", "whole flows") or random.random() < 0.25
        runs = _runs(random, random.randint(300, 1200), in_flows)
        cause = _cause(random, kind, runs) if kind in CAUSES else _Cause({}, lambda _: False)
        failed = _caused(random, runs, cause) if cause.planted else _uncaused(random, kind, runs)
        made = _as_jobs(random, kind, runs, failed, in_flows)._replace(planted=cause.planted)
        if len(made.affected) >= FEWEST_FAILURES:
            return made


def _runs(random: Random, number: int, in_flows: bool) -> list[_Run]:
    tenants = [f"tenant-{n}" for n in range(random.choice([4, 8, 15, 40]))]
    early = [1 / (n + 2) for n in range(len(tenants))]
    late = [weight * random.uniform(0.3, 3) for weight in early]
    regions = {tenant: random.choice(["eu", "us", "ap"]) for tenant in tenants}
    countries = [random.choice(list(_CURRENCIES)) for _ in range(len(tenants) * 12)]
    deploys = sorted(random.uniform(0.15, 0.85) * _SECONDS for _ in range(2))
    workers = [f"pod-{n}" for n in range(random.randint(3, 8))]
    seconds = sorted(random.uniform(0, _SECONDS) for _ in range(number // (1 + in_flows)))
    runs = []
    for flow, second in enumerate(seconds):
        weights = late if random.random() < second / _SECONDS else early
        (place,) = random.choices(range(len(tenants)), weights)
        tenant, customer = tenants[place], place * 12 + random.randrange(12)
        order = _basket(random, countries[customer]) | {
            "tenant": tenant,
            "region": regions[tenant] if random.random() < 0.9 else "global",
            "plan": "free" if place % 3 else "pro",
            "apiKey": f"key-of-{tenant}",
            "customer": {"id": f"c{customer}", "email": f"c{customer}@example.com"},
            "orderNumber": 5000 + flow,
            "placedAt": round((_START.timestamp() + second) * 1000),
            "deploy": f"v{sum(second + random.uniform(-300, 300) > at for at in deploys)}",
        }
        for _ in range(random.choice([1, 1, 2, 4]) if in_flows else 1):
            runs.append(_Run(flow, second, order, random.choice(workers), random.random() < 0.15))
    return runs


def _basket(random: Random, country: str) -> dict[str, Any]:
    amount = round(random.lognormvariate(8, 1))
    lines = max(1, round(math.sqrt(amount) / 15 * random.uniform(0.5, 1.5)))
    is_guest = random.random() < 0.15
    local = _CURRENCIES[country]
    basket = {
        "requestId": f"{random.getrandbits(128):032x}",
        "country": country,
        "currency": local if random.random() < 0.85 else random.choice([*_CURRENCIES.values()]),
        "amount": amount,
        "tax": round(amount * random.uniform(0.12, 0.25)),
        "items": [{"sku": f"sku-{random.randrange(40)}"} for _ in range(lines)],
        "guest": is_guest,
        "channel": random.choice(["web", "web", "ios", "android"]),
        **{f"flag{n}": random.random() < 0.1 * (n + 1) for n in range(5)},
        **{f"label{n}": f"l{random.randrange(3 + 4 * n)}" for n in range(4)},
        **{f"score{n}": round(random.random(), 3) for n in range(3)},
    }
    if random.random() > (0.7 if is_guest else 0.04):
        basket["shipping"] = {"carrier": random.choice(["dhl", "ups"])}
    return basket


def _cause(random: Random, kind: str, runs: list[_Run]) -> _Cause:
    one = random.choice(runs)
    rare = random.uniform(0.7, 0.95)

    def equal(*names: str, under: str = "data") -> _Cause:
        planted: Any = {(f"{under}.{name}", "is"): one.order[name] for name in names}
        return _Cause(planted, lambda run: all(run.order[n] == one.order[n] for n in names))

    def above(field: str, size: Callable[[_Run], float]) -> _Cause:
        least = sorted(map(size, runs))[int(rare * len(runs))]
        return _Cause({(field, "at-least"): _ANY}, lambda run: size(run) >= least)

    start, sku = random.uniform(0.15, 0.6) * _SECONDS, one.order["items"][0]
    end = start + random.uniform(0.05, 0.25) * _SECONDS
    pair = random.choice([("currency", "deploy"), ("tenant", "channel"), ("region", "label0")])
    return {
        "value": equal(random.choice(["tenant", "currency", "country", "deploy", "region"])),
        "pair": equal(*pair),
        "threshold": above("data.amount", lambda run: run.order["amount"]),
        "size": above("data.items", lambda run: len(run.order["items"])),
        "missing": _Cause(
            {("data.shipping", "missing"): _ANY}, lambda run: "shipping" not in run.order
        ),
        "item": _Cause(
            {("data.items.sku", "is"): sku["sku"]}, lambda run: sku in run.order["items"]
        ),
        "since": above("started_at", lambda run: run.second),
        "window": _Cause({("started_at", "between"): _ANY}, lambda run: start <= run.second <= end),
        "worker": _Cause({("worker", "is"): one.worker}, lambda run: run.worker == one.worker),
        "option": _Cause({("options.lifo", "is"): True}, lambda run: run.lifo),
        "ancestor": equal(random.choice(["tenant", "currency"]), under="parent.data"),
    }[kind]


def _caused(random: Random, runs: list[_Run], cause: _Cause) -> set[int]:
    """A cause that most jobs have is drawn again, since its absence would be the better answer."""
    exposed = [n for n, run in enumerate(runs) if cause.holds(run)]
    if len(exposed) > 0.4 * len(runs):
        return set()
    rate = random.uniform(0.2, 1)
    failed = {n for n in exposed if random.random() < rate}
    return failed.union(
        random.sample(range(len(runs)), int(len(failed) * random.uniform(0, 1 / 3)))
    )


def _uncaused(random: Random, kind: str, runs: list[_Run]) -> set[int]:
    rate = random.uniform(0.03, 0.2)
    units: list[object] = list(range(len(runs)))
    if kind == "whole flows":
        units = [run.flow for run in runs]
    if kind == "whole customers":
        units = [run.order["customer"]["id"] for run in runs]
    failing = {unit for unit in dict.fromkeys(units) if random.random() < rate}
    failed = {n for n, unit in enumerate(units) if unit in failing}
    # If a few customers had most failures, those customers would be a cause.
    largest = max((units.count(unit) for unit in failing), default=0)
    return failed if largest < 0.2 * len(failed) else set()


def _as_jobs(
    random: Random, kind: str, runs: list[_Run], failed: set[int], in_flows: bool
) -> Scenario:
    """In a third of the shops a failed job was retried first, so it started and ended later."""
    attempts = random.choice([1, 1, 3])
    kept_failures = max(FEWEST_FAILURES, len(failed) // 3) if kind == "few failures kept" else None
    affected, others, ancestors = [], [], {}
    for n, run in enumerate(runs):
        parent, created = f"order:{run.flow}", _START + timedelta(seconds=run.second)
        if in_flows:
            ancestors[parent] = Job(key=parent, id=parent, state="waiting-children", data=run.order)
        back_off = 120 * (attempts - 1) * (n in failed)
        started = created + timedelta(seconds=random.uniform(0, 2) + back_off)
        job = Job(
            key=f"charge:{n}",
            id=str(n),
            name="charge",
            queue="payments",
            state="failed" if n in failed else "completed",
            parent=parent if in_flows else None,
            data={"orderId": run.flow} if kind == "ancestor" else run.order,
            options={"lifo": True} if run.lifo else {},
            attempts=attempts * (n in failed),
            worker=run.worker,
            created_at=created,
            started_at=started,
            finished_at=started + timedelta(seconds=1),
        )
        if kept_failures:
            job.options["removeOnFail"] = kept_failures
        (affected if n in failed else others).append(job)
    if kind == "few successes kept" or (kind in CAUSES[:6] and random.random() < 0.1):
        others = others[-max(100, len(others) // 3) :]
    return Scenario(kind, affected[-(kept_failures or len(runs)) :], others, ancestors, {})
