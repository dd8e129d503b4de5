from datetime import timedelta

from bqflow_widget.flow.wording import span


def test_the_first_minutes_keep_their_seconds():
    said = [span(timedelta(seconds=n)) for n in (59.4, 59.6, 61, 89, 119.7, 299, 330.5, 3599)]
    assert said == [
        "59 s",
        "1 min",
        "1 min 1 s",
        "1 min 29 s",
        "2 min",
        "4 min 59 s",
        "6 min",
        "1 h",
    ]
