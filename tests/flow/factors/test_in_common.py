import math
from datetime import UTC, datetime, timedelta
from random import Random

import pytest
from msgspec.structs import replace

from benchmarks.shop_scenarios import CAUSES, NO_CAUSES, scenario
from bqflow_widget.flow.factors.comparison import in_common
from bqflow_widget.flow.factors.statistics import Counts, log_p_value
from bqflow_widget.flow.job import Job, missing_job

START = datetime(2026, 3, 1, 3, tzinfo=UTC)


def shop(data=lambda n, random: {}, number=400):
    """A job every second, with some fields that mean nothing."""
    random, jobs = Random(1), []
    for n in range(number):
        noise = {"orderId": f"o-{n}", "channel": random.choice("abc"), "score": random.random()}
        at = START + timedelta(seconds=n)
        times = {"created_at": at, "started_at": at, "finished_at": at}
        jobs.append(
            Job(key=f"q:{n}", id=str(n), state="completed", data=noise | data(n, random), **times)
        )
    return jobs


def split(jobs, fails):
    failed = [replace(job, state="failed", attempts=1) for job in jobs if fails(job)]
    keys = {job.key for job in failed}
    return failed, [job for job in jobs if job.key not in keys]


def every_tenth(job):
    return int(job.id) % 10 == 3


def only_factor(bad, good, field="x"):
    """Every tenth job has `bad(n)` in the field, and fails."""
    jobs = shop(lambda n, _: {field: bad(n) if n % 10 == 3 else good(n)})
    (factor,) = in_common(*split(jobs, every_tenth))
    assert (factor.count, factor.other_count) == (40, 0)
    return factor


def tenants(n, random):
    return {"tenant": random.choice(["globex", "acme", "initech", "hooli", "wonka"])}


def of_globex(job):
    return job.data["tenant"] == "globex" and int(job.id) % 2


def test_a_value_that_every_failure_has_comes_with_exact_counts():
    failed, others = split(shop(tenants), of_globex)
    (factor,) = factors = in_common(failed, [*others, *failed])
    assert (factor.field, factor.value, factor.share) == ("data.tenant", "globex", 1)
    assert factor.keys == tuple(job.key for job in failed)
    assert factor.other_count == sum(job.data["tenant"] == "globex" for job in others)
    assert (factor.others, factors.clear) == (len(others), factor)
    assert f"globex in {len(failed)} of {len(failed)} failures" in str(factor)


def test_counts_and_cuts_are_of_all_jobs_though_a_sample_is_searched():
    jobs = shop(lambda n, random: {"amount": random.randrange(100_000)}, number=6000)
    failed, others = split(jobs, lambda job: job.data["amount"] >= 70_000)
    (factor,) = in_common(failed, others)
    assert (factor.value, factor.count, factor.other_count) == (70_000, len(failed), 0)
    assert in_common(failed[::-1], others[::-1])[0].conditions == factor.conditions


def test_two_causes_are_two_factors_and_not_the_field_that_covers_both():
    def data(n, random):
        tenant = random.randrange(12)
        return {"tenant": f"t{tenant}", "region": "eu" if tenant < 3 else "us"}

    factors = in_common(*split(shop(data), lambda job: job.data["tenant"] in ("t0", "t1")))
    assert {factor.value for factor in factors} == {"t0", "t1"}
    assert factors.clear is None


@pytest.mark.parametrize(
    ("bad", "good", "expected"),
    [
        (lambda n: None, lambda n: f"text {n}", ("data.x", "is", "value", None)),
        (lambda n: str(n), lambda n: n * 7 % 50, ("data.x", "is", "type", "a string")),
        (
            lambda n: f"https://b.example/{n}",
            lambda n: f"https://a.example/{n}",
            ("data.x", "is", "host", "b.example"),
        ),
        (
            lambda n: f"up/{n}.HEIC",
            lambda n: f"up/{n}.jpeg",
            ("data.x", "is", "extension", ".heic"),
        ),
        (lambda n: [], lambda n: [n] * (1 + n % 3), ("data.x", "at-most", "items", 0)),
        (lambda n: -1 - n % 7, lambda n: n % 9, ("data.x", "at-most", "value", -1)),
        (lambda n: '{"kind": "b"}', lambda n: '{"kind": "a"}', ("data.x.kind", "is", "value", "b")),
    ],
)
def test_each_kind_of_condition(bad, good, expected):
    (found,) = only_factor(bad, good).conditions
    assert (found.field, found.relation, found.measure, found.value) == expected


