from datetime import UTC, datetime, timedelta

from bqflow_widget.view.failure_chart import failure_bars

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def bars(*minutes_ago):
    return failure_bars([NOW - timedelta(minutes=each) for each in minutes_ago], NOW, 4)


def test_failures_that_have_ended_leave_a_gap():
    chart = bars(40, 39, 25)
    assert [(bar.failures, bar.height) for bar in chart] == [(2, 1), (1, 0.5), (0, 0), (0, 0)]
    assert chart[1].start == NOW - timedelta(minutes=30)


def test_a_failure_now_or_by_a_clock_that_is_ahead_is_in_the_last_bar():
    assert [bar.failures for bar in bars(0, -5)] == [0, 0, 0, 2]


def test_no_failures_give_no_chart():
    assert bars() == []
