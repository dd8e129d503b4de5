"""Prometheus, its rule tester and Alertmanager, each the real program on loopback."""

import json
import shutil
import subprocess
from contextlib import contextmanager

import httpx
from prometheus_client.parser import text_string_to_metric_families

from bqflow_widget.demo.process import LOOPBACK, free_ports, running
from tests.support.commands import ROOT

RULES = ROOT / "bqflow_widget/histories/prometheus_rules.yml"


def program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    assert found, f"{names[0]} is not installed: scripts/test installs it."
    return found


def promtool(*words, given=""):
    done = subprocess.run(
        [program("promtool"), *words], input=given, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


class Scrape:
    def __init__(self, port):
        self.text = httpx.get(f"http://{LOOPBACK}:{port}/metrics").text
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def by(self, name, *labels):
        """The sum for each value of these labels."""
        sums = {}
        for sample in self.samples:
            if sample.name == f"bqflow_{name}":
                key = tuple(sample.labels[label] for label in labels)
                key = key[0] if len(key) == 1 else key
                sums[key] = sums.get(key, 0) + sample.value
        return sums

    def __getitem__(self, name):
        return self.by(name).get(())


@contextmanager
def alertmanager(folder, webhook):
    route = {"receiver": "pager", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"}
    receiver = {"name": "pager", "webhook_configs": [{"url": webhook}]}
    (settings := folder / "alertmanager.yml").write_text(
        json.dumps({"route": route, "receivers": [receiver]})
    )
    (port,) = free_ports(1)
    command = [
        program("prometheus-alertmanager", "alertmanager"),
        f"--config.file={settings}",
        "--storage.path=data",
        f"--web.listen-address={LOOPBACK}:{port}",
        "--cluster.listen-address=",
    ]
    with running(command, ports=[port]):
        yield port


@contextmanager
def prometheus(folder, rules, monitor_port, alertmanager_port):
    def at(port):
        return {"static_configs": [{"targets": [f"{LOOPBACK}:{port}"]}]}

    (folder / "rules.yml").write_text(rules)
    content = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "500ms"},
        "rule_files": ["rules.yml"],
        "scrape_configs": [{"job_name": "bqflow", **at(monitor_port)}],
        "alerting": {"alertmanagers": [at(alertmanager_port)]},
    }
    (settings := folder / "prometheus.yml").write_text(json.dumps(content))
    (port,) = free_ports(1)
    command = [
        program("prometheus"),
        f"--config.file={settings}",
        "--storage.tsdb.path=data",
        f"--web.listen-address={LOOPBACK}:{port}",
        "--rules.alert.resend-delay=1s",
    ]
    with running(command, ports=[port], says="Server is ready"):
        yield port
