"""What an editor or a type checker makes of a user's program."""

from mypy import api

PROGRAM = """
from typing import assert_type
import bqflow_widget as bq

with bq.connect("http://localhost:6790", tcp=6789, writable=True) as bunqueue:
    assert_type(bunqueue, bq.BunqueueBroker)
    assert_type(bunqueue.queue_counts("emails").failed, int)
assert_type(bq.connect(timeout=3), bq.BunqueueBroker | bq.Broker)
bq.connect("redis://localhost", prefix="app").crons()
"""


def test_connect_gives_the_methods_of_the_broker_that_its_options_are_for(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)
    report, _, _ = api.run(["--no-error-summary", str(program)])
    assert report == f'{program}:9: error: "Broker" has no attribute "crons"  [attr-defined]\n'
