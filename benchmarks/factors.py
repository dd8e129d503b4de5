"""Whether `in_common` finds a planted cause and invents none, and what it costs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from benchmarks.measuring import Row, medians, no_slower, timed
from benchmarks.shop_scenarios import CAUSES, NO_CAUSES, scenario
from bqflow_widget.flow.factors.comparison import in_common
from tests.support import bullmq

# The tests, and any tuning, use seeds below these.
SEEDS = range(100_000, 101_000)

_JOBS = 100_000
_FILL = """
    let seed = 1;
    const below = (limit) => (seed = (seed * 48271) % 2147483647) % limit;
    const order = (n) => {
        const data = { orderId: n, tenant: `tenant-${below(8)}`, amount: below(10000) };
        for (let field = 0; field < 47; field++)
            data[`field${field}`] = [`v${below(2 + field)}`, below(1000), below(3) > 0][field % 3];
        return { name: "charge", data };
    };
    for (let start = 0; start < number; start += 1000)
        await queue("orders").addBulk(Array.from({ length: 1000 }, (_, n) => order(start + n)));
"""


def measure() -> Iterator[Row]:
    yield from planted(SEEDS)
    yield from invented(SEEDS)
    yield from speed()


def planted(seeds: Sequence[int]) -> Iterator[Row]:
    missed: Counter[str] = Counter()
    for seed in seeds:
        shop = scenario(seed, CAUSES[seed % len(CAUSES)])
        factors = in_common(shop.affected, shop.others, shop.ancestors)
        missed[shop.kind] += not (factors and shop.is_cause(factors[0]))
    share = 1 - missed.total() / len(seeds)
    work = f"The planted cause comes first, in {len(seeds):,} scenarios"
    yield Row(work, f"{share:.1%}; missed: {_by_kind(missed)}", "≥ 95%", share >= 0.95)


def invented(seeds: Sequence[int]) -> Iterator[Row]:
    reported: Counter[str] = Counter()
    for seed in seeds:
        shop = scenario(seed, NO_CAUSES[seed % len(NO_CAUSES)])
        reported[shop.kind] += bool(in_common(shop.affected, shop.others, shop.ancestors))
    share = reported.total() / len(seeds)
    work = f"A factor is reported, in {len(seeds):,} scenarios with no cause"
    yield Row(work, f"{share:.1%}: {_by_kind(reported)}", "< 1%", share < 0.01)


def _by_kind(counts: Counter[str]) -> str:
    return ", ".join(f"{kind} {number}" for kind, number in (+counts).most_common()) or "none"


def speed() -> Iterator[Row]:
    """The cause is a pair with a threshold, which takes the most work to count exactly."""
    with bullmq.driven_bullmq() as bull:
        bull.js(_FILL, number=_JOBS)
        read = partial(bull.connect().find, queue="orders", limit=_JOBS)
        affected, others = [], []
        for job in read():
            is_hit = job.data["tenant"] == "tenant-3" and job.data["amount"] >= 5000
            (affected if is_hit else others).append(job)
        compare = partial(in_common, affected, others)
        assert (compare()[0].count, len(affected) + len(others)) == (len(affected), _JOBS)
        ours, reading = medians(partial(timed, compare), partial(timed, read))
    work = "Compare 100,000 jobs with 50 fields, against reading them from Redis"
    yield no_slower(work, ours, reading, 1)