def test_fields_that_say_the_same_are_one_factor_named_by_the_plainest():
    def data(n, random):
        name = tenants(n, random)["tenant"]
        return {"accountId": f"id-{name}", "apiKey": f"hunter2-{name}", "tenant": name}

    (factor,) = factors = in_common(*split(shop(data), of_globex))
    assert factor.field == "data.tenant"
    assert [twin.field for twin in factor.same_as] == ["data.accountId", "data.apiKey"]
    assert "hunter2" not in repr(factors) + factor.model_dump_json()


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("password", "hunter2"),
        ("auth", {"value": "hunter2"}),
        ("headers", ["Authorization: Bearer hunter2hunter2"]),
        ("dsn", "postgres://app:hun/hunter2@db/shop"),
        ("to", "hunter2@example.com"),
        ("customer", {"name": "Ann hunter2"}),
        ("lastName", "hunter2"),
        ("key", "hunter2a8f5f167f44f4964e6c998dee"),
        ("balances", {"hunter2@example.com": 1}),
    ],
)
def test_credentials_and_personal_values_are_found_but_never_held(field, value):
    good = type(value)() if not isinstance(value, str) else "other"
    jobs = shop(lambda n, _: {field: value if n % 10 == 3 else good})
    factors = in_common(*split(jobs, every_tenth))
    assert factors or field == "balances"
    assert "hunter2" not in repr(factors) + "".join(each.model_dump_json() for each in factors)


def test_other_peoples_text_stays_on_one_printable_line():
    factor = only_factor(lambda n: "a\n\x1b[2J\u202e", lambda n: "b", field="x\x1b\n")
    assert factor.sentence.isprintable()


def test_a_redacted_copy_has_only_the_kept_fields():
    factors = in_common(*split(shop(tenants), of_globex))
    assert factors.redacted(["tenant"]) == factors
    (factor,) = factors.redacted(["ten"])
    assert factor.keys == factors[0].keys
    assert not any(word in factor.model_dump_json() + str(factor) for word in ("tenant", "globex"))


def test_why_there_is_no_factor():
    failed, others = split(shop(tenants), every_tenth)
    assert in_common(failed, others).outcome == "nothing-stands-out"
    assert in_common(failed[:2], others).outcome == in_common([], []).outcome == "too-few"
    assert in_common(failed, others[:1]).outcome == "too-few"
    removing = in_common([replace(job, options={"removeOnComplete": True}) for job in failed], [])
    assert removing.outcome == "nothing-to-compare"
    assert "removeOnComplete" in repr(removing)


def test_data_that_was_not_captured_is_not_missing():
    failed, others = split(shop(tenants), every_tenth)
    bare = [replace(job, data=None, has_payloads=False) for job in failed]
    cut = [replace(job, data={"tenant": job.data["tenant"]}, has_payloads=False) for job in failed]
    assert not in_common(cut, others)
    assert not (factors := in_common(bare, others))
    assert factors.without_data == len(failed)


def test_the_data_of_a_distant_root_counts_and_a_deleted_parent_does_not():
    roots = shop(tenants)
    ancestors, jobs = {root.key: root for root in roots}, []
    for root in roots:
        middle = Job(key=f"m{root.id}", id="m", state="completed", parent=root.key)
        ancestors[middle.key] = middle
        jobs.append(replace(root, key=f"leaf{root.id}", parent=middle.key, data={}))
    lists = split(jobs, lambda job: of_globex(roots[int(job.id)]))
    (factor,) = in_common(*lists, ancestors)
    assert (factor.field, factor.value) == ("root.data.tenant", "globex")
    gone = {job.parent: missing_job(job.parent, "m") for job in lists[1]}
    assert not in_common(*lists, ancestors | gone)


