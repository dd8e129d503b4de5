"""What a monitor's idle pass costs Redis, beside two million other keys and alone."""

import tempfile
from contextlib import closing
from pathlib import Path

import bqflow_widget as bq
from benchmarks.history import orders
from benchmarks.measuring import Row, no_slower
from bqflow_widget.api.history import SCAN_LIMIT, queries_of
from bqflow_widget.histories.monitor import Monitor
from bqflow_widget.protocols.task import Task
from tests.support import bullmq

OTHER_JOBS = 1_000_000
PASSES_A_SEARCH = 7
"""At 2 million keys, the search for queues serves 200 s, and passes are 30 s apart."""
_AT_ONCE = 50_000
# Plain jobs that completed long ago, and as many keys of a cache.
_FILL = """
redis.call('HSET', 'bull:mail:meta', 'opts.maxLenEvents', 10000)
for n = tonumber(ARGV[1]), tonumber(ARGV[2]) do
  local at = 1700000000000 + n
  redis.call('HSET', 'bull:mail:' .. n, 'name', 'send', 'data', '{}', 'opts', '{}',
    'timestamp', at, 'processedOn', at, 'finishedOn', at, 'returnvalue', 'null')
  redis.call('ZADD', 'bull:mail:completed', at, n)
  redis.call('SET', 'cache:' .. n, n)
end
"""


def add_flows(driver, numbers):
    for start in range(0, len(numbers), 500):
        driver.add(*orders(bullmq.node, numbers[start : start + 500]))
    driver.drain("pay", {f"pay-{n}": "card declined" for n in numbers if n % 4 == 1})
    driver.drain("q")


def cpu_seconds(driver):
    used = driver.redis.info("cpu")
    return used["used_cpu_sys"] + used["used_cpu_user"]


def idle_passes(driver, history):
    """Redis's CPU time and commands for a pass that searches for queues, and for the next."""
    with bq.connect(driver.url) as broker:
        history.capture(broker)
    costs = []
    with bq.connect(driver.url) as broker:
        parts = queries_of(history), broker._backend, Task()
        monitor = Monitor(*parts, payloads=False, limit=SCAN_LIMIT)
        with closing(monitor.events):
            for _ in range(2):
                driver.redis.config_resetstat()
                before = cpu_seconds(driver)
                result = monitor._pass()
                assert not result.error, result.error
                assert not result.changed
                assert all(note.severity == "info" for note in result.notes), result.notes
                stats = driver.redis.info("commandstats").values()
                costs.append((cpu_seconds(driver) - before, sum(s["calls"] for s in stats)))
    return costs


def measure():
    with (
        tempfile.TemporaryDirectory() as folder,
        bullmq.driven_bullmq() as alone,
        bullmq.driven_bullmq() as crowded,
    ):
        for start in range(0, OTHER_JOBS, _AT_ONCE):
            crowded.redis.eval(_FILL, 0, start + 1, start + _AT_ONCE)
        drivers = {alone: "alone.db", crowded: "crowded.db"}
        for numbers in (range(100), range(100, 10_000)):
            costs = []
            for driver, name in drivers.items():
                add_flows(driver, numbers)
                costs.append(idle_passes(driver, bq.history(Path(folder, name))))
            (_, (base, base_commands)), ((searching, _), (idle, commands)) = costs
            mean = (searching + (PASSES_A_SEARCH - 1) * idle) / PASSES_A_SEARCH
            yield no_slower(f"An idle pass over {numbers.stop:,} flows", idle, base, 2)
            yield Row("Its commands", f"{commands:,} against {base_commands:,}")
            yield no_slower("The mean, with the searches for queues", mean, base, 2)
