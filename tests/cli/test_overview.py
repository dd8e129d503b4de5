import json

from tests.support.investigations import fail


def test_the_exit_code_follows_the_worst_problem(bqflow, site):
    def run(*options):
        return bqflow("overview", site.driver.url, *options)

    site.add(site.node("fine"))
    site.driver.drain("q")
    healthy = run()
    (key,) = fail(site, "A")
    stuck = run()
    site.add(site.node("plain"))
    site.driver.drain("q", {"plain": "status code 401"})
    failed = run("--json")

    assert [each.exit_code for each in (healthy, stuck, failed)] == [0, 4, 5]
    assert "status code 401" in stuck.output
    assert key in stuck.output
    data = json.loads(failed.output)
    (problem,) = data["problems"]
    assert (data["status"], problem["count"], problem["roots"]) == ("failed", 2, [site.key("PA")])
    assert [queue["name"] for queue in data["queues"]] == ["q"]


def test_what_the_failures_have_in_common_comes_before_their_retry(bqflow, demo):
    lines = bqflow("overview", demo.url, "--queue=couriers").output.splitlines()

    about_the_tenant = [line.split()[0] for line in lines if "globex" in line]
    assert about_the_tenant == ["common", "to"]
