"""The shipped rules, under promtool. A series has one sample a minute."""

import json

import pytest

from tests.support.prometheus import RULES, promtool

STUCK = 'queue="pay",cause="no-worker"'
FAILED = 'queue="pay",cause="failed",error_group="e1"'
OTHER_ERROR = 'queue="pay",cause="failed",error_group="e2"'
HEALTHY = {
    "up": "1x200",
    "bqflow_up": "1x200",
    "bqflow_broker_up": "1x200",
    "bqflow_complete": "1x200",
    "bqflow_undelivered": "0x200",
    "bqflow_pass_interval_seconds": "30x200",
    "bqflow_last_read_timestamp_seconds": "1+60x200",
    "bqflow_last_attempt_timestamp_seconds": "0+60x200",
}


def problem(labels, jobs, flows="0x200", failing="0x200"):
    values = {"jobs": jobs, "flows": flows, "failing": failing}
    return {f"bqflow_problem_{name}|{labels}": own for name, own in values.items()}


def down_from_minute_10(then=""):
    """The monitor's own series, with `then` after 20 minutes."""
    own = dict.fromkeys(HEALTHY, f"1x9 stale _x19 {then}")
    return own | {
        "up": f"1x9 0x19 {then or '0x1600'}",
        "bqflow_undelivered": "0x9 stale",
        "bqflow_last_attempt_timestamp_seconds": "0+60x9 stale",
    }


