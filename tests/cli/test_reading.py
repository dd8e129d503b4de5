"""`bqflow why` and `bqflow flows`, against real brokers."""

import json
import os
import re
import socket
import subprocess
import sys

import pexpect
import pytest

from tests.support.bunqueue import driven_bunqueue, node
from tests.support.commands import BQFLOW

HOSTILE = "[bold red]x[/oops] :smile: \x1b[2J\x1b]0;title\x07\x9b31m\u202e\rend"


def test_why_names_the_blocker_its_evidence_and_the_remedy(bqflow, demo):
    result = bqflow("why", demo.url, "label-1043")
    assert result.stdout.startswith("STUCK")
    assert "charge failed: Payment gateway timed out for order 1043" in result.stdout
    assert re.search(r"^failed +charge-1043$", result.stdout, re.MULTILINE)
    assert re.search(r"^to do +Retry charge", result.stdout, re.MULTILINE)
    assert re.search(r"^note +Bunqueue deletes", result.stdout, re.MULTILINE)
    assert not re.search(r" $", result.stdout, re.MULTILINE)
    assert result.stderr == ""


@pytest.mark.parametrize(
    ("words", "status", "code"),
    [
        (["order-1042"], "done", 0),
        (["crawl"], "running", 3),
        (["order-1043"], "stuck", 4),
        (["crawl", "--max-jobs=3"], "unknown", 6),
    ],
)
def test_the_exit_code_tells_the_status(bqflow, demo, words, status, code):
    text = bqflow("why", *words, **demo.environment)
    data = bqflow("why", *words, "--json", **demo.environment)
    assert (text.exit_code, data.exit_code) == (code, code)
    assert text.stdout.split()[0] == status.upper()
    assert json.loads(data.stdout)["status"] == status


@pytest.mark.parametrize(
    "link",
    [
        "https://dashboard.invalid/flows?root=order-1043&node=ship-1043&mode=explore",
        "<https://dashboard.invalid/flows?mode=explore&amp;node=label%2D1043>",
        "root=order-1043",
    ],
)
def test_a_pasted_link_stands_for_its_job(bqflow, demo, link):
    for result in (
        bqflow("why", demo.url, link, "--json"),
        bqflow("why", link, "--json", **demo.environment),
    ):
        assert json.loads(result.stdout)["root"]["key"] == "order-1043"
    assert bqflow("diff", demo.url, link, "order-1043", "--exit-code").exit_code == 0
    assert "No broker was named" in bqflow("why", link).stderr


def test_a_failed_root_has_a_code_of_its_own(bqflow, latest_bunqueue):
    latest_bunqueue.push(node("P", node("A", failParentOnFailure=True)))
    latest_bunqueue.fail()
    latest_bunqueue.until("P", "failed")
    assert bqflow("why", latest_bunqueue.url, "A").exit_code == 5


def test_json_holds_the_whole_verdict(bqflow, demo):
    data = json.loads(bqflow("why", demo.url, "fetch-0-0", "--json").stdout)
    assert set(data) == {
        *["status", "summary", "headline", "detail", "hint", "counts", "blockers", "tolerated"],
        *["deleted_failures", "warnings", "eta"],
        *["expires_at", "replays", "captured_at", "root", "complete", "findings", "broker"],
    }
    assert data["root"]["key"] == "report"
    assert data["counts"] == {"completed": 9997, "failed": 1, "waiting-children": 2}
    (blocker,) = data["blockers"]
    assert blocker["keys"] == ["fetch-87-93"]
    assert blocker["remedies"][0]["action"] == "retry"
    assert data["captured_at"] < data["expires_at"]


def test_pasted_arguments_give_the_same_answer(bqflow, demo):
    pasted = bqflow("why", f" {demo.url.removeprefix('http://')}/\n", '"order-1042"\r\n', "--json")
    assert json.loads(pasted.stdout)["root"]["key"] == "order-1042"


def test_a_folder_with_the_name_of_a_job_is_no_snapshot(bqflow, demo, tmp_path):
    (tmp_path / "backup").mkdir()
    assert "seal-backup" in bqflow("why", "backup", **demo.environment).stdout


def test_the_tcp_variable_goes_only_with_the_url_variable(bqflow, demo, latest_bunqueue):
    limits = "can only be read with --tcp"
    assert limits not in bqflow("why", "crawl", **demo.environment).stdout
    other = {"BQFLOW_URL": latest_bunqueue.url, "BQFLOW_TCP": str(latest_bunqueue.tcp)}
    named = bqflow("why", demo.url, "crawl", **other).stdout
    assert limits in named
    assert "tcp-unused" not in named


def test_flows_are_grouped_worst_first(bqflow, demo):
    result = bqflow("flows", demo.url)
    lines = result.stdout.splitlines()
    assert result.exit_code == 4
    assert lines[1].startswith("STUCK  A job failed: Tax service: 503")
    assert lines[2].index("renew-subscription") == lines[0].index("Name")
    at = next(n for n, line in enumerate(lines) if "Payment gateway timed out" in line)
    assert {line.split()[0] for line in lines[at + 1 : at + 4]} == {f"order-104{n}" for n in "345"}
    # As they age, one sample turns stuck from unknown, and three from running.
    totals = {
        f"324 flows: {stuck + aged} stuck, {unknown}{4 - aged} running, 156 done"
        for stuck, unknown in [(163, "1 unknown, "), (164, "")]
        for aged in range(4)
    }
    assert not totals.isdisjoint(lines)


