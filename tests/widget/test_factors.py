"""What a problem's or a blocker's jobs have in common, in the explorer, with no browser."""

import threading

import pytest

import bqflow_widget as bq
from bqflow_widget.api.problem import Problem
from bqflow_widget.widget.factors import panel as factors_panel
from tests.support.bunqueue import eventually
from tests.widget.driving import overview_of, send, view, widget_state
from tests.widget.either import BullMQ
from tests.widget.methods.panels import Panel
from tests.widget.payments import ERROR, IN_YEN, UNLUCKY, add_batch, add_charges, fail

only_bull = pytest.mark.parametrize("either", [(BullMQ, "bull6")], indirect=True, ids=["bull"])


def factors_of(explorer, wanted=lambda shown: True):
    def settled():
        shown = view(explorer).factors
        return shown if shown and not shown["work"] and wanted(shown) else None

    return eventually(settled, 60)


def listed(explorer):
    return {row["key"] for row in view(explorer).factors["listed"]["rows"]}


def work_until_retried(either, number):
    """A repair waits for its trial retries to succeed."""

    def retried():
        either.driver.drain("q")
        keys = {entry.target for entry in either.broker.record if entry.action == "retry"}
        return keys if len(keys) >= number else None

    return eventually(retried, 60)


@pytest.fixture
def comparisons(monkeypatch):
    """The id of each problem that the explorer has compared."""
    real, ids = Problem.in_common, []

    def counted(problem, **hooks):
        ids.append(problem.id)
        return real(problem, **hooks)

    monkeypatch.setattr(Problem, "in_common", counted)
    return ids


def test_a_problem_shows_its_factor_and_repairs_only_those_jobs(either, explore):
    add_charges(either)
    fail(either, IN_YEN + UNLUCKY)
    explorer = explore(either.broker)
    in_yen = {either.key(job) for job in IN_YEN}

    shown = factors_of(explorer)
    assert "JPY" in shown["rows"][0]["text"]
    assert "JPY" in shown["steps"][0]
    assert [share for share, _ in shown["rows"][0]["bars"]] == [20 / 22, 0]
    assert (shown["problem"], shown["listed"]) == (overview_of(explorer)["opened"]["id"], None)
    send(explorer, "repair_factor")
    assert explorer._session.requested_write is None

    send(explorer, "choose_factor", place=0)
    assert (len(listed(explorer)), view(explorer).factors["listed"]["hidden"]) == (5, 15)
    send(explorer, "more_of_factor")
    assert listed(explorer) == in_yen
    send(explorer, "repair_factor")
    Panel(explorer, explorer._session).click("Yes, retry 20 jobs")
    assert work_until_retried(either, 20) == in_yen
    eventually(lambda: view(explorer).factors is None, 60)  # Two jobs are too few to compare.


def test_a_blocker_shows_its_factor_and_repairs_only_those_jobs(either, explore):
    add_batch(either)
    fail(either, IN_YEN + UNLUCKY)
    explorer = explore(either.broker, either.key("batch", "batches"))

    shown = factors_of(explorer)
    assert ("JPY" in shown["rows"][0]["text"], shown["problem"]) == (True, None)
    send(explorer, "choose_factor", place=0)
    explorer.selected = either.key(UNLUCKY[0])
    assert len(listed(explorer)) == 5
    explorer.selected = either.key("pay1")
    assert view(explorer).factors is None
    explorer.selected = either.key(IN_YEN[0])
    send(explorer, "repair_factor")
    Panel(explorer, explorer._session).click("Yes, retry 20 jobs")
    assert work_until_retried(either, 20) == {either.key(job) for job in IN_YEN}


@only_bull
def test_a_saved_flow_lists_the_jobs_but_offers_no_repair(either, explore, tmp_path):
    add_batch(either)
    fail(either, IN_YEN)
    saved = either.broker.flow(either.key("batch", "batches")).save(tmp_path / "batch.json")
    explorer = explore(bq.load(saved))

    factors_of(explorer)
    send(explorer, "choose_factor", place=7)
    assert view(explorer).factors["listed"] is None
    send(explorer, "choose_factor", place=0)
    send(explorer, "repair_factor")
    assert view(explorer).factors["listed"]["repair"] == ""
    assert explorer._session.requested_write is None
    send(explorer, "choose_factor", place=0)
    assert view(explorer).factors["listed"] is None