# Each has its series, and by minute the alerts that fire, with how many of each if not one.
CASES = {
    "a healthy broker": ({}, {1: "", 100: ""}),
    "a redeploy": (problem(STUCK, "_x5 40 90 stale"), dict.fromkeys(range(4, 12), "")),
    "two redeploys, the second ten times as large": (
        problem(STUCK, "_x5 1 stale _x8 40 90 stale"),
        dict.fromkeys(range(14, 22), ""),
    ),
    "workers that stay away, and come back": (
        problem(STUCK, "_x5 4x14 stale"),
        {6: "", 7: "JobsStuck", 22: "JobsStuck", 26: ""},
    ),
    "workers that keep crashing": (
        problem(STUCK, "4 stale " * 10)
        | problem('queue="pay",cause="idle-worker"', "stale 4 " * 10),
        {3: "JobsStuck", 15: "JobsStuck"},
    ),
    "a server that refuses writes and holds up no job yet": (
        problem('cause="server"', "0x200"),
        {3: "JobsStuck", 30: "JobsStuck"},
    ),
    "old failures in no flow": (problem(FAILED, "500x200"), {30: ""}),
    "failures that stop": (
        problem(FAILED, "5x200", failing="1x15 0x200"),
        {1: "JobsFailing", 25: ""},
    ),
    "a failure that blocks a flow": (
        problem(FAILED, "1x200", "1x200", "1x15 0x200"),
        {3: "JobsFailing JobsStuck", 150: "JobsStuck"},
    ),
    "a retry that fails again": (
        problem(FAILED, "1x9 stale _ 1x50", "1x9 stale _ 1x50"),
        dict.fromkeys(range(9, 20), "JobsStuck"),
    ),
    "one old stuck flow, and then 1,200": (
        problem(FAILED, "1x59 1200x200", "1x59 1200x200", "0x59 1x15 0x200"),
        {59: "JobsStuck", 63: "JobsStuck JobsFailing ProblemGrew", 130: "JobsStuck"},
    ),
    "growth that is less than tenfold": (problem(STUCK, "5x30 49x200"), {40: "JobsStuck"}),
    "growth in a problem's first minutes": (problem(STUCK, "1 50x200"), {30: "JobsStuck"}),
    "two errors, of which one is fixed": (
        problem(FAILED, "9x9 stale", "1x9 stale") | problem(OTHER_ERROR, "1x200", "1x200"),
        {5: "JobsStuck JobsStuck", 20: "JobsStuck"},
    ),
    "an unknown status": (
        problem('queue="pay",cause="unknown"', "1x200"),
        {14: "", 16: "StatusUnknown"},
    ),
    "lost flows": (
        {'bqflow_recent_losses|queue="pay",kind="unfinished-flows"': "_x5 52x15 stale"},
        {4: "", 5: "JobsLost", 70: "JobsLost", 90: ""},
    ),
    "a quick restart of the broker": (
        dict.fromkeys(["bqflow_up", "bqflow_broker_up"], "1x4 0 0 1x50"),
        dict.fromkeys(range(4, 10), ""),
    ),
    "a broker that is down": (
        dict.fromkeys(["bqflow_up", "bqflow_broker_up", "bqflow_complete"], "1x4 0x200"),
        {8: "BrokerUnreachable", 60: "BrokerUnreachable"},
    ),
    "a full disk": ({"bqflow_up": "1x4 0x200"}, {8: "", 11: "HistoryFailing"}),
    "passes that stay incomplete": ({"bqflow_complete": "0x200"}, {20: "", 31: "PassIncomplete"}),
    "a target that keeps failing": (
        {"bqflow_undelivered": "2x200"},
        {5: "", 16: "AlarmsUndelivered"},
    ),
    "a monitor that hangs": (
        {"bqflow_last_attempt_timestamp_seconds": "0x200"},
        {10: "", 12: "MonitorStalled"},
    ),
    "a monitor that passes once an hour": (
        {
            "bqflow_last_attempt_timestamp_seconds": "0x59",
            "bqflow_pass_interval_seconds": "3600x59",
        },
        {59: ""},
    ),
    "a monitor that dies resolves nothing": (
        down_from_minute_10() | problem(FAILED, *["1x9 stale"] * 3),
        {13: "JobsStuck JobsFailing MonitorDown", 1550: "JobsStuck JobsFailing MonitorDown"},
    ),
    "a monitor that comes back resolves only after it has read the broker": (
        down_from_minute_10(then="1x200")
        | {"bqflow_last_read_timestamp_seconds": "1x9 stale _x19 0x19 1x50"}
        | problem(STUCK, "1x9 stale"),
        {25: "JobsStuck MonitorDown", 48: "JobsStuck", 58: ""},
    ),
    "a monitor that is no longer scraped": (
        down_from_minute_10() | {"up": "1x9 stale"} | problem(STUCK, "1x9 stale"),
        {20: "MonitorDown"},
    ),
    "no monitor was ever scraped": (dict.fromkeys(HEALTHY, "_"), {1: "", 3: "MonitorDown"}),
    "one of two monitors dies, under another job name": (
        {
            'up{job="jobs",instance="b"}': "1x4 0x50",
            'bqflow_up{job="jobs",instance="b"}': "1 stale",
        },
        {4: "", 8: "MonitorDown"},
    ),
    "another program is down": ({'up{job="web",instance="b"}': "0x50"}, {10: ""}),
}


def selector(key):
    name, _, labels = key.partition("|")
    return key if "{" in key else f'{name}{{job="bqflow",instance="a",{labels}}}'


def firing_at(minute, alerts):
    names = alerts.split()
    return {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": f"{minute}m",
        "exp_samples": [
            {"labels": f'{{alertname="Bqflow{name}"}}', "value": names.count(name)}
            for name in set(names)
        ],
    }


@pytest.mark.parametrize("case", CASES)
def test_what_fires(case, tmp_path):
    series, expected = CASES[case]
    inputs = [
        {"series": selector(key), "values": values.strip()}
        for key, values in (HEALTHY | series).items()
    ]
    checks = [firing_at(minute, alerts) for minute, alerts in expected.items()]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
    (file := tmp_path / "test.yml").write_text(
        json.dumps({"rule_files": [str(RULES)], "tests": [test]})
    )
    promtool("test", "rules", file)


def test_the_rules_are_valid_and_each_alert_has_a_case():
    promtool("check", "rules", "--lint-fatal", RULES)
    lines = RULES.read_text().splitlines()
    alerts = {line.partition("- alert: Bqflow")[2] for line in lines} - {""}
    assert alerts == {
        name
        for _, expected in CASES.values()
        for each in expected.values()
        for name in each.split()
    }
