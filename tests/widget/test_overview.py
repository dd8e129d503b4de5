"""The Overview tab, with no browser."""

import threading

import pytest

import bqflow_widget as bq
from bqflow_widget.widget.overview import tab
from tests.support import bullmq
from tests.support.bunqueue import eventually
from tests.widget.driving import overview_of, send, view
from tests.widget.methods.panels import Panel


@pytest.fixture
def outage(either):
    """Five orders whose charge failed, and a failed mail that is in no flow."""
    for n in range(5):
        either.add(either.node(f"order{n}", either.node(f"charge{n}", queue="pay"), queue="orders"))
    either.driver.drain("pay", {f"charge{n}": "card declined" for n in range(5)})
    either.add_plain("mail", "pay-mail")
    either.driver.drain("pay-mail", {"mail": "mailbox full"})
    return either


def titles(explorer):
    return [row["title"] for row in overview_of(explorer)["problems"]]


def column(explorer, title):
    table = overview_of(explorer)["table"]
    place = [each["title"] for each in table["columns"]].index(title)
    return [row[place]["text"] for row in table["rows"]]


def members(explorer):
    lists = overview_of(explorer)["opened"]["members"]
    return {each["title"]: (len(each["rows"]), each["hidden"]) for each in lists}


def test_it_opens_on_the_worst_problem_which_leads_to_its_flows_and_jobs(outage, explore):
    explorer = explore(outage.broker)
    assert explorer.tool == "overview"
    assert titles(explorer) == ["card declined", "mailbox full"]
    shown = overview_of(explorer)
    assert [(row["queue"], row["jobs"]) for row in shown["problems"]] == [
        ("pay", "5"),
        ("pay-mail", "1"),
    ]
    assert shown["opened"]["id"] == shown["problems"][0]["id"]
    assert shown["opened"]["steps"]
    assert max(height for height, _ in shown["opened"]["failures"]["bars"]) == 1
    assert "mailbox full" in explorer._repr_mimebundle_()["text/html"]
    assert members(explorer) == {"Flows": (3, 2), "Jobs": (3, 2)}
    send(explorer, "more_members")
    assert members(explorer) == {"Flows": (5, 0), "Jobs": (5, 0)}

    send(explorer, "open_job", key=shown["opened"]["members"][0]["rows"][0]["key"], select=False)
    assert (explorer.flow.jobs[explorer.selected].error, explorer.tool) == (
        "card declined",
        "explore",
    )
    explorer.back()
    assert explorer.tool == "overview"
    send(explorer, "open_problem", problem=shown["problems"][1]["id"])
    assert members(explorer) == {"Jobs": (1, 0)}
    [mail] = overview_of(explorer)["opened"]["members"][0]["rows"]
    send(explorer, "open_job", key=mail["key"], select=True)
    assert explorer.flow.root.id == "mail"


def test_queues_sort_filter_page_and_lead_to_their_problems(outage, explore, monkeypatch):
    monkeypatch.setattr(tab, "PAGE", 2)
    explorer = explore(outage.broker)
    send(explorer, "overview_part", part="queues")
    assert (column(explorer, "Queue"), overview_of(explorer)["hidden"]) == (["pay", "pay-mail"], 1)
    send(explorer, "more_overview")
    for expected in (["5", "1", "0"], ["0", "1", "5"]):
        send(explorer, "sort_overview", title="Failed")
        assert column(explorer, "Failed") == expected
    send(explorer, "filter_overview", text=" MAIL ")
    assert column(explorer, "Queue") == ["pay-mail"]
    send(explorer, "filter_overview", text="nothing like it")
    assert (overview_of(explorer)["table"], bool(overview_of(explorer)["empty"])) == (None, True)
    send(explorer, "problems_of", queue="pay")
    assert titles(explorer) == ["card declined"]


def test_a_repair_retries_only_its_problem_and_the_overview_follows(outage, explore):
    explorer = explore(outage.broker)
    panel = Panel(explorer, explorer._session)
    send(explorer, "repair_problem", problem=overview_of(explorer)["problems"][1]["id"])
    panel.click("Yes, retry 1 job")
    eventually(lambda: "mailbox full" not in titles(explorer))
    assert "card declined" in titles(explorer)
    assert {entry.target for entry in outage.broker.record} == {outage.key("mail", "pay-mail")}


def test_a_healthy_broker_opens_on_its_queues(either, explore):
    either.add_plain("mail", "mails")
    either.driver.drain("mails")
    explorer = explore(either.broker)
    shown = overview_of(explorer)
    assert (shown["status"], shown["tone"], shown["part"]) == ("ok", "green", "queues")
    assert column(explorer, "Queue") == ["mails"]


def test_the_last_overview_stays_with_the_error_when_the_broker_goes(outage, explore):
    explorer = explore(outage.broker)
    before = overview_of(explorer)
    outage.cut_link()
    send(explorer, "read_overview")
    eventually(lambda: view(explorer).overview_work["error"], 60)
    assert view(explorer).overview == before


def test_first_problems_show_early_but_cannot_be_repaired_yet(outage, explore, monkeypatch):
    whole, go_on = bq.Broker.overview, threading.Event()

    def held(broker, *, so_far, **hooks):
        def show_and_wait(overview):
            so_far(overview)
            if overview.problems:
                go_on.wait(60)

        return whole(broker, so_far=show_and_wait, **hooks)

    monkeypatch.setattr(bq.Broker, "overview", held)
    explorer = explore(outage.broker)
    opened = eventually(lambda: (view(explorer).overview or {}).get("opened"))
    send(explorer, "repair_problem", problem=opened["id"])
    assert (opened["can_repair"], explorer._session.requested_write) == (False, None)
    send(explorer, "cancel_overview")
    go_on.set()
    assert view(explorer).overview["problems"]
    assert "cancelled" in view(explorer).overview_work["error"]
    send(explorer, "read_overview")
    assert overview_of(explorer)["opened"]["can_repair"]


def test_a_broker_that_hides_its_workers_is_not_called_ok(bull6, explore):
    bull6.add(bullmq.node("P", bullmq.node("A")))
    shown = overview_of(explore(bull6.connect(bull6.user())))
    assert (shown["status"], shown["tone"]) == ("unknown", "amber")


def test_a_stopped_scheduler_opens_with_what_to_do(bull6, explore):
    bull6.on_queue("q", "upsertJobScheduler", "nightly", {"pattern": "0 3 * * *"})
    bull6.evict(bull6.key("delayed"), *bull6.redis.keys(bull6.key("repeat:nightly:*")))
    broker = bull6.connect()
    explorer = explore(broker)
    assert [row["queue"] for row in overview_of(explorer)["problems"]] == ["q"]
    [link] = overview_of(explorer)["opened"]["members"][0]["rows"]
    send(explorer, "open_scheduler", key=link["key"])
    assert column(explorer, "Scheduler") == ["nightly"]
    opened = overview_of(explorer)["opened"]
    assert ("nightly" in opened["title"], opened["tone"]) == (True, "red")
    assert opened["steps"]

    other = explore(broker, link="mode=create")
    other._overview.show_scheduler(broker.overview().schedulers[0])
    assert (other.tool, view(other).overview["opened"]["id"]) == ("overview", opened["id"])