@only_bull
def test_a_live_flow_is_compared_again_and_keeps_the_choice(either, explore, monkeypatch):
    monkeypatch.setattr(factors_panel, "_LIVE_PAUSE", 0)
    add_batch(either)
    fail(either, IN_YEN)
    explorer = explore(either.broker, either.key("batch", "batches"), live=True)
    factors_of(explorer)
    send(explorer, "choose_factor", place=0)

    other = next(key for key in map(either.key, IN_YEN) if key != explorer.selected)
    either.broker.job(other).retry(confirm=True)

    factors_of(explorer, lambda shown: shown["listed"]["hidden"] == 14)


@only_bull
def test_failures_with_nothing_in_common_say_so_and_keep_their_advice(either, explore):
    add_charges(either)
    fail(either, [f"pay{n}" for n in (3, 11, 20, 34, 47, 52, 66, 78, 85, 99)])

    shown = factors_of(explore(either.broker))

    assert (shown["rows"], shown["steps"], shown["error"]) == ([], [], "")
    assert shown["summary"] == either.broker.overview().problems[0].in_common().summary


@only_bull
def test_a_cause_that_holds_up_a_whole_queue_is_not_compared(either, explore, comparisons):
    add_charges(either)
    either.driver.on_queue("q", "pause")
    explorer = explore(either.broker)

    assert overview_of(explorer)["opened"]
    assert (view(explorer).factors, comparisons) == (None, [])


@only_bull
def test_the_same_jobs_are_read_again_only_on_request(either, explore, comparisons):
    add_charges(either)
    fail(either, IN_YEN)
    explorer = explore(either.broker)
    first = factors_of(explorer)

    send(explorer, "overview_part", part="queues")
    assert view(explorer).factors is None
    send(explorer, "overview_part", part="problems")
    explorer._overview._due = 0
    send(explorer, "reread_overview")
    overview_of(explorer)
    assert (factors_of(explorer), len(comparisons)) == (first, 1)

    send(explorer, "read_overview")
    eventually(lambda: len(comparisons) == 2, 60)


@only_bull
def test_a_late_comparison_is_not_shown_for_another_problem(either, explore, monkeypatch):
    add_charges(either)
    either.add_plain("mail", "mails")
    fail(either, IN_YEN)
    either.driver.drain("mails", {"mail": "mailbox full"})
    real, began, go_on, ended = Problem.in_common, *[threading.Event() for _ in range(3)]

    def held(problem, **_):
        began.set()
        go_on.wait(60)
        try:
            return real(problem)
        finally:
            ended.set()

    monkeypatch.setattr(Problem, "in_common", held)
    explorer = explore(either.broker)
    assert began.wait(60)
    assert view(explorer).factors["work"]
    send(explorer, "open_problem", problem=overview_of(explorer)["problems"][1]["id"])
    go_on.set()

    assert ended.wait(60)
    assert view(explorer).factors is None


@only_bull
def test_a_comparison_that_fails_says_why_and_can_be_repeated(either, explore):
    add_charges(either)
    fail(either, IN_YEN)
    explorer = explore(either.broker)
    factors_of(explorer)

    either.cut_link()
    send(explorer, "compare_again")
    assert factors_of(explorer, lambda shown: shown["error"])["rows"] == []
    assert overview_of(explorer)["opened"]["steps"]
    either.mend_link()
    send(explorer, "compare_again")
    assert factors_of(explorer, lambda shown: shown["rows"])["error"] == ""


@only_bull
def test_a_factor_is_never_in_the_state_that_a_notebook_saves(either, explore):
    add_charges(either)
    fail(either, IN_YEN)
    explorer = explore(either.broker)
    explorer._view.send_ahead()
    factors_of(explorer)
    send(explorer, "choose_factor", place=0)
    send(explorer, "more_members")

    assert "JPY" in str(view(explorer).factors)
    assert ERROR in widget_state()
    assert "JPY" not in widget_state()


@only_bull
@pytest.mark.parametrize("was_compared", [True, False])
def test_an_investigation_shows_what_it_has(either, explore, tmp_path, was_compared):
    add_charges(either)
    fail(either, IN_YEN)
    case = tmp_path / "case.bqflow"
    with bq.connect(either.driver.url, investigation=case) as broker:
        (problem,) = broker.overview().problems
        if was_compared:
            problem.in_common()

    explorer = explore(bq.investigation(case))
    shown = factors_of(explorer)

    assert (bool(shown["rows"]), bool(shown["recorded"])) == (was_compared, was_compared)
    assert (bool(shown["summary"]), shown["error"]) == (True, "")
    if was_compared:
        send(explorer, "choose_factor", place=0)
        assert view(explorer).factors["listed"]["repair"] == ""
