"""`bqflow demo` starts what it says, and leaves nothing running."""

import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

import httpx
import psutil
import pytest

import bqflow_widget as bq
from bqflow_widget.demo import workspace
from tests.support.bunqueue import eventually
from tests.support.commands import BQFLOW, ROOT, launched

DEMO = [BQFLOW, "demo", "--no-browser"]


def lab_api(demo):
    link = urlsplit(demo.says(r"JupyterLab: (\S+)")[1])
    headers = {"Authorization": f"token {parse_qs(link.query)['token'][0]}"}
    return httpx.Client(base_url=f"http://{link.netloc}/api", headers=headers, timeout=60)


def broker_of(demo):
    demo.says("Ready")
    return bq.connect(demo.says(r"BQFLOW_URL=(\S+)")[1])


def press_ctrl_c_twice(demo):
    demo.press_ctrl_c()
    demo.press_ctrl_c()


@pytest.mark.parametrize(
    "stop",
    [press_ctrl_c_twice, lambda demo: demo.process.terminate()],
    ids=["ctrl-c", "sigterm"],
)
def test_stopping_leaves_no_broker_worker_server_or_kernel(tmp_path, stop):
    production = {"BQFLOW_URL": "http://production.invalid", "BQFLOW_TOKEN": "secret"}
    with launched(DEMO, tmp_path, **production) as demo, lab_api(demo) as api:
        assert "/lab/tree/tour.ipynb" in demo.output
        assert api.get("/contents/tour.ipynb").json()["type"] == "notebook"
        api.post("/kernels").raise_for_status()
        broker, workers, lab, kernel = (
            demo.descendant(word)
            for word in ("--tcp-port", "bunqueue.mjs", "jupyterlab", "ipykernel_launcher")
        )
        assert "BQFLOW_TOKEN" not in kernel.environ()
        with bq.connect(kernel.environ()["BQFLOW_URL"]) as connection:
            assert connection.flow("order-1043").why().status == "stuck"
        sockets = [
            socket for each in (broker, workers, lab, kernel) for socket in each.net_connections()
        ]
        assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}

        stop(demo)
        assert demo.process.wait(60) == 0
        assert not {broker, workers, lab, kernel} & set(demo.survivors())
        eventually(lambda: not demo.survivors())  # Jupyter's own brief probes for other tools.
        assert "bqflow_widget" not in demo.output, "a traceback was printed"


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_a_demo_that_ends_while_starting_leaves_nothing(tmp_path, number):
    with launched([*DEMO, "--no-lab"], tmp_path, TMPDIR=str(tmp_path)) as demo:
        workers = demo.descendant("bunqueue.mjs")
        eventually(workers.net_connections)
        demo.process.send_signal(number)
        demo.process.wait(60)
        eventually(lambda: not demo.survivors())


def test_the_samples_come_back_at_the_same_address(tmp_path):
    with launched([*DEMO, "--no-lab", "--renew=0.05"], tmp_path) as demo:
        with broker_of(demo) as broker:
            ready_at = datetime.now(UTC)
            demo.says("has restarted")
            flow = eventually(lambda: readable(broker, "order-1043"), 150)
        assert flow.root.created_at > ready_at


def readable(broker, job_id):
    """None while the broker is between two starts."""
    with suppress(bq.BrokerUnavailable, bq.JobNotFound):
        return broker.flow(job_id)


@pytest.mark.parametrize("flag", ["--bullmq", "--postgres"])
def test_the_samples_run_on_bullmq_too(tmp_path, flag):
    with launched([*DEMO, "--no-lab", flag], tmp_path) as demo:
        with broker_of(demo) as broker:
            assert broker.kind == "BullMQ"
            assert broker.flow("order-1043").why().blockers[0].cause == "failed"
        assert demo.descendants()
        demo.press_ctrl_c()
        assert demo.process.wait(60) == 0
        assert demo.survivors() == []


def test_without_npm_the_recordings_open_and_quitting_jupyter_ends_the_demo(tmp_path):
    with launched(DEMO, tmp_path, PATH=str(tmp_path)) as demo, lab_api(demo) as api:
        assert "npm was not found" in demo.output
        assert "/lab/tree/recorded/samples.ipynb" in demo.output
        assert api.get("/contents/recorded/samples.ipynb").json()["type"] == "notebook"
        api.post("/shutdown")
        assert demo.process.wait(60) == 0


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(bq.InvalidInput, match="file/below: not a directory"):
        workspace.prepare(tmp_path / "file/below")


@pytest.mark.parametrize("script", ["test", "check"])
def test_a_script_without_npm_says_what_to_install(tmp_path, script):
    command = [sys.executable, ROOT / "scripts" / script]
    run = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert run.returncode == 1
    assert "Install Node.js" in run.stderr


def test_without_apt_the_test_script_says_which_programs_it_needs(tmp_path):
    (tmp_path / "npm").symlink_to(shutil.which("npm"))
    command = [sys.executable, ROOT / "scripts/test"]
    run = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert run.returncode == 1
    assert "sudo apt-get install chromium" in run.stderr
    assert "redis-server" in run.stderr