@pytest.mark.parametrize(
    ("words", "roots", "code"),
    [
        (["--status=running,done", "--queue=etl"], {"etl-monday"}, 0),
        (["--status=running", "--status=failed", "--queue=crawler"], {"crawl"}, 3),
        (["--name=VIDEO", "--newer-than=2h"], {"video"}, 4),
        (["--older-than=1d"], set(), 0),
    ],
)
def test_filters_decide_the_list_and_the_exit_code(bqflow, demo, words, roots, code):
    result = bqflow("flows", *words, "--json", **demo.environment)
    assert {flow["root"] for flow in json.loads(result.stdout)["flows"]} == roots
    assert result.exit_code == code


def test_a_scan_that_was_cut_short_is_never_all_clear(bqflow, demo):
    result = bqflow("flows", demo.url, "--limit=5", "--older-than=1d")
    assert result.exit_code == 6
    assert "--limit" in result.stdout


def test_a_long_group_is_cut_unless_all_is_asked_for(bqflow, latest_bunqueue):
    latest_bunqueue.push(*[node(f"P{n}", node(f"A{n}")) for n in range(12)])
    assert "and 2 more; --all" in bqflow("flows", latest_bunqueue.url).stdout
    assert bqflow("flows", latest_bunqueue.url, "--all").stdout.count("\n  P") == 12


def test_job_text_stays_text(bqflow, latest_bunqueue):
    latest_bunqueue.push(node("P", node("A", name=HOSTILE), name=HOSTILE))
    url = latest_bunqueue.url
    bqflow("save", url, "P", "-o", "before.json")
    latest_bunqueue.fail(error=HOSTILE)
    for words in (
        ["why", url, "P"],
        ["flows", url],
        ["save", url, "P"],
        ["diff", url, "before.json"],
        ["why", url, HOSTILE],
    ):
        for extra in ([], ["--json"]):
            output = bqflow(*words, *extra).output
            assert output.replace("\n", "").isprintable(), output
            assert "[bold red]x[/oops] :smile:" in output or (extra and words[0] == "save")


def test_a_token_comes_from_the_environment_and_is_never_shown(bqflow):
    with driven_bunqueue(token="right-secret") as broker:
        broker.push(node("P", node("A")))
        good = bqflow("why", broker.url, "P", "--json", BQFLOW_TOKEN="right-secret")
        bad = bqflow("why", broker.url, "P", "--token=wrong-secret")
    assert (good.exit_code, bad.exit_code) == (4, 2)
    assert "--token or BQFLOW_TOKEN" in bad.stderr
    assert "secret" not in good.output + bad.output


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("why", "URL and a job id"),
        ("why URL", "Give a job id after the URL"),
        ("why URL a b", "URL and a job id"),
        ("why order-1043", "set BQFLOW_URL"),
        ("why URL nope", "`bqflow flows`"),
        ("why TCP order-1043", "TCP port"),
        ("why ftp://host job", "ftp://"),
        ("why URL order-1043 --timeout=0", "timeout"),
        ("why URL order-1043 --prefix=bull", "--prefix does not apply to Bunqueue"),
        ("why absent.json", "absent.json"),
        ("why ~no-such-user/job", "set BQFLOW_URL"),
        ("flows URL --status=stuk", "Choose from"),
        ("flows URL --older-than=5", "a number and a unit"),
        ("flows URL URL", "one broker's URL"),
        ("diff order-1043", "two snapshots or job ids"),
        ("diff URL URL a.json", "at most one URL"),
        ("diff a b c d", "two snapshots or job ids"),
        ("save URL order-1043 -o .", "Could not write"),
    ],
)
def test_a_mistake_gets_a_message_and_code_2(bqflow, demo, words, expected):
    result = bqflow(*words.replace("URL", demo.url).replace("TCP", demo.tcp).split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert expected in result.stderr


def test_with_json_an_error_is_json_too(bqflow, demo):
    result = bqflow("why", demo.url, "nope", "--json")
    assert json.loads(result.stdout)["error"]["type"] == "JobNotFound"
    assert result.exit_code == 2


def test_a_terminal_gets_progress_colour_and_wrapped_lines(demo):
    env = {"PATH": os.environ["PATH"], "TERM": "xterm-256color"}
    shown = pexpect.run(f"{BQFLOW} why {demo.url} report", env=env, timeout=120).decode()
    progress, _, verdict = shown.partition("\x1b[1;31mSTUCK")
    assert re.search(r"\d+/\d+", re.sub(r"\x1b\[[\d;]*m", "", progress))
    assert max(map(len, re.sub(r"\x1b\[[\d;]*m", "", verdict).splitlines())) in range(70, 81)


def test_output_survives_a_stream_that_is_only_ascii(demo):
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    run = subprocess.run([BQFLOW, "flows", demo.url], env=env, capture_output=True)
    assert (run.returncode, run.stderr) == (4, b"")
    assert rb"order \u2026" in run.stdout


def test_ctrl_c_during_a_read_ends_quietly_with_code_130():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(120)
        command = [BQFLOW, "why", f"127.0.0.1:{silent.getsockname()[1]}", "job", "--timeout=120"]
        with pexpect.spawn(str(command[0]), command[1:], timeout=120) as run, silent.accept()[0]:
            run.sendintr()
            shown = run.read()
    assert run.exitstatus == 130
    assert b"Traceback" not in shown


def test_help_loads_no_widget_stack():
    command = [sys.executable, "-X", "importtime", BQFLOW, "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "bqflow_widget.cli.why" in loaded
    heavy = {"anywidget", "ipywidgets", "IPython", "pandas", "redis", "bqflow_widget.widget"}
    assert not loaded & heavy