def test_the_children_of_one_flow_are_one_witness():
    parents = {job.key: job for job in shop(tenants, number=10)}
    jobs = [replace(job, parent=f"q:{int(job.id) % 10}") for job in shop()]
    assert not in_common(*split(jobs, every_tenth), parents)


def test_a_cause_inside_a_few_large_flows_is_found():
    jobs = [replace(job, parent=f"p{int(job.id) % 3}") for job in shop(tenants)]
    assert in_common(*split(jobs, of_globex))[0].value == "globex"


def test_since_is_a_factor_unless_older_failures_were_not_read():
    lists = split(shop(), lambda job: int(job.id) >= 300)
    (factor,) = factors = in_common(*lists)
    assert (factor.field, factor.value) == ("started_at", START + timedelta(minutes=5))
    assert factors.clear is None
    assert not in_common(*lists, newest_only=True)
    assert not in_common([replace(job, state="waiting") for job in lists[0]], lists[1])


def test_a_counter_that_follows_time_is_named_beside_the_time():
    (factor,) = in_common(*split(shop(lambda n, _: {"page": n}), lambda job: int(job.id) >= 380))
    assert factor.field == "started_at"
    assert [(twin.field, twin.value) for twin in factor.same_as] == [("data.page", 380)]


def test_a_long_text_is_named_and_not_the_payload_that_holds_it():
    jobs = shop(lambda n, random: {"body": "x" * random.randrange(10, 9000)})
    (factor,) = in_common(*split(jobs, lambda job: len(job.data["body"]) >= 8000))
    assert (factor.field, factor.value) == ("data.body", 8000)


def test_a_back_off_does_not_make_failures_look_recent():
    failed, others = split(shop(), every_tenth)
    late = START + timedelta(hours=1)
    retried = [replace(job, attempts=3, started_at=late, finished_at=late) for job in failed]
    assert not in_common(retried, others)


def test_when_only_new_successes_are_kept_an_old_deploy_is_no_cause():
    jobs = shop(lambda n, random: tenants(n, random) | {"deploy": f"v{n // 300}"})
    failed, others = split(jobs, every_tenth)
    assert not (factors := in_common(failed, others[-80:]))
    assert factors.periods_differ
    failed, others = split(jobs, of_globex)
    assert [factor.value for factor in in_common(failed, others[-80:])] == ["globex"]


def test_odd_payloads_and_a_cycle_of_parents_are_compared():
    deep = []
    for _ in range(5000):
        deep = [{"in": deep}]
    odd = [
        None,
        1,
        "text",
        [1, [2]],
        {"n": math.nan},
        {"n": 10**400},
        {"n": math.inf},
        "\ud800",
        deep,
    ]
    jobs = [replace(job, data=odd[n % 9], parent="a") for n, job in enumerate(shop(number=90))]
    cycle = {"a": replace(jobs[0], key="a", parent="b"), "b": replace(jobs[0], key="b", parent="a")}
    assert in_common(*split(jobs, every_tenth), cycle).outcome == "nothing-stands-out"


@pytest.mark.parametrize(
    "counts", [Counts(8, 10, 3, 20), Counts(5, 5, 0, 90), Counts(40, 60, 300, 900)]
)
def test_the_p_value_is_the_hypergeometric_tail(counts):
    hits, affected, other_hits, others = counts
    matching = hits + other_hits
    ways = sum(
        math.comb(affected, n) * math.comb(others, matching - n) for n in range(hits, matching + 1)
    )
    assert log_p_value(counts) == pytest.approx(
        math.log(ways / math.comb(affected + others, matching))
    )


@pytest.mark.parametrize("kind", [*CAUSES, *NO_CAUSES])
def test_a_scenario_of_the_benchmark(kind):
    made = scenario(0, kind)
    factors = in_common(made.affected, made.others, made.ancestors)
    assert [made.is_cause(factor) for factor in factors] == [True] * (kind in CAUSES)
